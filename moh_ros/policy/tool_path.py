"""Where a chunk would take the tools, for pictures of it."""

import numpy as np

from moh_ros.control.joint_space import RobotSpace
from moh_ros.control.messages import Request
from moh_ros.errors import ChunkEndedError
from moh_ros.geometry.description import Description


def tool_path(description: Description, space: RobotSpace, actions: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """The tools' positions (1 + steps, tools, 3) in the description's root: as `measured` (2, joints), then at each
    of a model's `actions` (steps, D). The path ends before a step that the arm cannot take."""
    try:
        targets = space.targets(actions, measured)
    except ChunkEndedError as error:
        targets = error.targets
    chunk = space.reply(Request("", 0, 0.0, 0.0), targets)
    columns, values = [description.joint_names.index(name) for name in chunk.joint_names], chunk.values
    if chunk.is_velocity is not None:
        values = np.where(chunk.is_velocity, measured[0, columns] + np.cumsum(values, axis=0) / chunk.rate_hz, values)
    joints = np.tile(measured[0], (1 + len(values), 1))
    joints[1:, columns] = values
    return description.tool_poses(joints)[..., :3, 3]
