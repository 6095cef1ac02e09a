import json
import shutil
import threading
import time
from itertools import count

import numpy as np
import pytest
from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Image
from std_msgs.msg import Float64, Float64MultiArray, Header, String
from trajectory_msgs.msg import JointTrajectory

from moh_ros import protocol
from moh_ros.control.joint_space import robot_space
from moh_ros.control.messages import Request, State, Status
from moh_ros.control.robot import load_robot
from moh_ros.data.bags.reader import read_bag
from moh_ros.data.joints import stamp_ns
from moh_ros.data.observation import Observer
from moh_ros.policy.deployment import BundleModel
from moh_ros.policy.policy import Policy
from moh_ros.ros.graph import listens
from moh_ros.ros.node import LATCHED, LATEST
from moh_ros.ros.policy.node import PolicyNode
from moh_ros.ros.recorder.node import RecorderNode


class Asker:
    """The streamer's side of the protocol, and the policy node that it asks."""

    def __init__(self, ros, bundle, **parameters):
        self.ros, self.serial = ros, 0
        ros.add(PolicyNode, parameters={"model": bundle, "backend": "torch", "task": "pour_milk"} | parameters)
        self.chunks = ros.collect(JointTrajectory, protocol.CHUNK)
        self.holds = ros.collect(DiagnosticStatus, protocol.HOLD)
        requests = ros.probe.create_publisher(Header, protocol.REQUEST, LATEST)
        ros.probe.create_timer(
            protocol.REPEAT, lambda: requests.publish(protocol.encode_request(Request("r", self.serial, 0, 0), Time()))
        )

    def answers(self):
        return [steps for steps in map(protocol.decode_chunk, self.chunks) if steps.request.serial == self.serial]

    def ask(self):
        self.serial += 1
        return self.ros.until(self.answers)[0]

    def held(self, text):
        return self.ros.until(lambda: [hold for hold in map(protocol.decode_hold, self.holds) if text in hold.reason])[
            0
        ]


@pytest.fixture
def asker(ros, bundle):
    return Asker(ros, bundle)


@pytest.mark.parametrize("qos", [10, qos_profile_sensor_data], ids=["reliable", "best effort"])
def test_publishers_that_start_late_are_heard_and_each_request_is_answered_once(ros, asker, make_sensors, qos):
    ros.says("moh_policy", "camera scene has never been received")
    disagreement = ros.collect(Float64MultiArray, protocol.DISAGREEMENT)
    thresholds = ros.collect(Float64, protocol.THRESHOLD)
    gates = ros.collect(Float64MultiArray, protocol.GATE_WEIGHTS)
    inferences = ros.collect(DiagnosticArray, protocol.INFERENCE)
    sensors = make_sensors(qos)
    steps = asker.ask()
    ros.spin(0.3)
    ros.until(lambda: len(gates) == len(thresholds) == len(disagreement) == len(inferences) == len(asker.chunks))
    assert len(asker.answers()) == 1 and steps.joint_names == sensors.robot.joint_names
    assert steps.values[:5, 0] == pytest.approx(sensors.pose["joint1"] + 0.01 * np.arange(1, 6), abs=0.01)
    assert thresholds[-1].data == pytest.approx(1.1 * np.mean(disagreement[-1].data[:5]))
    weights = np.reshape(gates[-1].data, [dimension.size for dimension in gates[-1].layout.dim])
    assert weights.shape == (30, 10) and weights.sum(1) == pytest.approx(1)
    token = asker.chunks[-1].header.frame_id
    assert inferences[-1].header.frame_id == token
    assert disagreement[-1].layout.dim[0].label == gates[-1].layout.dim[0].label == f"step {token}"
    assert {pair.key: float(pair.value) for pair in inferences[-1].status[0].values}["threshold"] == thresholds[-1].data


def test_parameters_take_effect_from_the_next_chunk_or_are_refused(ros, asker, make_sensors):
    make_sensors()
    info = ros.collect(String, "moh/info", LATCHED)
    for name, value, steps in [("ratio", 1000, 15), ("ratio", 1e-3, 5), ("min_steps", 7, 7), ("fixed_steps", 22, 22)]:
        assert ros.set("/moh_policy", f"consensus.{name}", value).successful
        assert len(asker.ask().values) == steps
    ros.says("moh_policy", "consensus.ratio has no effect")
    for name, value, reason in [
        *(("consensus.min_steps", value, "min_steps") for value in (0, -5, 2.7, True, 31)),
        ("consensus.min_horizons", 1, "greater than or equal to 2"),
        ("task", "fold the shirt", "pour the milk"),
    ]:
        result = ros.set("/moh_policy", name, value)
        assert not result.successful and reason in result.reason
    ros.until(lambda: json.loads(info[-1].data)["consensus"]["fixed_steps"])
    assert json.loads(info[-1].data)["consensus"] == {
        "rule": "paper",
        "ratio": 1e-3,
        "min_steps": 7,
        "min_horizons": 6,
        "fixed_steps": 22,
    }

    assert ros.set("/moh_policy", "task", "bread_in_bowl").successful
    assert not asker.held("the task changed").is_fault


def test_a_new_model_gets_its_own_cameras(ros, bundle, make_sensors, tmp_path):
    other, robot = shutil.copytree(bundle, tmp_path / "other"), tmp_path / "arm.yaml"
    manifest = json.loads((other / "manifest.json").read_text())
    (other / "manifest.json").write_text(json.dumps(manifest | {"cameras": ["scene", "overhead"]}))
    robot.write_text(json.dumps({"base": "sim", "cameras": {"overhead": {"topic": "overhead"}}}))
    sensors, asker = make_sensors(), Asker(ros, bundle, robot=str(robot))
    asker.ask()
    assert ros.set("moh_policy", "model", str(other)).successful
    ros.says("moh_policy", "camera overhead has never been received")
    sensors.cameras["wrist"] = sensors.node.create_publisher(Image, "overhead", 1)
    assert len(asker.ask().values)


def test_a_camera_that_fails_holds_the_arm_by_name(ros, asker, make_sensors):
    sensors = make_sensors()
    for spoil, reason in [
        (lambda image: False, "camera wrist has been silent"),
        (lambda image: setattr(image.header, "stamp", Time(sec=5)), "camera wrist has repeated one stamp"),
        (lambda image: setattr(image, "data", b""), "camera wrist sent an empty image"),
        (lambda image: setattr(image, "data", bytes(len(image.data))), "camera wrist shows one colour only"),
        (lambda image: setattr(image, "encoding", "32FC1"), "camera wrist: unknown image encoding"),
    ]:
        sensors.spoil.clear()
        asker.ask()
        asker.holds.clear()
        sensors.spoil["wrist"] = spoil
        if "encoding" in reason:  # Only decoding shows this one.
            keep_asking = ros.probe.create_timer(0.1, lambda: setattr(asker, "serial", asker.serial + 1))
            asker.held(reason)
            keep_asking.cancel()
        assert asker.held(reason).is_fault
        asker.serial += 1
        ros.says("moh_policy", reason)
        assert not asker.answers()


def test_a_stall_of_its_own_process_is_no_silent_camera(ros, asker, make_sensors):
    make_sensors()
    asker.ask()
    time.sleep(0.7)
    asker.ask()
    ros.spin(0.3)
    assert not [hold for hold in asker.holds if "silent" in hold.message]


def test_a_model_that_hangs_or_raises_is_reported_while_the_node_stays_live(ros, asker, make_sensors, monkeypatch):
    make_sensors()
    asker.ask()
    released = threading.Event()

    def hang(*_):
        released.wait(60)
        raise RuntimeError("out of memory")

    monkeypatch.setattr(Policy, "predict", hang)
    asker.serial += 1
    ros.says("moh_policy", "the model has not answered")
    assert ros.set("/moh_policy", "consensus.ratio", 1).successful
    released.set()
    assert asker.held("the model failed: out of memory").is_fault
    assert not asker.answers()


def test_a_picture_that_stays_while_the_arm_moves_holds_the_arm(ros, asker, make_sensors):
    sensors = make_sensors()
    asker.ask()
    picture = sensors.random.bytes(48 * 64 * 3)
    sensors.spoil["scene"] = lambda image: setattr(image, "data", picture)
    ros.probe.create_timer(0.1, lambda: sensors.pose.update(joint1=sensors.pose["joint1"] + 0.1))
    assert asker.held("camera scene has sent one picture under new stamps").is_fault


def test_an_error_after_the_model_has_answered_holds_the_arm_and_shows(ros, asker, make_sensors, monkeypatch):
    make_sensors()
    asker.ask()

    def fail(*_):
        raise OverflowError

    monkeypatch.setattr(protocol, "encode_chunk", fail)
    asker.serial += 1
    assert asker.held("sending the chunk failed: OverflowError").is_fault
    ros.says("moh_policy", "sending the chunk failed")


def test_a_live_run_and_its_bag_give_the_same_model_inputs(ros, asker, make_sensors, monkeypatch, tmp_path):
    live, predict = [], Policy.predict
    monkeypatch.setattr(Policy, "predict", lambda policy, *inputs: live.append(inputs) or predict(policy, *inputs))
    make_sensors()
    ros.add(RecorderNode, parameters={"record": str(tmp_path / "bags")})
    status = ros.probe.create_publisher(DiagnosticStatus, protocol.STATUS, LATCHED)
    status.publish(protocol.encode_status(Status(State.STOPPED)))
    ros.until(lambda: listens(ros.probe, "moh_recorder", protocol.OUTCOME))
    asker.ask()
    status.publish(protocol.encode_status(Status(State.RUNNING, "r")))
    ros.says("moh_recorder", "recording")
    live.clear()
    serials = [asker.ask().request.serial for _ in range(5)]
    ros.says("moh_recorder", "recording")
    status.publish(protocol.encode_status(Status(State.STOPPED, "r")))
    ros.says("moh_recorder", "waiting")

    [bag] = (tmp_path / "bags").iterdir()
    robot = load_robot("sim")
    sources = {"joint_states": "joint_states", **{name: camera.topic for name, camera in robot.cameras.items()}}
    recorded = {
        name: {stamp_ns(message): message for message in (entry.parse() for entry in read_bag(bag, [topic]))}
        for name, topic in sources.items()
    }
    reports = [entry.parse() for entry in read_bag(bag, [protocol.INFERENCE])]
    reports = [report for report in reports if protocol.parse_token(report.header.frame_id).serial in serials]
    for report, (images, state, task, _) in zip(reports, live, strict=True):
        values = {pair.key: pair.value for pair in report.status[0].values}
        used = {name: recorded[name][int(values[f"{name}_stamp_ns"])] for name in sources}
        observer = Observer(robot, robot.cameras)
        observer.add_joints(used.pop("joint_states"), 0)
        for name, message in used.items():
            observer.add_image(name, message, 0)
        replayed = observer.observe(0)
        assert np.array_equal(robot_space(robot, robot.embodiment()).state(replayed.joints), state)
        assert all(np.array_equal(replayed.images[name], images[name]) for name in robot.cameras)
        assert task == next(read_bag(bag, ["moh/task"])).parse().data
    assert len(live) == 5


def test_a_model_that_looks_back_gets_the_frames_and_joints_of_an_earlier_step(ros, bundle, make_sensors, monkeypatch):
    calls, describe, predict = [], BundleModel.__init__, Policy.predict

    def look_back(model, folder):
        describe(model, folder)
        model.observation_steps = 3

    def record(policy, images, state, prompt, noise=None, earlier=()):
        calls.append([*earlier, (images, state)])
        return predict(policy, images, state, prompt, noise)

    def number(image):
        """Each frame, and the joint states that follow it, carry its number."""
        image.data[0] = image.data[2] = next(numbers) % 200
        sensors.pose["joint1"] = (image.data[0] + 1) / 100

    monkeypatch.setattr(BundleModel, "__init__", look_back)
    monkeypatch.setattr(Policy, "predict", record)
    asker, sensors, numbers = Asker(ros, bundle), make_sensors(), count()
    sensors.spoil["scene"] = number
    asker.ask()
    ros.spin(0.5)
    asker.ask()
    frames, joints = np.transpose([(images["scene"][0, 0, 0], 100 * state[0]) for images, state in calls[-1]])
    assert len(frames) == 3 and frames[0] < frames[2] and joints[0] < joints[1] < joints[2]
    assert joints == pytest.approx(frames, abs=2)
