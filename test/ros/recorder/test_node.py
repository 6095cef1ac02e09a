from pathlib import Path

import pytest
from std_msgs.msg import Float64MultiArray

from moh_ros.data.bag_source import BagSource
from moh_ros.data.bags.reader import Entry, read_bag, read_text
from moh_ros.errors import MohError
from moh_ros.ros import topics
from moh_ros.ros.recorder.node import RecorderNode
from moh_ros.ros.recorder.recording import Recording, make_folder


def start(ros):
    return ros.until(lambda: (answer := ros.call(topics.RECORD_START)).success and answer.message)


def test_demonstrations_are_started_stopped_and_discarded(ros, make_sensors, tmp_path):
    folder = tmp_path / "demonstrations"
    ros.add(RecorderNode, parameters={"record": str(folder), "role": "teleop", "task": "pour_milk"})
    refusal = ros.call(topics.RECORD_START)
    assert not refusal.success and "/camera/wrist/image_raw" in refusal.message
    assert not ros.call(topics.RECORD_STOP).success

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
    assert "stop or discard it first" in ros.call(topics.RECORD_START).message
    assert ros.call(topics.RECORD_DISCARD).success and not any(folder.iterdir())

    assert ros.set("/moh_recorder", "task", "../put <it> away").successful
    start(ros)
    sent.clear()
    ros.until(lambda: len(sent) > 40)
    assert ros.call(topics.RECORD_STOP).success
    assert not ros.call(topics.RECORD_DISCARD).success
    [bag] = folder.iterdir()
    source = BagSource(bag)
    episode = source.read(source.layout(), lambda _: None)
    assert set(episode.instructions) == {"../put <it> away"}
    assert episode.actions[-1] == pytest.approx(sent[-1], abs=0.1) and episode.actions[-1, 0] > episode.actions[0, 0]


def test_the_bag_of_a_killed_recorder_opens(ros, make_sensors, tmp_path):
    make_sensors()
    recorder = ros.spawn("moh_recorder", {"record": str(tmp_path / "bags"), "role": "teleop", "task": "true"})
    bag = Path(start(ros).removeprefix("recording "))
    ros.until(lambda: (bag / "metadata.yaml").exists())
    recorder.kill()
    recorder.wait()
    assert read_text(bag, "moh/task") == "true"
    assert {entry.parse().width for entry in read_bag(bag, ["camera/scene/image_raw"])} == {64}


def test_bags_of_one_second_never_overwrite_each_other(tmp_path, monkeypatch):
    monkeypatch.setattr("time.strftime", lambda _: "noon")
    recording = Recording(tmp_path)
    for number in range(3):
        recording.open("{}", "pour", {})
        recording.add(Entry("/x", "std_msgs/msg/Empty", number, bytes([number])))
        recording.close()
    bags = sorted(tmp_path.iterdir())
    assert [bytes(entry.data) for bag in bags for entry in read_bag(bag, ["/x"])] == [b"\0", b"\1", b"\2"]


def test_a_full_disk_is_reported(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    recording = Recording(tmp_path)
    recording.open("{}", "pour", {})
    monkeypatch.setattr(recording.bag, "write_raw", fail)
    recording.add(Entry("/x", "std_msgs/msg/Empty", 0, b""))
    recording.close()
    assert "No space left" in recording.fault


def test_a_file_is_no_folder_to_record_in(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(MohError, match="cannot record in"):
        make_folder(str(tmp_path / "file"))
