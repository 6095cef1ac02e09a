"""A model on a robot that it fits. Only `load` needs torch, so a launcher can refuse a mistake early."""

from pathlib import Path
from typing import Protocol

import numpy as np

from moh_ros.control.joint_space import robot_space
from moh_ros.control.robot import Robot, load_robot
from moh_ros.embodiment import Embodiment
from moh_ros.errors import MohError, missing_module
from moh_ros.policy.consensus import Consensus
from moh_ros.policy.manifest import MANIFEST_FILE, TOKENIZER_FILE, TaskPrompt, is_lerobot, read_manifest
from moh_ros.policy.prompt import PromptTokenizer
from moh_ros.policy.runner import ChunkPolicy, PolicyRunner
from moh_ros.resources import resolve
from moh_ros.tasks import instruction, instructions, require_task


class StoredModel(Protocol):
    """What a model's folder says of it. States are (S,), in the model's units."""

    embodiment: Embodiment | None
    cameras: tuple[str, ...]
    frame_shapes: dict[str, tuple[int, int]]  # Height and width, of each camera whose frames need a certain shape.
    horizons: tuple[int, ...]
    consensus: Consensus  # The settings that it runs with by default.
    knows_gripper: bool  # Whether its chunks say when a gripper is open.
    observation_steps: int  # That it sees at once: the present one, and those before it.
    instructions: tuple[str, ...]  # The only ones that it takes; empty if it takes any text.
    typical_state: np.ndarray

    def check_instruction(self, text: str) -> None: ...

    def normalize_state(self, state: np.ndarray) -> np.ndarray:
        """In units of the training data's spread, from its centre."""

    def picture(self, camera: str, pixels: np.ndarray) -> np.ndarray:
        """What the model sees of a (height, width, 3) frame, at the same height for every camera."""

    def load(self, backend: str, precision: str, masked: list[str]) -> ChunkPolicy: ...


class BundleModel:
    """The `StoredModel` of a bundle."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.manifest = manifest = read_manifest(folder)
        self.embodiment, self.cameras, self.horizons = manifest.embodiment, manifest.cameras, manifest.model.horizons
        self.frame_shapes: dict[str, tuple[int, int]] = {}
        self.consensus, self.knows_gripper, self.observation_steps = manifest.consensus, bool(manifest.grippers), 1
        self.instructions = manifest.prompt.instructions if isinstance(manifest.prompt, TaskPrompt) else ()
        self.typical_state = np.array(manifest.state.centre[0])
        self._tokenizer = PromptTokenizer(manifest, folder / TOKENIZER_FILE)

    def check_instruction(self, text: str) -> None:
        self._tokenizer.check(text)

    def normalize_state(self, state: np.ndarray) -> np.ndarray:
        from moh_ros.policy.processor import model_space

        return model_space(self.manifest).state(state)

    def picture(self, camera: str, pixels: np.ndarray) -> np.ndarray:
        from moh_ros.policy.processor import letterbox

        return letterbox(pixels, self.manifest.model.vision.image_size, self.manifest.resize)

    def load(self, backend: str, precision: str, masked: list[str]) -> ChunkPolicy:
        from moh_ros.policy.policy import load_policy

        return load_policy(self._folder, backend, precision=precision, masked=masked)


def open_model(model: str, robot: Robot) -> StoredModel:
    """A bundle by its shipped name or its path, or a LeRobot policy by its path."""
    folder = resolve("model", model, "models")
    for policy in () if (folder / MANIFEST_FILE).exists() else (folder, folder / "pretrained_model"):
        if is_lerobot(policy):
            try:
                from moh_ros.policy.lerobot.model import LeRobotModel
            except ModuleNotFoundError as error:
                raise MohError(missing_module(error, "lerobot")) from None
            return LeRobotModel(policy, robot)
    return BundleModel(folder)


class Deployment:
    """Takes a robot and a model, each by its shipped name or its path.

    Attributes:
        cameras: the model's, less masked ones.
        history: for an `Observer`, the seconds by which the earlier observations that the model sees lie back.
    """

    def __init__(self, robot: str, model: str) -> None:
        self.robot = load_robot(robot)
        self.model = open_model(model, self.robot)
        self.space = robot_space(self.robot, self.model.embodiment)
        self.cameras = self.robot.find_cameras(self.model.cameras)
        self.horizons, self.rate_hz = self.model.horizons, self.space.embodiment.rate_hz
        self.history = tuple(steps / self.rate_hz for steps in range(self.model.observation_steps - 1, 0, -1))

    def consensus(self, given: Consensus) -> Consensus:
        """The settings in force: the model's own where none are `given`. Refuses those that it cannot meet."""
        return given.over(self.model.consensus, self.horizons, self.model.knows_gripper)

    def check_task(self, task: str) -> None:
        """Refuses a task, given by its key or its text, that the model cannot take."""
        try:
            self.model.check_instruction(instruction(require_task(task)))
        except MohError as error:
            raise MohError(f"{error} (keys of config/tasks.yaml: {', '.join(instructions())})") from None

    def load(self, backend: str, precision: str = "bf16") -> PolicyRunner:
        masked = [name for name in self.model.cameras if name not in self.cameras]
        mirrored = bool((convention := self.space.embodiment.convention) and convention.mirrored)
        return PolicyRunner(self.model.load(backend, precision, masked), self.space, mirrored)

    def blank_inputs(self, task: str) -> tuple[dict[str, np.ndarray], np.ndarray, str]:
        """Arguments for the policy's `predict`, to warm it up or to time it."""
        shapes = self.model.frame_shapes
        images = {name: np.zeros((*shapes.get(name, (480, 640)), 3), np.uint8) for name in self.cameras}
        return images, self.model.typical_state.copy(), instruction(task)
