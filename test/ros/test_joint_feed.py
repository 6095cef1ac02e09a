from hypothesis import given, settings
from hypothesis import strategies as st
from rclpy.serialization import serialize_message
from sensor_msgs.msg import JointState

from moh_ros.ros import joint_feed
from moh_ros.ros.joint_feed import JointReader

texts = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=9)
numbers = st.floats(allow_nan=False)


def serialised(frame, names, positions, velocities=(), sec=0, nanosec=0):
    message = JointState(name=names, position=positions, velocity=velocities)
    message.header.frame_id, message.header.stamp.sec, message.header.stamp.nanosec = frame, sec, nanosec
    return serialize_message(message)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(texts, st.lists(texts, max_size=5), st.integers(0, 5)), min_size=1, max_size=3), st.data())
def test_any_mix_of_layouts_reads_as_it_was_sent(layouts, data):
    reader = JointReader()
    for frame, names, count in layouts * 3:
        positions = data.draw(st.lists(numbers, min_size=count, max_size=count))
        velocities = data.draw(st.lists(numbers, max_size=2))
        sec, nanosec = data.draw(st.integers(0, 2**31 - 1)), data.draw(st.integers(0, 10**9 - 1))
        read = reader.read(serialised(frame, names, positions, velocities, sec, nanosec))
        assert read == (sec * 10**9 + nanosec, tuple(names), tuple(positions), tuple(velocities))


def test_rclpy_reads_only_the_first_message_of_a_layout(monkeypatch):
    reader, first = JointReader(), serialised("", ["ab", "cd"], [1.0, 2.0])
    reader.read(first)
    assert reader.read(serialised("", ["cd", "ab"], [1.0, 2.0])) == (0, ("cd", "ab"), (1, 2), ())
    monkeypatch.delattr(joint_feed, "deserialize_message")
    assert reader.read(first) == (0, ("ab", "cd"), (1, 2), ())
