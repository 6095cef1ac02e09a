"""No stop is lost, and none is forgotten."""

from itertools import cycle, islice, product

import pytest
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from std_msgs.msg import Bool

from moh_ros import protocol
from moh_ros.control.messages import State
from moh_ros.ros.node import LATCHED, LATEST
from moh_ros.ros.streamer.emergency_stop import EmergencyStop

PROFILES = [
    QoSProfile(depth=1, reliability=reliability, durability=durability)
    for reliability, durability in product(
        (ReliabilityPolicy.RELIABLE, ReliabilityPolicy.BEST_EFFORT),
        (DurabilityPolicy.VOLATILE, DurabilityPolicy.TRANSIENT_LOCAL),
    )
]


def button(node, qos):
    return node.create_publisher(Bool, protocol.EMERGENCY_STOP, qos)


def test_a_hundred_presses_of_any_qos_and_by_service_all_stop_the_arm_beside_a_recorder(ros, make_bench):
    bench = make_bench()
    ros.collect(Bool, protocol.EMERGENCY_STOP, LATEST)
    bench.add()  # In this process, so that each new publisher is matched at once.
    for qos in islice(cycle([*PROFILES, None]), 100):
        ros.until(lambda: bench.call(protocol.START).success)
        if qos:
            (publisher := button(ros.probe, qos)).publish(Bool(data=True))
        else:
            assert bench.call(protocol.EMERGENCY_STOP).message == "emergency_stop"
        ros.until(lambda: bench.statuses[-1].name == "emergency_stop")
        assert "latched" in bench.call(protocol.START).message
        if qos:
            assert "probe still says true" in bench.call(protocol.RESET).message
            ros.probe.destroy_publisher(publisher)
        ros.until(lambda: bench.call(protocol.RESET).success and bench.statuses[-1].name == "stopped")


@pytest.mark.parametrize("qos", [LATCHED, LATEST], ids=["latched", "best-effort"])
def test_each_button_must_be_released_itself(ros, make_bench, qos):
    bench, door, desk = make_bench(), *(button(ros.add(Node, name), qos) for name in ("door", "desk"))
    bench.add()
    bench.start()
    door.publish(Bool(data=True))
    door.publish(Bool(data=True))
    desk.publish(Bool(data=False))
    bench.reaches(State.EMERGENCY_STOP)
    assert bench.call(protocol.RESET).message.startswith("door still says true")
    door.publish(Bool(data=False))
    ros.until(lambda: bench.call(protocol.RESET).success)
    bench.start()


def test_a_tap_between_two_ticks_and_a_button_pressed_before_the_launch_both_latch(ros, make_bench):
    bench, latched, tapped = make_bench(), button(ros.probe, LATCHED), button(ros.probe, LATEST)
    latched.publish(Bool(data=True))
    bench.add(autostart=True)
    bench.reaches(State.EMERGENCY_STOP)
    latched.publish(Bool(data=False))
    ros.until(lambda: bench.call(protocol.RESET).success)
    bench.start()
    for pressed in (True, False):
        tapped.publish(Bool(data=pressed))
    bench.reaches(State.EMERGENCY_STOP)


def test_the_latch_and_its_button_outlive_a_restart_of_the_streamer(ros, make_bench):
    def restart(old):
        old.terminate()
        ros.until(lambda: old.poll() is not None)
        return bench.spawn(autostart=True)

    bench, door = make_bench(), button(ros.probe, 10)
    streamer = bench.spawn(autostart=True)
    bench.goes_on()
    ros.until(lambda: door.get_subscription_count() == 2, "the discovery of the button")
    door.publish(Bool(data=True))
    bench.reaches(State.EMERGENCY_STOP)
    streamer = restart(streamer)
    ros.says("moh_streamer", "latched before this streamer started")
    stood = bench.pose["a"]
    ros.until(lambda: "probe still says true" in bench.call(protocol.RESET).message)
    ros.spin(0.5)
    assert bench.pose["a"] == stood
    door.publish(Bool(data=False))
    ros.until(lambda: bench.call(protocol.RESET).success)
    restart(streamer)
    bench.goes_on()


def test_a_simulated_arms_latch_ends_with_it_and_a_damaged_file_is_a_latch(ros, make_bench, tmp_path):
    node = make_bench().arm
    (first := EmergencyStop(node)).restore("one simulator")
    first.save()
    assert EmergencyStop(node).restore("one simulator") and not EmergencyStop(node).restore("the next")
    [file] = (tmp_path / "ros" / "moh_ros").iterdir()
    file.write_text("")
    assert EmergencyStop(node).restore()
