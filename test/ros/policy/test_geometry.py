import json

import numpy as np
import pytest
import yaml
from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticStatus
from std_msgs.msg import Header, String
from trajectory_msgs.msg import JointTrajectory
from visualization_msgs.msg import Marker, MarkerArray

from moh_ros import protocol
from moh_ros.control.cartesian_space import cartesian_embodiment
from moh_ros.control.messages import Request
from moh_ros.control.robot import load_robot
from moh_ros.geometry.description import load_description
from moh_ros.geometry.urdf import read_text
from moh_ros.policy.bundle import load_bundle, save_bundle
from moh_ros.policy.deployment import Deployment
from moh_ros.policy.manifest import Manifest, Scaling
from moh_ros.resources import shipped
from moh_ros.ros.doctor import Doctor
from moh_ros.ros.node import LATCHED, LATEST
from moh_ros.ros.policy import markers
from moh_ros.ros.policy.node import PolicyNode

SIM = load_robot("sim")


def start(ros, **parameters):
    """A policy node that is asked again and again. Returns its chunks."""
    ros.add(PolicyNode, parameters={"backend": "torch", "task": "pour_milk", "consensus.fixed_steps": 8, **parameters})
    requests, chunks = (
        ros.probe.create_publisher(Header, protocol.REQUEST, LATEST),
        ros.collect(JointTrajectory, protocol.CHUNK),
    )
    ask = lambda: requests.publish(protocol.encode_request(Request("r", len(chunks), 0, 0), Time()))  # noqa: E731
    ros.probe.create_timer(protocol.REPEAT, ask)
    return chunks


def points(marker):
    return np.array([[point.x, point.y, point.z] for point in marker.points])


def test_a_joint_policys_path_and_the_obstacles_are_drawn_only_for_a_subscriber(ros, bundle, make_sensors, monkeypatch):
    calls, tool_path = [], markers.tool_path
    monkeypatch.setattr(markers, "tool_path", lambda *arguments: calls.append(1) or tool_path(*arguments))
    make_sensors()
    chunks = start(ros, model=bundle)
    ros.until(lambda: len(chunks) > 2)
    assert not calls
    view = yaml.safe_load(shipped("config/moh.rviz").read_bytes())["Visualization Manager"]
    topic = view["Displays"][1]["Topic"]["Value"]
    assert topic in json.loads(shipped("config/foxglove.json").read_bytes())["configById"]["3D!path"]["topics"]
    arrays = ros.collect(MarkerArray, topic)
    latest = lambda: {(marker.ns, marker.type): marker for array in arrays for marker in array.markers}  # noqa: E731
    ros.until(lambda: len(latest()) == 6)
    drawn = latest()
    assert {marker.header.frame_id for marker in drawn.values()} == {view["Global Options"]["Fixed Frame"]}
    agreed, tail = (points(drawn[name, Marker.LINE_STRIP]) for name in ("agreed", "rejected"))
    sent = load_description(SIM).tool_poses(protocol.decode_chunk(chunks[-1]).values)[:, 0, :3, 3]
    np.testing.assert_allclose(agreed[1:], sent, atol=0.006)  # The sensors' noise differs from chunk to chunk.
    assert len(tail) == 1 + load_bundle(bundle).manifest.model.chunk_steps - 8 and (tail[0] == agreed[-1]).all()
    table = drawn["obstacles/table", Marker.CUBE]
    assert (table.pose.position.x, table.scale.y) == (SIM.obstacles["table"].xyz[0], SIM.obstacles["table"].box[1])


def test_a_cartesian_model_waits_for_the_urdf_and_says_what_ends_a_chunk(ros, bundle, make_sensors, tmp_path):
    source = load_bundle(bundle)
    ramp = np.outer(np.arange(1, source.manifest.model.chunk_steps + 1), [0.1] + [0] * 9)  # Forward, out of reach.
    fields = {"state": Scaling.identity(10), "actions": Scaling.of(ramp, np.full_like(ramp, 1e-5))}
    fields |= {"delta_dims": range(10), "embodiment": cartesian_embodiment(SIM, 20)}
    save_bundle(tmp_path / "model", Manifest(**dict(source.manifest) | fields), source.model.state_dict().items())
    (tmp_path / "arm.yaml").write_text(json.dumps(SIM.model_dump(mode="json", exclude={"description"})))
    sensors, holds = make_sensors(), ros.collect(DiagnosticStatus, protocol.HOLD)
    chunks = start(ros, model=bundle, robot=str(tmp_path / "arm.yaml"))
    assert ros.set("moh_policy", "model", str(tmp_path / "model")).successful
    ros.says("moh_policy", "none has come on robot_description")
    doctor = ros.add(Doctor, Deployment(str(tmp_path / "arm.yaml"), str(tmp_path / "model")))

    def state():
        return next(each for each in doctor.examine("torch", "bf16", tmp_path / "seen.png") if each.subject == "state")

    ros.until(lambda: "none has come on robot_description" in state().text)
    urdf = ros.probe.create_publisher(String, "robot_description", LATCHED)
    urdf.publish(String(data=read_text(SIM.description[0].urdf)))
    values = ros.says("moh_policy", "the last chunk ended early: step")
    assert "hand would miss it by" in values["ended"] and 1 < int(values["steps"]) < 8
    ahead = load_description(SIM).tool_poses(protocol.decode_chunk(chunks[-1]).values)[:, 0, 0, 3]
    assert np.diff(ahead) == pytest.approx(0.1, abs=1e-3)
    ros.until(lambda: state().level == "ok")
    sensors.pose.update(joint2=1.5, joint4=-0.45)
    ros.until(lambda: any("step 1 is" in protocol.decode_hold(hold).reason for hold in holds))
