"""The units in which LeRobot has recorded the SO-100 and SO-101, for datasets and checkpoints alike.

There are three conventions, and its files write down none of them:

- `degrees` from the middle of each joint's calibrated range;
- `normalized`, under the same names: -100 to 100 over that range;
- `legacy`: joints named `main_*`, in degrees from the outstretched arm.

The gripper runs from 0 to 100 in all three.
"""

import math

import numpy as np

from moh_ros.control.robot import Joint

ARM = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll")
GRIPPER = "gripper"
LEGACY_PREFIX = "main_"
LEGACY_TO_DEGREES = {"shoulder_lift": (-1.0, 90.0), "elbow_flex": (1.0, -90.0)}
MAX_DEGREES = 135  # Further than those two joints turn from their middle.
COUNTS = 4095  # Of an encoder, in a turn.
ASK_FOR_UNITS = (
    "say what its values are with --units: degrees (LeRobot's use_degrees), normalized (-100 to 100), legacy (the "
    "calibration of before June 2025), robot (the driver's, such as radians) or model (to take them as they are)"
)


def role(joint: str) -> str:
    """Which of the arm's joints it is, under any prefix; empty if none."""
    return next(filter(joint.endswith, (*ARM, GRIPPER)), "")


def convert(name: str, joint: Joint, units: str, calibrated_degrees: float | None = None) -> tuple[float, float]:
    """The gain and the offset from a convention's values to the model units of `joint`, which is named `name`.

    `calibrated_degrees` is half of the range that the recorded arm had. Without it, the range of `joint` stands in.
    """
    low, high = joint.model_range
    per_degree = math.radians(joint.scale)
    if role(name) == GRIPPER:
        return (1.0, 0.0) if np.allclose((low, high), (0, 100), atol=1) else ((high - low) / 100, low)
    if units == "normalized":
        return (per_degree * calibrated_degrees if calibrated_degrees else (high - low) / 2) / 100, 0.0
    gain, offset = LEGACY_TO_DEGREES.get(role(name), (1.0, 0.0)) if units == "legacy" else (1.0, 0.0)
    return per_degree * gain, per_degree * offset


def are_whole(values: np.ndarray) -> np.ndarray:
    """Along the last axis, to within the rounding of float32."""
    return (np.abs(values - values.round()) < 2e-3).all(-1)


def are_counts_in_degrees(values: np.ndarray) -> bool:
    """Whether they are all whole counts of an encoder from the middle of its range, which may lie between two."""
    return bool(are_whole(values * COUNTS / 180))
