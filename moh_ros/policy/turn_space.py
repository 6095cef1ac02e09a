"""The inner action space of a model that was trained here on poses."""

import numpy as np

from moh_ros.embodiment import Embodiment, pose_columns
from moh_ros.geometry.rotations import from_matrices, to_matrices


class TurnSpace:
    """A 6D rotation is learnt as the turn from the observed one: an axis and angle in the tool's axes, then zeros.

    A roll of the wrist is then one number that grows steadily, as a joint's is.
    """

    def __init__(self, embodiment: Embodiment) -> None:
        state, actions = pose_columns(embodiment.state), pose_columns(embodiment.actions)
        self._pairs = [(state[tool], pose) for tool, pose in actions.items() if tool in state and pose.form == "6d"]

    def state(self, measured: np.ndarray) -> np.ndarray:
        return measured

    def targets(self, actions: np.ndarray, measured: np.ndarray) -> np.ndarray:
        targets = actions.copy()
        for seen, pose in self._pairs:
            observed = to_matrices(measured[..., None, seen.rotation], seen.form)
            turns = to_matrices(actions[..., pose.rotation[:3]], "axis_angle")
            targets[..., pose.rotation] = from_matrices(observed @ turns, "6d", np.zeros(6))
        return targets

    def labels(self, commands: np.ndarray, measured: np.ndarray) -> np.ndarray:
        labels = commands.copy()
        for seen, pose in self._pairs:
            observed = to_matrices(measured[..., None, seen.rotation], seen.form)
            turns = observed.swapaxes(-1, -2) @ to_matrices(commands[..., pose.rotation], "6d")
            labels[..., pose.rotation[:3]] = from_matrices(turns, "axis_angle", np.zeros(3))
            labels[..., pose.rotation[3:]] = 0
        return labels
