import numpy as np
import pytest

from moh_ros.control.robot import Robot
from moh_ros.data import messages
from moh_ros.data.bags.writer import BagWriter
from moh_ros.data.commands import recorded_topic

STATUS = "diagnostic_msgs/msg/DiagnosticStatus"
LIMITS = {"min": -10, "max": 10, "velocity": 2, "acceleration": 10, "jerk": 100}


@pytest.fixture
def make_robot():
    """Two arm joints, of which `b` is turned and scaled for the model, a gripper and one camera, at 10 Hz."""

    def make(arm="forward_position", gripper="forward_position", camera=None, **fields):
        joints = {"a": LIMITS, "b": LIMITS | {"sign": -1, "scale": 2, "offset": 1}}
        description = {
            "name": "bench",
            "cameras": {"top": {"topic": "top/image", **(camera or {})}},
            "groups": {
                "arm": {"controller": "arm", "output": arm, "joints": joints},
                "hand": {"controller": "hand", "output": gripper, "gripper": True, "joints": {"grip": LIMITS}},
            },
            "training": {"rate_hz": 10},
        }
        return Robot.parse(description | fields, "test")

    return make


@pytest.fixture(scope="session")
def write_bag():
    """Writes a second of an arm that waits and then moves, with frames whose red tells the time.

    With an `ending`, which is a state of the streamer, it is a rollout.
    """

    def write(path, robot, task, ending=None, size=(32, 48)):
        home, start = np.array([(joint.min + joint.max) / 2 for joint in robot.joints.values()]), 18 * 10**17
        reach = np.array([joint.max - joint.min for joint in robot.joints.values()]) / (8 + np.arange(len(home)))
        with BagWriter(path, robot.model_dump_json(), task) as bag:
            for tick in range(40):
                now, pose = start + tick * 10**9 // 30, home + reach * np.sin(max(0, tick - 8) / 9)
                if ending and tick in (0, 39):
                    fields = {"level": 0, "message": "why", "hardware_id": "r", "values": []}
                    status = messages.build(STATUS, name=ending if tick else "running", **fields)
                    bag.write("/moh/status", now, status)
                bag.write(f"/{robot.joint_states[0]}", now, messages.joint_state(now, robot.joint_names, pose, reach))
                for number, camera in enumerate(robot.cameras.values()):
                    picture = np.full((*size, 3), (6 * tick, 51 + 100 * number, 204), np.uint8)
                    bag.write(f"/{camera.topic}", now, messages.image(now, picture))
                for group in robot.groups.values():
                    command = messages.command((pose + reach / 9)[robot.columns(group)])
                    bag.write(f"/{recorded_topic(group)}", now, command)
        return path

    return write
