"""A model and a robot that fit each other. Everything but `load` works without torch or ROS."""

import gc
from typing import TYPE_CHECKING

import numpy as np

from moh_ros.backends.names import check_names
from moh_ros.control.robot import load_robot
from moh_ros.errors import MohError
from moh_ros.policy.manifest import TOKENIZER_FILE, find_bundle, read_manifest
from moh_ros.policy.prompt import Prompter
from moh_ros.ros.policy.settings import PolicySettings
from moh_ros.tasks import instruction, instructions

if TYPE_CHECKING:
    from moh_ros.policy.policy import Policy


class Pairing:
    def __init__(self, robot: str, model: str) -> None:
        self.robot, self._folder = load_robot(robot), find_bundle(model)
        self.manifest = read_manifest(self._folder)
        self.embodiment = self.robot.check(self.manifest.embodiment, self.manifest.cameras)
        self.cameras = [name for name in self.manifest.cameras if name in self.robot.cameras]
        self._prompter = Prompter(self.manifest, self._folder / TOKENIZER_FILE)

    def check(self, settings: PolicySettings) -> None:
        """Refuse settings that the model cannot meet."""
        check_names(settings.backend, settings.precision)
        settings.consensus.check(self.manifest.model.horizons)
        try:
            self._prompter.check(instruction(require_task(settings.task)))
        except MohError as error:
            raise MohError(f"{error} (keys of config/tasks.yaml: {', '.join(instructions())})") from None

    def load(self, backend: str, precision: str) -> "Policy":
        from moh_ros.policy.policy import load_policy

        gc.freeze()
        gc.enable()  # A node starts without, and an export leaves gigabytes of garbage.
        masked = [name for name in self.manifest.cameras if name not in self.cameras]
        return load_policy(self._folder, backend, precision=precision, masked=masked)

    def blank_inputs(self, task: str) -> tuple[dict[str, np.ndarray], np.ndarray, str]:
        """Arguments for `Policy.predict`, to warm it up or to time it."""
        images = {name: np.zeros((480, 640, 3), np.uint8) for name in self.cameras}
        return images, np.array(self.manifest.state.centre[0]), instruction(task)


def require_task(task: str) -> str:
    if not task.strip():
        raise MohError("no task is given; pass task:=KEY or task:='an instruction'")
    return task
