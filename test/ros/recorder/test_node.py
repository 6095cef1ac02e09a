import json
import os
import resource
import shutil
from pathlib import Path

import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from std_msgs.msg import Float64MultiArray, String

from moh_ros import protocol
from moh_ros.control.messages import State, Status
from moh_ros.data.bag_source import BagSource
from moh_ros.data.bags.reader import Entry, read_bag, read_text
from moh_ros.errors import MohError
from moh_ros.geometry.description import load_description
from moh_ros.geometry.urdf import find_file
from moh_ros.ros.arguments import LOST_RECORDING, REFUSED
from moh_ros.ros.graph import recorder_is_ready
from moh_ros.ros.node import LATCHED
from moh_ros.ros.recorder.node import RecorderNode
from moh_ros.ros.recorder.recording import Recording, clear_empty_bags, make_folder


def start(ros):
    return ros.until(lambda: (answer := ros.call(protocol.RECORD_START)).success and answer.message)


def test_demonstrations_are_started_stopped_and_discarded(ros, make_sensors, tmp_path):
    folder = tmp_path / "demonstrations"
    ros.add(RecorderNode, parameters={"record": str(folder), "role": "teleop", "task": "pour_milk"})
    refusal = ros.call(protocol.RECORD_START)
    assert not refusal.success and "/camera/wrist/image_raw" in refusal.message
    assert not ros.call(protocol.RECORD_STOP).success

    sensors = make_sensors()
    arm, gripper = (
        ros.probe.create_publisher(Float64MultiArray, f"{name}_controller/commands", 10) for name in ("arm", "gripper")
    )
    sent = []

    def teleoperate():
        sensors.pose["joint1"] += 0.002
        sent.append(list(sensors.pose.values()))
        arm.publish(Float64MultiArray(data=sent[-1][:7]))
        gripper.publish(Float64MultiArray(data=sent[-1][7:]))

    ros.probe.create_timer(0.02, teleoperate)
    start(ros)
    assert "stop or discard it first" in ros.call(protocol.RECORD_START).message
    assert ros.call(protocol.RECORD_DISCARD).success and not any(folder.iterdir())

    assert ros.set("/moh_recorder", "task", "../put <it> away").successful
    start(ros)
    sent.clear()
    ros.until(lambda: len(sent) > 40)
    assert ros.call(protocol.RECORD_STOP).success
    assert not ros.call(protocol.RECORD_DISCARD).success
    [bag] = folder.iterdir()
    source = BagSource(bag)
    episode = source.read(source.layout(), lambda _: None)
    assert set(episode.instructions) == {"../put <it> away"}
    assert episode.actions[-1] == pytest.approx(sent[-1], abs=0.1) and episode.actions[-1, 0] > episode.actions[0, 0]


@pytest.mark.parametrize("from_topic", [True, False])
def test_a_bag_carries_the_urdf_wherever_that_came_from(ros, make_sensors, tmp_path, from_topic):
    sim = make_sensors().robot
    urdf = shutil.copy(find_file(sim.description[0].urdf), tmp_path / "arm.urdf")
    description = {"topic": "robot_description"} if from_topic else str(urdf)
    (robot := tmp_path / "arm.yaml").write_text(json.dumps(sim.model_dump(mode="json") | {"description": description}))
    publisher = ros.probe.create_publisher(String, "robot_description", LATCHED)
    publisher.publish(String(data=urdf.read_text()))
    ros.add(RecorderNode, parameters={"record": str(tmp_path), "role": "teleop", "task": "wave", "robot": str(robot)})
    ros.until(lambda: publisher.get_subscription_count() == from_topic)
    ros.spin(0.3)
    bag = Path(start(ros).removeprefix("recording "))
    assert ros.call(protocol.RECORD_STOP).success
    urdf.unlink()
    assert load_description(*BagSource(bag).find_robot()).links == load_description(sim).links


def test_the_bag_of_a_killed_recorder_opens(ros, make_sensors, tmp_path):
    make_sensors()
    recorder = ros.spawn("moh_recorder", {"record": str(tmp_path / "bags"), "role": "teleop", "task": "true"})
    bag = Path(start(ros).removeprefix("recording "))
    ros.until(lambda: (bag / "metadata.yaml").exists() and "scene" in (bag / "metadata.yaml").read_text())
    recorder.kill()
    recorder.wait()
    assert read_text(bag, "moh/task") == "true"
    assert {entry.parse().width for entry in read_bag(bag, ["camera/scene/image_raw"])} == {64}
    with pytest.raises(MohError, match="cut short: its recorder was killed"):
        BagSource(bag).read(BagSource(bag).layout(), lambda _: None)


def test_bags_of_one_second_never_overwrite_each_other(tmp_path, monkeypatch):
    monkeypatch.setattr("time.strftime", lambda _: "noon")
    recording = Recording(tmp_path)
    for number in range(3):
        recording.open("{}", "pour", {})
        recording.add(Entry("/x", "std_msgs/msg/Empty", number, bytes([number])))
        recording.close()
    bags = sorted(tmp_path.iterdir())
    assert [bytes(entry.data) for bag in bags for entry in read_bag(bag, ["/x"])] == [b"\0", b"\1", b"\2"]


def limit_files(process, size):
    """A write past `size` bytes then fails, as on a full disk."""
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def test_a_full_disk_is_said_at_once_refuses_and_fails_the_status(ros, make_sensors, tmp_path):
    make_sensors()
    recorder = ros.spawn("moh_recorder", {"record": str(tmp_path / "bags"), "role": "teleop", "task": "wave"})
    bag = Path(start(ros).removeprefix("recording "))
    ros.until((bag / "metadata.yaml").exists)
    limit_files(recorder, 100_000)
    ros.until(lambda: f"cannot write to {bag}" in recorder.output())
    stop, again = ros.call(protocol.RECORD_STOP), ros.call(protocol.RECORD_START)
    assert not stop.success and str(bag) in stop.message and read_text(bag, "moh/task") == "wave"
    assert not again.success and "cannot record in" in again.message and list(bag.parent.iterdir()) == [bag]
    limit_files(recorder, resource.RLIM_INFINITY)
    start(ros)
    assert ros.call(protocol.RECORD_STOP).success
    recorder.terminate()
    assert recorder.wait(30) == LOST_RECORDING


@pytest.mark.parametrize("delete", [shutil.rmtree, lambda folder: next(folder.glob("*/*.mcap")).unlink()])
def test_a_deleted_bag_fails_its_stop_and_the_next_one_is_whole(tmp_path, delete):
    recording, entry = Recording(tmp_path / "bags"), Entry("/x", "std_msgs/msg/Empty", 0, b"1")
    recording.open("{}", "pour", {})
    delete(recording.folder)
    recording.add(entry)
    with pytest.raises(MohError, match=r"the recording failed.*Nothing of it is left"):
        recording.close()
    recording.open("{}", "pour", {})
    recording.add(entry)
    assert list(read_bag(recording.close(), ["/x"])) == [entry] and recording.has_failed and not recording.fault


def test_rollouts_wait_for_the_sensors_and_the_launch_ends_when_no_more_can_be_recorded(ros, make_sensors, tmp_path):
    (link := tmp_path / "link").symlink_to(disk := tmp_path / "disk")
    disk.mkdir()
    recorder = ros.add(RecorderNode, parameters={"record": str(link)})
    for topic, text in (("moh/task", "wave"), ("moh/info", "{}")):
        ros.probe.create_publisher(String, topic, LATCHED).publish(String(data=text))
    status = ros.probe.create_publisher(DiagnosticStatus, protocol.STATUS, LATCHED)
    status.publish(protocol.encode_status(Status(State.STOPPED)))
    ros.spin(1)
    assert not recorder_is_ready(ros.probe)
    make_sensors()
    ros.until(lambda: recorder_is_ready(ros.probe))
    status.publish(protocol.encode_status(Status(State.RUNNING, "first")))
    ros.says("moh_recorder", "recording")
    disk.rename(tmp_path / "unplugged")
    ros.says("moh_recorder", "cannot write")
    assert not recorder.finished.done()
    status.publish(protocol.encode_status(Status(State.STOPPED, "first")))
    ros.until(recorder.finished.done)
    assert recorder.finished.result() == REFUSED
    [bag] = (tmp_path / "unplugged").iterdir()
    began = next(read_bag(bag, [protocol.STATUS])).time_ns
    assert next(read_bag(bag, ["joint_states"])).time_ns < began


def test_a_file_or_a_dangling_link_is_no_folder_to_record_in(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(MohError, match="cannot record in"):
        make_folder(str(tmp_path / "file"))
    (tmp_path / "link").symlink_to(tmp_path / "gone")
    with pytest.raises(MohError, match=r"link is a link to .*gone, which is not there"):
        Recording(tmp_path / "link" / "bags").open("{}", "pour", {})


def test_only_the_empty_bags_of_killed_recorders_are_cleared(tmp_path):
    sizes = {"20270101-120000-empty": 0, "20270101-120001-has_data": 500, "20270101-120002-live": 0, "mine": 0}
    for name, size in sizes.items():
        (tmp_path / name).mkdir()
        (file := tmp_path / name / f"{name}.mcap").write_bytes(bytes(size))
        os.utime(file, None if "live" in name else (0, 0))
    clear_empty_bags(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == list(sizes)[1:]
