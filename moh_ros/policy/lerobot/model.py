"""A LeRobot policy on a robot: whether it fits, and the conversions between the two. Only `load` needs `lerobot`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import ArrayLike

from moh_ros.control.robot import Robot
from moh_ros.data.episodes import MOTIONLESS, check_ranges, relative_dims
from moh_ros.data.lerobot.dimensions import check_positions
from moh_ros.data.lerobot.metadata import camera_name
from moh_ros.data.lerobot.units import gains_and_offsets
from moh_ros.embodiment import Embodiment
from moh_ros.errors import MohError, missing_module
from moh_ros.policy.consensus import Consensus
from moh_ros.policy.lerobot.folder import STATE, PolicyFolder
from moh_ros.policy.lerobot.training_data import SETTINGS_FILE, describe_training_data
from moh_ros.policy.runner import Chunk, ChunkPolicy, EarlierInputs

_ASPECT_TOLERANCE = 0.02
_MIN_SPREAD = 1e-3  # Of an entry of the state that never varied.
_PICTURE_SIZE = 480


class LeRobotModel:
    """The `StoredModel` of a LeRobot policy's folder. Its states and actions are in the model units of `robot`."""

    instructions: tuple[str, ...] = ()

    def __init__(self, path: Path, robot: Robot) -> None:
        try:
            self._folder = PolicyFolder(path)
            self._read_steps()
            self._read_cameras(robot)
            self._read_dimensions(robot)
        except MohError as error:
            raise MohError(f"{path}: {error}") from None

    def check_instruction(self, text: str) -> None:
        """A policy that reads text takes any, and the others ignore it."""

    def normalize_state(self, state: np.ndarray) -> np.ndarray:
        return (self._own_state(state) - self._folder.state.mean) / np.maximum(self._folder.state.std, _MIN_SPREAD)

    def picture(self, camera: str, pixels: np.ndarray) -> np.ndarray:
        from moh_ros.policy.processor import letterbox

        return letterbox(self._fit(camera, pixels), _PICTURE_SIZE)

    def load(self, backend: str, precision: str, masked: list[str]) -> ChunkPolicy:
        if backend not in ("auto", "torch") or precision == "fp8":
            raise MohError(
                "lerobot runs this policy, in torch and its own precision; leave backend and precision unset"
            )
        return LeRobotPolicy(self, self._folder.path)

    def observation(self, images: Mapping[str, ArrayLike], state: ArrayLike) -> dict[str, np.ndarray]:
        """As a frame of the policy's dataset: (height, width, 3) uint8 pictures, and the state in its units."""
        frames = {key: self._fit(name, np.array(images[name])) for name, key in self._camera_keys.items()}
        return frames | {STATE: self._own_state(np.asarray(state)).astype(np.float32)}

    def chunk(self, actions: np.ndarray, normalized: np.ndarray) -> Chunk:
        """From the policy's (H, A) actions, after its postprocessor and before it."""
        if actions.shape != (shape := (self.horizons[0], len(self._folder.actions.mean))):
            raise MohError(f"the policy gave actions of shape {actions.shape}, and its files say {shape}")
        agreed, weights = np.zeros(len(actions), np.float32), np.ones((len(actions), 1), np.float32)
        return Chunk(self._model_actions(actions), agreed, weights, normalized)

    def _read_steps(self) -> None:
        config = self._folder.config
        if config.temporal_ensemble_coeff is not None:
            raise MohError(
                "temporal ensembling averages an inference at every step, and here chunks run; in config.json, "
                "set temporal_ensemble_coeff to null and n_action_steps to the steps of a chunk to run"
            )
        if config.n_obs_steps > 1 and config.type != "diffusion":
            raise MohError(f"it looks back {config.n_obs_steps} steps, and only Diffusion can be given a history")
        if (steps := config.n_action_steps or config.chunk_size) is None:
            raise MohError("config.json has neither n_action_steps nor chunk_size, so the policy gives no chunks")
        self.horizons: tuple[int, ...] = (config.chunk_size or steps,)
        self.knows_gripper = False
        self.consensus = Consensus(fixed_steps=steps, min_steps=min(steps, Consensus().min_steps))
        self.observation_steps = config.n_obs_steps

    def _read_cameras(self, robot: Robot) -> None:
        config, features = self._folder.config, self._folder.cameras
        self._camera_keys = {camera_name(key): key for key in features}
        self.cameras = tuple(self._camera_keys)
        if missing := [name for name in self.cameras if name not in robot.cameras]:
            raise MohError(
                f"it was trained with camera {', '.join(missing)}, but robot {robot.name} has "
                f"{', '.join(robot.cameras)}; name the cameras in the robot file as the dataset does"
            )
        fixed = {} if config.resize_imgs_with_padding or config.image_resolution else features
        self.frame_shapes = {camera_name(key): (each.shape[-2], each.shape[-1]) for key, each in fixed.items()}

    def _read_dimensions(self, robot: Robot) -> None:
        folder = self._folder
        info, state, action, conversion = describe_training_data(folder, robot)
        if unknown := state.unused(state.used):
            raise MohError(f"it needs {', '.join(unknown)}, and robot {robot.name} gives only its joints")
        body = Embodiment.parse({"rate_hz": info.fps, "state": state.used, "actions": action.used}, "its dataset")
        self.embodiment: Embodiment | None = body
        self.robot_type = info.robot_type
        self._action_columns = [column for column, dimension in enumerate(action.dimensions) if dimension]
        self._state_units = gains_and_offsets(conversion, body.state)
        self._action_units = gains_and_offsets(conversion, body.actions)

        gains, offsets = self._state_units
        self.typical_state = folder.state.mean * gains + offsets
        states = np.array([folder.state.low, folder.state.high]) * gains + offsets
        actions = self._model_actions(np.array([folder.actions.low, folder.actions.high]))
        advice = f"check the robot file, and `joints` and `units` in {SETTINGS_FILE}"
        if folder.has_relative_actions:  # Their statistics say nothing of where the arm goes.
            body, actions = body.model_copy(update={"actions": ()}), actions[:, :0]
        elif arm := list(relative_dims(body, robot)):
            check_positions(actions[:, arm], states[:, arm], f"`joints: [NAME:velocity, …]` in {SETTINGS_FILE}")
        if any(note.startswith(MOTIONLESS) for note in check_ranges(robot, body, states, actions, advice)):
            raise MohError(f"in its training data, {MOTIONLESS} on robot {robot.name}; {advice}")

    def _own_state(self, state: np.ndarray) -> np.ndarray:
        gains, offsets = self._state_units
        return (state - offsets) / gains

    def _model_actions(self, actions: np.ndarray) -> np.ndarray:
        gains, offsets = self._action_units
        return actions[:, self._action_columns] * gains + offsets

    def _fit(self, camera: str, pixels: np.ndarray) -> np.ndarray:
        """A convolutional policy takes a frame of any size without complaint, and misjudges where things are."""
        rows, columns = pixels.shape[:2]
        height, width = self.frame_shapes.get(camera, (rows, columns))
        if abs(columns * height / (rows * width) - 1) > _ASPECT_TOLERANCE:
            raise MohError(
                f"camera {camera} gives {columns}x{rows}, and the policy was trained on {width}x{height}; "
                "set the camera to that shape, or crop it in the robot file"
            )
        return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)


class LeRobotPolicy:
    """The `ChunkPolicy` of a `LeRobotModel`. Its noise is one number, which seeds what the policy draws itself."""

    backend_name, noise_shape = "lerobot", (1, 1)

    def __init__(self, model: LeRobotModel, path: Path) -> None:
        try:
            from moh_ros.policy.lerobot.inference import LeRobotInference
        except ModuleNotFoundError as error:
            raise MohError(f"{missing_module(error, 'lerobot')} lerobot needs Python 3.12 or later.") from None
        self._model, self.horizons, self._inference = model, model.horizons, LeRobotInference(path, model.robot_type)

    def predict(
        self,
        images: Mapping[str, ArrayLike],
        state: ArrayLike,
        prompt: str,
        noise: ArrayLike | None = None,
        earlier: Sequence[EarlierInputs] = (),
    ) -> Chunk:
        """Without `earlier`, the present stands in for the steps before it, as at the start of an episode."""
        steps = [*(earlier or [(images, state)] * (self._model.observation_steps - 1)), (images, state)]
        seed = None if noise is None else hash(np.asarray(noise).item())
        return self._model.chunk(*self._inference.run([self._model.observation(*step) for step in steps], prompt, seed))
