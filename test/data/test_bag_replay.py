import array
from functools import partial

import numpy as np
import pytest
from rosbags.rosbag2 import StoragePlugin, Writer

from moh_ros.control.joint_space import robot_space
from moh_ros.control.robot import Robot
from moh_ros.data import messages
from moh_ros.data.bag_source import BagSource
from moh_ros.data.bags.writer import BagWriter
from moh_ros.data.discovery import find_sources
from moh_ros.data.episodes import DataLayout, DataOptions
from moh_ros.data.observation import Observer
from moh_ros.embodiment import Dimension
from moh_ros.errors import MohError

MS = 10**6
EPOCH = 1_800_000_000 * 10**9


def picture(ms):
    return messages.image(EPOCH + ms * MS, np.full((2, 2, 3), ms // 30, np.uint8))


def joints(ms, clock_ms=0):
    return messages.joint_state(EPOCH + (ms + clock_ms) * MS, ["b", "grip", "a"], [0.5, 0.25, ms / 1000])


def trajectory(points, stamp=0):
    """`points` are (milliseconds from the start, position of `a`)."""
    none = {name: np.empty(0) for name in ("velocities", "accelerations", "effort")}
    points = [
        messages.build(
            "trajectory_msgs/msg/JointTrajectoryPoint",
            positions=np.array([0.5, a]),
            time_from_start=messages.build("builtin_interfaces/msg/Duration", sec=ms // 1000, nanosec=ms % 1000 * MS),
            **none,
        )
        for ms, a in points
    ]
    header = messages.header(stamp)
    return messages.build("trajectory_msgs/msg/JointTrajectory", header=header, joint_names=["b", "a"], points=points)


def streams(end=3000):
    """Joint `a` moves at 1 a second. Every topic has a rate of its own, and the gripper is told only once."""
    return {
        "top/image": [(ms, picture(ms)) for ms in range(0, end, 30)],
        "joint_states": [(ms, joints(ms)) for ms in range(0, end, 7)],
        "arm/commands": [(ms, messages.command([ms / 1000, 0.5])) for ms in range(0, end, 20)],
        "hand/commands": [(1000, messages.command([1]))],
    }


def record(path, robot, topics, task="wave", namespace=""):
    log = sorted(((ms, topic, message) for topic, log in topics.items() for ms, message in log), key=lambda e: e[0])
    with BagWriter(path, robot.model_dump_json(), task) as writer:
        for ms, topic, message in log:
            writer.write(f"{namespace}/{topic}", EPOCH + round(ms * MS), message)
    return path


def read(source, layout=None):
    frames = []
    episode = source.read(layout or source.layout(), frames.append)
    return episode, frames[episode.first_frame :][: len(episode.states)]


@pytest.fixture
def episode_of(tmp_path):
    return lambda robot, topics, **options: read(BagSource(record(tmp_path / "bag", robot, topics, **options)))


@pytest.mark.parametrize("namespace", ["", "/cell/left"])
def test_each_step_has_the_latest_inputs_and_the_command_due_one_step_later(make_robot, episode_of, namespace):
    topics = streams() | {"moh/task": [(1950, messages.text("stop"))]}
    episode, frames = episode_of(make_robot(), topics, namespace=namespace)
    ms = np.arange(0, 3000, 100)
    assert episode.states == pytest.approx(np.stack([ms // 7 * 0.007, 0 * ms, 0 * ms + 0.25], 1))
    assert [frame["top"][0, 0, 0] for frame in frames] == list(ms // 30)
    assert episode.actions[:, 0] == pytest.approx(np.minimum(ms + 100, 2980) / 1000)
    assert list(episode.actions[:, 2]) == [0.25] * 9 + [1] * 21
    assert episode.instructions[0] == "wave" and (namespace or episode.instructions[19:21] == ["wave", "stop"])


def test_live_messages_and_their_bag_give_the_same_inputs(make_robot, tmp_path):
    serialize = pytest.importorskip("rclpy.serialization").serialize_message
    from sensor_msgs.msg import Image, JointState

    robot, rng = make_robot(camera={"rotate": 180}, training={"rate_hz": 10, "state_velocities": True}), np.random
    observer, live = Observer(robot, ["top"]), []
    with BagWriter(tmp_path / "bag", robot.model_dump_json(), "wave") as writer:
        for ms in range(1000):
            heard = []
            if ms % 33 == 0:
                image = Image(height=4, width=6, step=16, encoding="yuyv", data=array.array("B", rng.bytes(64)))
                heard.append(("top/image", "Image", image, partial(observer.add_image, "top")))
            if ms % 8 == 0:
                state = JointState(name=rng.permutation(["a", "b", "grip"]).tolist(), position=rng.rand(3).tolist())
                heard.append(("joint_states", "JointState", state, observer.add_joints))
            for topic, kind, message, add in heard:
                message.header.stamp.nanosec = ms * MS + 1
                add(message, ms / 1000)
                writer.write_raw(topic, f"sensor_msgs/msg/{kind}", ms * MS, serialize(message))
            if ms % 100 == 0:
                live.append(observer.observe(ms / 1000))
                writer.write("arm/commands", ms * MS, messages.command([ms / 1000, 0]))
                writer.write("hand/commands", ms * MS, messages.command([0]))
    episode, frames = read(BagSource(tmp_path / "bag"))
    space = robot_space(robot, robot.embodiment())
    assert np.array_equal(episode.states, [space.state(observation.joints) for observation in live])
    assert np.array_equal([frame["top"] for frame in frames], [observation.images["top"] for observation in live])


@pytest.mark.parametrize(
    "commands",
    [
        [(ms, trajectory([(50, ms / 1000), (200, 9)])) for ms in range(0, 3001, 20)],
        [(0, trajectory([(1000, 1), (3000, 3)]))],
        [(0, trajectory([(2000, 2), (3000, -9)])), (500, trajectory([])), (1500, trajectory([(1500, 3)]))],
        [(0, trajectory([(1000, 0.5), (3500, 3)], stamp=EPOCH + (200 - 500) * MS))],
    ],
    ids=["streamed", "planned", "replaced", "stamped on a clock that is ahead"],
)
def test_trajectories_are_followed_as_the_controller_would(make_robot, episode_of, commands):
    topics = {"joint_states": [(ms, joints(ms, 200)) for ms in range(0, 3000, 7)], "arm/joint_trajectory": commands}
    episode, _ = episode_of(make_robot("joint_trajectory"), streams() | topics)
    assert episode.actions[:30, 0] == pytest.approx(np.arange(1, 31) / 10, abs=1e-6)


def test_velocity_actions_and_a_gripper_without_a_topic(make_robot, tmp_path):
    robot, topics = make_robot(gripper="gripper_command"), streams()
    del topics["hand/commands"]
    actions = (Dimension(joint="grip"), *(Dimension(joint=name, quantity="velocity") for name in "ab"))
    layout = DataLayout(("top",), robot.embodiment().model_copy(update={"actions": actions}))
    episode, _ = read(BagSource(record(tmp_path / "bag", robot, topics)), layout)
    assert episode.actions[:-1] == pytest.approx(np.tile([0.25, 1, 0], (29, 1)))
    assert "measured position" in episode.notes[0]


def test_the_wait_before_the_first_motion_and_inputs_that_end_late_are_dropped(make_robot, episode_of):
    commands = [(ms, messages.command([max(ms / 1000, 0.5), 0.5])) for ms in range(0, 2001, 20)]
    topics = {"arm/commands": commands, "top/image": streams(2100)["top/image"]}
    episode, frames = episode_of(make_robot(safety={"following_error": 5}), streams() | topics)
    assert episode.actions[[0, 1, -1], 0] == pytest.approx([0.5, 0.6, 2])
    assert frames[0]["top"][0, 0, 0] == 400 // 30


def without(log, start, stop):
    return [(ms, message) for ms, message in log if not start < ms < stop]


@pytest.mark.parametrize(
    ("topic", "change", "words"),
    [
        ("top/image", lambda log: without(log, 1000, 2000), "a gap at 1.50 s: camera top has been silent"),
        ("top/image", lambda log: without(log, 2000, 9000), "a gap at 2.50 s: camera top"),
        ("top/image", lambda log: [(ms, picture(min(ms, 990))) for ms, _ in log], "repeated one stamp"),
        ("top/image", lambda log: [(0, messages.text("hello"))], "has the type std_msgs/msg/String"),
        ("top/image", lambda log: [], "no messages on top/image"),
        ("joint_states", lambda log: without(log, 1000, 1400), "a gap at 1.20 s: the position of a, b, grip"),
        ("joint_states", lambda log: [(0, messages.joint_state(1, ["a", "b"], [0, 0]))], "grip has never been"),
        ("arm/commands", lambda log: without(log, 500, 2500), "arm moves without arm/commands"),
        ("arm/commands", lambda log: without(log, 1200, 9000), "arm moves without arm/commands"),
        ("arm/commands", lambda log: [(0, messages.command([1, 2, 3]))], "3 values for the joints a, b"),
        ("hand/commands", lambda log: [(0, messages.command([np.nan]))], "not finite"),
        ("hand/commands", lambda log: [], "no messages on hand/commands"),
    ],
)
def test_gaps_and_missing_topics_are_named(make_robot, episode_of, topic, change, words):
    topics = streams()
    with pytest.raises(MohError, match=words):
        episode_of(make_robot(), topics | {topic: change(topics[topic])})


def test_an_instruction_and_a_robot_can_be_given(make_robot, tmp_path):
    bag = record(tmp_path / "bag", make_robot(), streams(1100), task="")
    with pytest.raises(MohError, match="--task"):
        read(BagSource(bag))
    episode, _ = read(BagSource(bag, make_robot(training={"rate_hz": 20}), "nod"))
    assert episode.instructions == ["nod"] * 22


def test_two_namespaces_that_fit_are_ambiguous(make_robot, episode_of):
    topics = streams(1100)
    topics["left/top/image"] = topics["right/top/image"] = topics.pop("top/image")
    with pytest.raises(MohError, match="could be /left/top/image or /right/top/image"):
        episode_of(make_robot(), topics)


def test_discovery_finds_each_bag_once(make_robot, tmp_path):
    bags = [record(tmp_path / name, make_robot(), streams(100)) for name in ("day1/a", "day1/killed", "day2/b")]
    (bags[1] / "metadata.yaml").unlink()
    (tmp_path / "day2" / "loop").symlink_to(tmp_path)
    (tmp_path / "loose").mkdir()
    loose = [tmp_path / "loose" / f"{name}.mcap" for name in ("x_1", "x_2")]
    for file in loose:
        file.write_bytes((bags[0] / "a.mcap").read_bytes())
    assert [source.path for source in find_sources([tmp_path, bags[0]])] == bags + loose
    (tmp_path / "empty").mkdir()
    for name, words in (("empty", "holds no rosbag"), ("absent", "does not exist")):
        with pytest.raises(MohError, match=words):
            find_sources([tmp_path / name])


@pytest.mark.parametrize(
    "received",
    [lambda ms: 2 * ms, lambda ms: ms / 3, lambda ms: ms + max(0, ms - 2000), lambda ms: ms + 4000 * (ms > 1500)],
    ids=["slow", "fast", "slowing down", "paused"],
)
def test_a_simulator_off_real_time_is_timed_by_its_stamps(make_robot, episode_of, received):
    topics = {topic: [(round(received(ms), 3), message) for ms, message in log] for topic, log in streams().items()}
    episode, _ = episode_of(make_robot(), topics)
    assert episode.states[:, 0] == pytest.approx(np.arange(30) / 10, abs=0.03) and "stamps" in episode.notes[0]


def test_a_clock_that_was_set_keeps_the_pace_and_a_reset_is_refused(make_robot, tmp_path):
    def jumping(name, by):
        log = [(ms, joints(ms, by * (ms > 1500))) for ms in range(0, 3000, 7)]
        return BagSource(record(tmp_path / name, make_robot(), streams() | {"joint_states": log, "top/image": frames}))

    frames = [(ms, messages.image(ms + 1, np.zeros((2, 2, 3), np.uint8))) for ms in range(0, 3000, 30)]
    episode, _ = read(jumping("set", 60_000))
    assert len(episode.states) == 30 and not episode.notes
    with pytest.raises(MohError, match=r"stamps jump back at 1\.[45]"):
        read(jumping("reset", -1500))


def status(state, reason="", rollout="r"):
    fields = {"level": 0, "name": state, "message": reason, "hardware_id": rollout, "values": []}
    return messages.build("diagnostic_msgs/msg/DiagnosticStatus", **fields)


def rollout(*later):
    return {"moh/status": [(0, status("waiting")), (50, status("running")), *later]}


STOP = (2900, status("stopped"))
LATE = status("waiting", "the command stream was 41 ms late")


def requests(*speeds):
    return {"moh/request": [(99 + n, messages.header(1, f"r/{n}/0.0/5.0/{speed}")) for n, speed in enumerate(speeds)]}


def sent(ms):
    message = messages.joint_state(EPOCH + ms * MS, ["grip", "b", "a"], [0.75, 0.5, ms / 1000 + 0.03])
    message.header.frame_id = "sent"
    return message


def test_a_rollouts_labels_are_what_the_streamer_sent_and_a_demonstrations_are_not(make_robot, tmp_path):
    topics = streams() | {"moh/command": [(ms, sent(ms)) for ms in range(0, 3000, 10)]}
    demonstration, _ = read(BagSource(record(tmp_path / "demonstration", make_robot(), topics)))
    assert demonstration.actions[15] == pytest.approx([1.6, 0, 1])
    del topics["hand/commands"]
    episode, _ = read(BagSource(record(tmp_path / "rollout", make_robot(), topics | rollout(STOP))))
    assert episode.actions[15] == pytest.approx([1.63, 0, 0.75])


def test_a_small_dip_and_a_short_late_pause_spoil_no_rollout_and_a_persons_label_stands(make_robot, episode_of):
    topics = streams() | rollout((900, LATE), (1200, status("running")), STOP) | requests(1, 1, 0.9, 1, 1, 1)
    topics["moh/outcome"] = [(2800, messages.text("success")), (2901, messages.text("not judged"))]
    assert not episode_of(make_robot(), topics)[0].notes


@pytest.mark.parametrize(
    ("topics", "words"),
    [
        ({"moh/outcome": [(2990, messages.text("failure"))]}, "its rollout failed"),
        (rollout((2900, status("fault", "camera top is silent"))), r"a fault \(camera top is silent"),
        (rollout((2900, status("emergency_stop"))), "emergency_stop"),
        (rollout((900, status("waiting", "too late")), (999, status("running")), STOP), r"a fault \(too late"),
        (rollout(STOP) | {"moh/command": [(9, joints(9))]}, "a dry run"),
        (rollout((900, LATE), (2000, status("running")), STOP), r"a fault \(the command stream"),
        (rollout(STOP) | requests(*[1] * 20, 0.5), "slowed, down to a speed of 0.5"),
        (rollout(STOP) | requests(1, 1, 0.95, 0.95), "slowed, down to a speed of 0.95"),
        (rollout(), "the recording ends before the rollout"),
        (rollout((2900, status("stopped", "shutting down"))), "cut short by the end of the launch"),
        (rollout((900, status("stopped")), (999, status("running", rollout="s")), STOP), "holds 2 rollouts"),
    ],
)
def test_a_bad_rollout_is_named_and_taken_only_on_request(make_robot, tmp_path, topics, words):
    bag = record(tmp_path / "bag", make_robot(), streams() | topics, namespace="/cell")
    with pytest.raises(MohError, match=f"{words}.*--include-failed"):
        read(BagSource(bag))
    [source] = find_sources([bag], options=DataOptions(include_failed=True))
    assert len(read(source)[0].states) >= 29


def test_a_good_rollout_trains_without_what_came_before_and_after_it(make_robot, tmp_path):
    states = [(0, status("fault", "old", "q")), (500, status("running")), (900, status("waiting", "a new task"))]
    states += [(950, status("running")), (2000, status("stopped")), (2100, status("homing")), (2500, status("fault"))]
    topics = streams() | {"moh/status": states, "moh/hold": [(899, status("task", "a new task"))]}
    topics["moh/request"] = [(0, messages.header(1, "q/1/0.0/5.0/0.5")), (600, messages.header(1, "r/1/0.0/5.0/1"))]
    episode, _ = read(BagSource(bag := record(tmp_path / "bag", make_robot(), topics)))
    assert episode.actions[[0, -1], 0] == pytest.approx([0.5, 2.1]) and "whether it succeeded" in episode.notes[0]
    with pytest.raises(MohError, match="before the simulator had judged it"):
        read(BagSource(bag, make_robot(simulated=True)))


def test_a_broken_copy_is_left_out_and_a_killed_foreign_recorder_is_not(make_robot, tmp_path):
    log = sorted(((ms, topic, message) for topic, log in streams().items() for ms, message in log), key=lambda e: e[0])
    with Writer(tmp_path / "bag", version=9, storage_plugin=StoragePlugin.MCAP) as writer:
        kinds = {topic: message.__msgtype__ for _, topic, message in log}
        connections = {t: writer.add_connection(f"/{t}", k, typestore=messages.typestore()) for t, k in kinds.items()}
        for ms, topic, message in log:
            data = messages.typestore().serialize_cdr(message, kinds[topic])
            writer.write(connections[topic], EPOCH + ms * MS, bytes(data) + bytes(3000))  # So that it has two chunks.
    (file := tmp_path / "bag/bag.mcap").write_bytes(file.read_bytes()[:-100_000])
    source = BagSource(tmp_path / "bag", make_robot(), "wave")
    with pytest.raises(MohError, match="metadata counts more messages"):
        read(source)
    (tmp_path / "bag/metadata.yaml").unlink()
    episode, _ = read(source)
    assert 10 < len(episode.states) < 30 and "was killed" in episode.notes[0]


def test_what_is_unused_or_out_of_range_is_named(make_robot, tmp_path):
    def ending_at(end):
        description = make_robot().model_dump()
        description["groups"]["arm"]["joints"]["a"]["max"] = end
        return BagSource(bag, Robot.parse(description, "test"))

    topics = streams() | {"side/image": [(0, picture(0))]}
    topics["joint_states"].append((5, messages.joint_state(EPOCH, ["rail"], [0])))
    bag = record(tmp_path / "bag", make_robot(), topics)
    joint, camera, excess = read(ending_at(2.8))[0].notes
    assert joint.endswith(": rail") and camera.endswith(": /side/image") and excess.startswith("a goes a little out")
    with pytest.raises(MohError, match=r"a reaches 2\.98, out of its range of -10 to 2 "):
        read(ending_at(2))
