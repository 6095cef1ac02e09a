"""Whether a robot can do what an episode shows."""

import numpy as np

from moh_ros.control.joint_space import JointUnits
from moh_ros.control.robot import Robot
from moh_ros.embodiment import Embodiment
from moh_ros.errors import MohError

_NEGLIGIBLE, _STILL = 0.002, 0.01  # Of a joint's range.
_ADVICE = "check the robot file and, for a LeRobot dataset, --units"


def check_ranges(robot: Robot, embodiment: Embodiment, states: np.ndarray, actions: np.ndarray) -> list[str]:
    """Takes (T, S) states and (T, A) actions in the model's units, and returns a note on each small excess.

    A rollout clamps a small excess. A larger one is a fault there, and a `MohError` here.
    """
    grippers = dict(zip(robot.joint_names, robot.grippers, strict=True))
    tolerances = dict(zip(robot.joint_names, robot.distance("range_tolerance"), strict=True))
    notes, faults, moves = {}, {}, False
    for dimensions, values in ((embodiment.state, states), (embodiment.actions, actions)):
        units = JointUnits(robot, dimensions)
        in_robot_units = units.to_robot(values)
        for column in np.flatnonzero(~units.is_velocity):
            name, positions = units.joint_names[column], in_robot_units[:, column]
            joint = robot.joints[name]
            excess, span = np.maximum(joint.min - positions, positions - joint.max), joint.max - joint.min
            moves |= bool(np.ptp(positions) > _STILL * span)
            low, high = joint.model_range
            valid = f"its range of {low:.4g} to {high:.4g}"
            if excess.max() > (span / 2 if grippers[name] else tolerances[name]):
                faults[name] = f"{name} reaches {values[excess.argmax(), column]:.4g}, out of {valid}"
            elif excess.max() > _NEGLIGIBLE * span and not grippers[name]:  # A gripper presses past its stop.
                notes[name] = f"{name} goes a little out of {valid}, where robot {robot.name} will stop short"
    if faults:
        raise MohError(f"{'; '.join(faults.values())} on robot {robot.name}; {_ADVICE}")
    still = f"no joint moves by even {_STILL:.0%} of its range; {_ADVICE}"
    return [*notes.values(), *([] if moves else [still])]
