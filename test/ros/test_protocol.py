import subprocess
import sys

import numpy as np
import pytest
from builtin_interfaces.msg import Time

from moh_ros import protocol
from moh_ros.control.messages import ActionChunk, Request, State, Status
from moh_ros.data.messages import typestore
from moh_ros.errors import MohError
from moh_ros.ros.node import LATCHED

REQUEST = Request("00c0ffee", 7, 12.4, 1234.5, 0.5)


def from_a_bag(ros, message, name):
    """As a recorder gets it from DDS and a reader parses it."""
    received, topic = [], f"topic_{id(message)}"
    ros.probe.create_subscription(type(message), topic, received.append, LATCHED, raw=True)
    publisher = ros.probe.create_publisher(type(message), topic, LATCHED)
    publisher.publish(message)
    ros.until(lambda: received)
    ros.probe.destroy_publisher(publisher)
    return typestore().deserialize_cdr(received[0], name)


@pytest.mark.parametrize("is_velocity", [None, np.array([True, False])])
def test_a_chunk_reads_the_same_live_and_from_a_bag(ros, is_velocity):
    sent = ActionChunk(REQUEST, ("a", "b"), np.arange(10.0).reshape(2, 5).T, 30, is_velocity)
    message = protocol.encode_chunk(sent, Time(sec=3))
    for steps in map(protocol.decode_chunk, [message, from_a_bag(ros, message, "trajectory_msgs/msg/JointTrajectory")]):
        assert (steps.request, steps.joint_names, steps.rate_hz) == (REQUEST, ("a", "b"), 30)
        assert np.array_equal(steps.values, sent.values) and np.array_equal(steps.is_velocity, is_velocity)


def test_nan_positions_are_not_taken_for_velocities():
    sent = ActionChunk(REQUEST, ("a", "b"), np.array([[0.1, np.nan]]), 30, np.array([True, False]))
    assert np.isnan(protocol.decode_chunk(protocol.encode_chunk(sent, Time())).values[0, 1])


def test_holds_and_statuses_survive_a_bag(ros):
    name, status = "diagnostic_msgs/msg/DiagnosticStatus", Status(State.FAULT, "00c0ffee", "why", braking=True)
    assert protocol.decode_status(from_a_bag(ros, protocol.encode_status(status), name)) == status
    for hold in (protocol.Hold("00c0ffee", "camera"), protocol.Hold("00c0ffee", "new task", is_fault=False)):
        assert protocol.decode_hold(from_a_bag(ros, protocol.encode_hold(hold), name)) == hold


@pytest.mark.parametrize("token", ["", "base_link", "a/1/2/3", "a/x/2/3/1", "a/1/nan/3/1", "a/1/-2/3/1", "a/1/2/3/0"])
def test_a_foreign_token_is_refused(token):
    with pytest.raises(MohError, match="no token"):
        protocol.parse_token(token)


def test_decoding_needs_no_ros_and_the_streamer_no_model():
    script = """
import sys, moh_ros.protocol
assert not {"rclpy", "std_msgs"} & set(sys.modules)
import moh_ros.ros.streamer.node
assert not {"torch", "cv2"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
