"""The guard in the streamer, under a description that comes late, changes, or does not fit."""

from diagnostic_msgs.msg import DiagnosticStatus
from std_msgs.msg import String

from moh_ros import protocol
from moh_ros.control.messages import State
from moh_ros.ros.node import LATCHED

URDF = """<robot name="bench"><link name="base"/><link name="carriage"/>
  <link name="ball"><collision><geometry><sphere radius=".1"/></geometry></collision></link>
  <joint name="a" type="prismatic"><parent link="base"/><child link="carriage"/><axis xyz="1 0 0"/>
    <limit lower="-50" upper="50" effort="1" velocity="2"/></joint>
  <joint name="b" type="continuous"><parent link="carriage"/><child link="ball"/></joint></robot>"""


def test_a_late_description_ends_the_motion_and_guards_the_next(ros, make_bench):
    bench = make_bench(obstacles={"wall": {"plane": [-1, 0, 0], "xyz": [1.2, 0, 0]}})
    bench.add()
    actions = ros.collect(DiagnosticStatus, protocol.GUARD)
    bench.start()
    assert ros.says("moh_streamer", "running")["guard"] == "no description"
    publisher = ros.probe.create_publisher(String, "robot_description", LATCHED)
    assert "URDF has come on /robot_description" in bench.reaches(State.FAULT).reason

    publisher.publish(String(data=URDF.replace('"b"', '"c"')))
    ros.until(lambda: "robot_description has no joint b; it has a, c" in bench.call(protocol.START).message)
    publisher.publish(String(data=URDF))
    bench.place(a=0.8)
    ros.spin(0.5)
    bench.start()
    assert ros.says("moh_streamer", "ball meets wall")["guard"] == "on"
    ros.until(lambda: "ball meets wall" in bench.statuses[-1].message and any(a.name == "ended" for a in actions))
    assert 1.05 < max(command[0] for command in bench.commands) < 1.098

    publisher.publish(String(data=URDF.replace(".1", ".2")))
    assert "a new URDF has come" in bench.reaches(State.FAULT).reason
