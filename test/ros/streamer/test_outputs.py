"""What each kind of controller gets from the streamer."""

import pytest
from rclpy.node import Node
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray

from moh_ros import protocol
from moh_ros.control.messages import State
from moh_ros.control.robot import load_robot
from moh_ros.ros.node import LATCHED, MohNode
from moh_ros.ros.streamer.controller_check import make_check


def test_a_dry_run_at_a_live_speed_sends_the_controllers_nothing(ros, make_bench):
    bench, shown = make_bench(), ros.collect(JointState, protocol.COMMAND)
    bench.add(dry_run=True, autostart=True)
    assert not ros.set("/moh_streamer", "speed_scale", 1.5).successful
    assert "valid: home" in ros.set("/moh_streamer", "home_pose", "rest").reason
    assert ros.set("/moh_streamer", "speed_scale", 0.5).successful
    ros.until(lambda: bench.answered and bench.answered.request.speed == 0.5 and shown and shown[-1].position[0] > 0.15)
    assert not bench.commands and not ros.probe.count_publishers("/arm/commands")
    assert shown[-1].header.frame_id == "dry_run"


def test_the_streamer_says_what_it_sent(ros, make_bench):
    bench, shown = make_bench(), ros.collect(JointState, protocol.COMMAND)
    bench.add()
    bench.start()
    assert bench.call(protocol.STOP).success
    bench.falls_silent()
    assert (shown[-1].header.frame_id, shown[-1].name) == ("sent", ["a", "b", "finger"])
    assert [list(message.position[:2]) for message in shown[-40:]] == bench.commands[-40:]


def test_a_remapped_topic_is_checked_and_commanded_at_its_new_controller(ros, make_bench):
    bench = make_bench()
    bench.file.write_text(bench.file.read_text().replace('"controller": "arm"', '"controller": "elsewhere"'))
    bench.add(cli_args=["--ros-args", "-r", "elsewhere/commands:=arm/commands"])
    bench.start()
    assert bench.commands[0] == [bench.START["a"], bench.START["b"]]


def test_a_recorder_is_no_controller(ros, make_bench):
    bench = make_bench()
    bench.file.write_text(bench.file.read_text().replace('"controller": "arm"', '"controller": "gone"'))
    recorder = ros.add(Node, "rosbag2_recorder")
    recorder.create_subscription(Float64MultiArray, "gone/commands", lambda _: None, 10)
    bench.add()
    ros.until(lambda: ros.probe.count_publishers("/gone/commands"))
    bench.refuses("nothing takes forward_position commands on /gone/commands")


def test_a_gripper_that_someone_else_has_shut_gets_nothing_until_it_is_to_move(ros, make_bench):
    bench, sent = make_bench(), ros.collect(Float64MultiArray, "hand/commands")
    bench.controllers["hand"].controller.forward([0.0])
    bench.object_width = 0.02
    bench.add()
    ros.until(lambda: bench.call(protocol.HOME).success)
    ros.until(lambda: bench.pose["a"] == pytest.approx(0))
    bench.falls_silent()
    assert not sent and bench.pose["finger"] == 0


class Manager:
    """A controller manager's word on its controllers: when asked, and from Jazzy on also at each change."""

    def __init__(self, bench, distribution):
        self.msg, srv = (pytest.importorskip(f"controller_manager_msgs.{kind}") for kind in ("msg", "srv"))
        self.bench, self.activity, node = bench, None, bench.ros.add(Node, "controller_manager")
        node.create_service(srv.ListControllers, "~/list_controllers", self.list)
        if distribution == "jazzy":
            self.activity = node.create_publisher(self.msg.ControllerManagerActivity, "~/activity", LATCHED)

    def states(self):
        return {name: "active" if c.controller.active else "inactive" for name, c in self.bench.controllers.items()}

    def list(self, _, response):
        response.controller = [self.msg.ControllerState(name=n, state=state) for n, state in self.states().items()]
        return response

    def switch(self, name, active):
        self.bench.controllers[name].controller.set_active(active)
        if self.activity:
            controllers = [self.msg.NamedLifecycleState(name=name) for name in self.states()]
            for controller in controllers:
                controller.state.label = self.states()[controller.name]
            self.activity.publish(self.msg.ControllerManagerActivity(controllers=controllers))


@pytest.mark.parametrize(("output", "distribution"), [("forward_position", "humble"), ("joint_trajectory", "jazzy")])
def test_an_inactive_controller_is_found_before_the_start_and_one_that_returns_gets_nothing(
    ros, make_bench, output, distribution
):
    bench = make_bench(output, distribution=distribution)
    manager = Manager(bench, distribution)
    manager.switch("hand", False)
    check = make_check(ros.add(MohNode, "moh_doctor"), robot := load_robot(bench.file), robot.groups["hand"])
    ros.until(lambda: check.poll().startswith("/hand is inactive"))
    bench.spawn()
    bench.refuses("/hand is inactive")
    manager.switch("hand", True)
    bench.start()
    manager.switch("arm", False)
    ros.until(lambda: "/arm is inactive" in bench.statuses[-1].message)
    ros.spin(0.05)  # What was on its way is dropped.
    manager.switch("arm", True)
    stood = bench.controllers["arm"].controller.command[0, 0]
    bench.falls_silent()
    assert bench.pose["a"] == stood and bench.reaches(State.FAULT)
    bench.sent.clear()
    bench.trajectories.clear()
    bench.start()
    first = bench.commands[0] if bench.sent else bench.trajectories[0][1].points[0].positions
    assert first[0] == pytest.approx(stood)


def test_an_interbotix_driver_is_checked_and_commanded_in_its_own_messages(ros, make_bench):
    msg, srv = (pytest.importorskip(f"interbotix_xs_msgs.{kind}") for kind in ("msg", "srv"))
    bench, driver = make_bench("interbotix_group", "interbotix_single"), ros.add(Node, "xs_sdk")
    modes, torque, names = {"arm": "position", "finger": "linear_position"}, [0], set()

    def info(request, response):
        response.mode, response.profile_type, response.joint_names = modes[request.name], "velocity", ["a", "b"]
        return response

    def move(message, joints):
        names.add(message.name)
        bench.pose.update(zip(joints, message.cmd if len(joints) > 1 else [message.cmd], strict=True))

    for space in ("arm", "hand"):
        driver.create_service(srv.RobotInfo, f"{space}/get_robot_info", info)
        registers = srv.RegisterValues
        driver.create_service(
            registers, f"{space}/get_motor_registers", lambda *_: srv.RegisterValues.Response(values=torque)
        )
    driver.create_subscription(msg.JointGroupCommand, "arm/commands/joint_group", lambda m: move(m, "ab"), 10)
    driver.create_subscription(msg.JointSingleCommand, "hand/commands/joint_single", lambda m: move(m, ["finger"]), 10)
    bench.add()
    bench.refuses("arm of /arm has no torque")
    torque[0] = 1
    bench.refuses("finger of /hand is in the mode linear_position")
    modes["finger"], bench.finger = "current_based_position", lambda: 0.01
    bench.start()
    assert names == {"arm", "finger"} and bench.pose["finger"] == pytest.approx(0.01)
