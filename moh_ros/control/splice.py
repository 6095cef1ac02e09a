"""Splices a new chunk into the motion under way, in absolute joint space."""

import numpy as np
from numpy.typing import NDArray

from moh_ros.control.limits import Limits
from moh_ros.control.robot import Array

BLEND_STEPS = 3.0


def splice(
    limits: Limits,
    actions: Array,
    is_velocity: NDArray[np.bool_],
    executed: float,
    position: Array,
    velocity: Array,
    lag: Array,
    rate_hz: float,
) -> tuple[Array, Array] | None:
    """The rest of a chunk as a path from `position`, after `executed` steps since the chunk's observation.

    `lag` (joints,) is how far the command was ahead of the arm when the chunk was asked for.
    Returns each point's distance in steps from now (points,) and the path (points, joints); None if nothing is left.
    """
    skipped = int(executed + 1e-6)
    if skipped >= len(actions):
        return None
    ahead = np.arange(skipped + 1, len(actions) + 1, dtype=float) - executed
    steps, path = np.concatenate([[0.0], ahead]), actions[skipped:]
    limits.check_max_step(np.where(is_velocity, 0.0, np.vstack([position, path])))
    before = actions[skipped - 1] if skipped else 2 * actions[0] - actions[min(1, len(actions) - 1)]
    present = path[0] + (before - path[0]) * ahead[0]  # Where the chunk expects the joints now.
    arm, stride = ~limits.grippers & ~is_velocity, velocity / rate_hz
    blended = _blend(path, ahead, present, position, stride, arm) if executed > 1e-6 else path

    # A joint does not go back to meet a chunk that goes its way: one that will overtake it, or that trails it only
    # because it was planned from where the arm was seen.
    way = np.sign(np.where(stride == 0, lag, stride))
    trails = way * (position - path[-1])
    follows = (trails <= 0) | ((trails <= way * lag) & (way * (path[-1] - present) > 0))
    behind = (way * (blended - position) < 0) & (way * (path - present) >= 0) & follows & arm
    path = np.where(np.logical_and.accumulate(behind), position, blended)
    if is_velocity.any():
        # Integrated from the command. From the measured position, each chunk would add the servo's lag and sag.
        travel = np.cumsum(actions[skipped:] * np.diff(steps)[:, None], axis=0) / rate_hz
        path = np.where(is_velocity, position + travel, path)
    return steps, np.vstack([position, limits.clip(path)])


def _blend(path: Array, ahead: Array, present: Array, position: Array, stride: Array, arm: NDArray[np.bool_]) -> Array:
    """Fade out the gap between `position` and `present`."""
    gap = np.where(arm, position - present, 0.0)
    # A chunk that trails the arm gets more steps to catch up in, so that the arm loses at most a quarter of its speed.
    trailing = float(gap @ stride) / max(float(stride[arm] @ stride[arm]), 1e-12)
    length = min(max(4 * trailing, BLEND_STEPS), float(ahead[-1]))
    blended = path + gap * np.maximum(1 - ahead / length, 0.0)[:, None]
    return np.clip(blended, np.minimum(path.min(axis=0), position), np.maximum(path.max(axis=0), position))
