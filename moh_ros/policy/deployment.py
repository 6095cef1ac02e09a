"""A model on a robot that it fits. Only `load` needs torch, so a launcher can refuse a mistake early."""

import numpy as np

from moh_ros.control.joint_space import robot_space
from moh_ros.control.robot import load_robot
from moh_ros.errors import MohError
from moh_ros.policy.manifest import TOKENIZER_FILE, find_bundle, read_manifest
from moh_ros.policy.prompt import PromptTokenizer
from moh_ros.policy.runner import PolicyRunner
from moh_ros.tasks import instruction, instructions, require_task


class Deployment:
    """Takes a robot and a model, each by its shipped name or its path. `cameras` are the model's, less masked ones."""

    def __init__(self, robot: str, model: str) -> None:
        self.robot, self._folder = load_robot(robot), find_bundle(model)
        self.manifest = read_manifest(self._folder)
        self.space = robot_space(self.robot, self.manifest.embodiment)
        self.cameras = self.robot.find_cameras(self.manifest.cameras)
        self.horizons, self.rate_hz = self.manifest.model.horizons, self.space.embodiment.rate_hz
        self._tokenizer = PromptTokenizer(self.manifest, self._folder / TOKENIZER_FILE)

    def check_task(self, task: str) -> None:
        """Refuses a task, given by its key or its text, that the model cannot take."""
        try:
            self._tokenizer.check(instruction(require_task(task)))
        except MohError as error:
            raise MohError(f"{error} (keys of config/tasks.yaml: {', '.join(instructions())})") from None

    def load(self, backend: str, precision: str = "bf16") -> PolicyRunner:
        from moh_ros.policy.policy import load_policy

        masked = [name for name in self.manifest.cameras if name not in self.cameras]
        return PolicyRunner(load_policy(self._folder, backend, precision=precision, masked=masked), self.space)

    def blank_inputs(self, task: str) -> tuple[dict[str, np.ndarray], np.ndarray, str]:
        """Arguments for the policy's `predict`, to warm it up or to time it."""
        images = {name: np.zeros((480, 640, 3), np.uint8) for name in self.cameras}
        return images, np.array(self.manifest.state.centre[0]), instruction(task)
