"""What `moh doctor` finds when it compares a robot file with the robot's description."""

from collections.abc import Iterator

import numpy as np

from moh_ros.control.guard import UNGUARDED, Guard
from moh_ros.control.robot import Array, Robot
from moh_ros.errors import MohError
from moh_ros.geometry.description import Description
from moh_ros.ros.description_feed import DescriptionFeed
from moh_ros.ros.finding import Finding

ROUNDING = 1e-3  # Radians or metres by which a range may pass the URDF's.


def examine_description(robot: Robot, feed: DescriptionFeed, positions: Array) -> Iterator[Finding]:
    """`positions` (joints,) are the measured ones, with NaN where there is none."""
    try:
        if (description := feed.load()) is None:
            text = f"no URDF has come on {', '.join(feed.silent)}, so the arm has no collision guard"
            fix = "publish it as transient local, or name its topic or file under `description` in the robot file"
            yield Finding("error" if feed.is_expected and robot.safety.guard else "warning", "description", text, fix)
            return
        yield from _compare_limits(robot, description)
        if robot.safety.guard:
            yield from _examine_guard(robot, description, positions)
        else:
            yield Finding("warning", "guard", "it is off", "remove `safety.guard` from the robot file")
    except MohError as error:
        text, _, fix = str(error).partition("; ")
        yield Finding(
            "error" if robot.safety.guard else "warning", "description", text, f"{fix}. {UNGUARDED}".lstrip(". ")
        )


def _compare_limits(robot: Robot, description: Description) -> Iterator[Finding]:
    findings = []
    for (name, ours), is_gripper in zip(robot.joints.items(), robot.grippers, strict=True):
        if name in description.held:
            continue
        if (theirs := description.urdf_joints.get(name)) is None:
            text = f"the URDF has no joint {name}, so the guard may not know the gripper's shape"
            fix = "add the gripper to the URDF, or a box on the last link to `obstacles`"
            findings.append(Finding("warning", "description", text, fix))
        elif ours.min < theirs.lower - ROUNDING or ours.max > theirs.upper + ROUNDING:
            text = f"{name} goes from {ours.min:g} to {ours.max:g}, but in the URDF"
            text += f" from {theirs.lower:g} to {theirs.upper:g}"
            findings.append(Finding("warning" if is_gripper else "error", "description", text, "narrow its range"))
        elif ours.velocity > theirs.velocity and not is_gripper:
            text = f"{name} has a velocity of {ours.velocity:g}, but in the URDF of {theirs.velocity:g}"
            findings.append(Finding("error", "description", text, "lower it in the robot file"))
    yield from findings or [Finding("ok", "description", f"the limits are within those of {description.urdf.origin}")]
    fixed = {name for source in robot.description for name in source.fixed}
    if assumed := [f"{name} at {position:g}" for name, position in description.held.items() if name not in fixed]:
        fix = "if they stand elsewhere, say where under `description.fixed`"
        yield Finding(
            "warning", "description", f"joints that no group lists are taken to stand: {', '.join(assumed)}", fix
        )


def _examine_guard(robot: Robot, description: Description, positions: Array) -> Iterator[Finding]:
    guard = Guard(robot, description)
    text = f"it keeps {len(set(guard.model.names))} pairs apart"
    left_out = f"; these overlap by design, and are left out: {_list(guard.unguarded)}" if guard.unguarded else ""
    yield Finding("ok", "guard", text + left_out)
    if not robot.obstacles:
        yield Finding("warning", "guard", "it knows no obstacle", "add the table to `obstacles` in the robot file")
    poses = {f"pose {name}": robot.pose(name, positions) for name in robot.poses} | {"the present pose": positions}
    for name, pose in poses.items():
        if np.isfinite(pose).all() and (pairs := guard.too_close(pose)):
            fix = "if they do not really touch, correct `obstacles`, or add the pair to `description.ignore`"
            yield Finding("warning", "guard", f"these meet in {name}: {_list(pairs)}", fix)


def _list(pairs: list[tuple[str, str]]) -> str:
    return ", ".join(f"{link} and {other}" for link, other in pairs)
