"""A leader with names and units of its own, and a button that repeats itself, on real rclpy and DDS."""

import json

import pytest
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import JointState
from std_msgs.msg import Bool

from moh_ros import protocol
from moh_ros.control.messages import State


class LeaderArm:
    """It gives `b` in degrees, the other way round. Its trigger goes from 0 to 100."""

    def __init__(self, bench):
        robot = json.loads(bench.file.read_text())
        robot["leader"], robot["timeouts"]["leader"] = {"joint_states": ["leader/joint_states"]}, 30
        robot["groups"]["arm"]["joints"]["b"]["leader"] = {"name": "elbow", "scale": -0.01745}
        robot["groups"]["hand"]["joints"]["finger"]["leader"] = {"name": "trigger", "scale": 0.0004}
        bench.file.write_text(json.dumps(robot))
        self.pose, self.is_pressed, self._ros = {"trigger": 100.0, "elbow": 70.0, "a": -2.0}, False, bench.ros
        self._states = bench.arm.create_publisher(JointState, "leader/joint_states", qos_profile_sensor_data)
        self._button = bench.arm.create_publisher(Bool, protocol.TAKEOVER, 10)
        bench.arm.create_timer(0.02, self._publish)

    def _publish(self):
        self._states.publish(JointState(name=list(self.pose), position=list(self.pose.values())))
        self._button.publish(Bool(data=self.is_pressed))

    def bend(self, degrees):
        for _ in range(10):
            self.pose["elbow"] += degrees / 10
            self._ros.spin(0.04)


def test_a_button_and_services_pass_the_arm_to_and_fro(ros, make_bench):
    bench = make_bench()
    leader, commands = LeaderArm(bench), ros.collect(JointState, protocol.COMMAND)
    bench.add()
    bench.start()
    leader.is_pressed = True
    rollout = bench.reaches(State.TAKEOVER).rollout
    ros.until(lambda: commands[-1].header.frame_id == protocol.LED)
    held = commands[-1].position[0]
    leader.bend(-10)
    ros.until(lambda: bench.pose["b"] == pytest.approx(bench.START["b"] + 0.1745))
    assert bench.pose["a"] == pytest.approx(held)

    assert bench.call(protocol.HAND_BACK).success  # The button still says true.
    bench.goes_on()
    assert bench.reaches(State.RUNNING).rollout == rollout and commands[-1].header.frame_id == protocol.SENT
    assert bench.call(protocol.TAKE_OVER).message == "takeover"
    bench.call(protocol.STOP)
    bench.falls_silent()
    assert bench.reaches(State.STOPPED)
    bench.check(bench.sent, *(bench.ARM[limit] for limit in ("velocity", "acceleration", "jerk")))
