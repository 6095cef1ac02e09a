import base64
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from moh_ros.data import messages
from moh_ros.data.bags.reader import read_bag
from moh_ros.data.bags.writer import BagWriter
from moh_ros.data.images import decompress
from moh_ros.errors import MohError
from moh_ros.report.bags import find_bags
from moh_ros.report.reading import read_run


def record_as_ros2_does(source, path, rename):
    """An SQLite file with no metadata beside it. `rename` gives a topic's name, or None to leave it out."""
    entries = [entry._replace(topic=name) for entry in read_bag(source) if (name := rename(entry.topic))]
    topics = list(dict.fromkeys((entry.topic, entry.msgtype) for entry in entries))
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE topics(id INTEGER PRIMARY KEY, name, type)")
        database.execute("CREATE TABLE messages(id INTEGER PRIMARY KEY, topic_id, timestamp, data)")
        database.executemany("INSERT INTO topics VALUES (?, ?, ?)", [(key, *pair) for key, pair in enumerate(topics)])
        rows = [(topics.index(entry[:2]), entry.time_ns, bytes(entry.data)) for entry in entries]
        database.executemany("INSERT INTO messages VALUES (NULL, ?, ?, ?)", rows)
    return path


def test_joints_are_read_by_name_and_frames_keep_their_colour(rollout):
    run = read_run(rollout.write())
    arm, grip = run.joints
    seconds = (arm.measured.times_ns - run.start_ns) / 1e9
    assert arm.measured.positions == pytest.approx(seconds - 0.02) and arm.commanded.positions == pytest.approx(seconds)
    assert arm.error == pytest.approx(0.02) and np.isnan(grip.error) and not run.notes
    jpeg = base64.b64decode(run.thumbnails["top"].frames[0][1].partition(",")[2])
    assert decompress(np.frombuffer(jpeg, np.uint8))[4, 4] == pytest.approx([200, 0, 0], abs=4)


def test_a_silence_is_a_gap_in_the_line(rollout):
    rollout.drop("joint_states", 2, 3)
    run = read_run(rollout.write())
    times, positions = run.joints[0].measured
    assert (times[np.isnan(positions)] - run.start_ns).tolist() == [1_980_000_000]
    assert np.isfinite(run.joints[0].commanded.positions).all()


def test_a_trajectory_is_drawn_as_the_controller_follows_it(script):
    bag = script(output="joint_trajectory").move(2)
    bag.add("arm/joint_trajectory", 1, bag.trajectory(messages.header(0), ["a"], [bag.point([1.98], 1)]))
    [arm, _] = read_run(bag.write()).joints
    assert arm.commanded.positions[[0, 24, -1]] == pytest.approx([0.98, 1.48, 1.98]) and arm.error < 0.021


def test_a_dry_run_shows_what_would_have_been_sent(script):
    bag = script().move(1)
    bag.drop("arm/commands")
    bag.add("moh/command", 0.5, messages.joint_state(0, ["a", "grip"], [3, 4]))
    run = read_run(bag.write())
    assert set(run.joints[0].commanded.positions) == {3} and "dry run" in run.notes[0]
    assert np.isnan(run.joints[0].error)


def test_a_rollout_shows_what_the_streamer_says_it_sent(rollout):
    command = messages.joint_state(0, ["grip", "a"], [4, 3])
    command.header.frame_id = "sent"
    rollout.add("moh/command", 0.5, command)
    run = read_run(rollout.write())
    assert [set(joint.commanded.positions) for joint in run.joints] == [{3}, {4}]
    assert run.joints[0].error > 1 and not any("dry run" in note for note in run.notes)


def test_a_stock_recording_in_a_namespace_gives_the_same(rollout, tmp_path):
    ours = read_run(bag := rollout.write())
    theirs = read_run(record_as_ros2_does(bag, tmp_path / "left.db3", lambda topic: f"/left{topic}"))
    assert [(chunk.steps, chunk.threshold) for chunk in theirs.chunks] == [
        (chunk.steps, chunk.threshold) for chunk in ours.chunks
    ]
    assert (
        theirs.events.states == ours.events.states and theirs.thumbnails["top"].frames == ours.thumbnails["top"].frames
    )


def test_missing_topics_are_named_and_the_rest_is_shown(rollout, tmp_path, page_of):
    kept = ("/joint_states", "/moh/chunk")
    bag = record_as_ros2_does(rollout.write(), tmp_path / "few.db3", lambda topic: topic in kept and topic)
    with pytest.raises(MohError, match=r"few\.db3.*--robot"):
        read_run(bag)
    page = page_of(bag, robot=rollout.robot)
    assert "no messages on image, moh/info, moh/status, moh/disagreement" in page.text
    assert [chunk["steps"] for chunk in page.data["chunks"]] == rollout.cuts


def test_a_killed_recorder_leaves_a_bag_that_can_be_shown(rollout, tmp_path):
    writer = BagWriter(tmp_path / "killed", rollout.robot.model_dump_json(), "pour")
    for index, entry in enumerate(rollout.entries()):
        writer.write(*entry)
        if index % 200 == 0:
            writer.flush()
    writer.close()
    (writer.path / "metadata.yaml").unlink()
    [file] = writer.path.iterdir()
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    run = read_run(writer.path)
    assert 0 < len(run.chunks) < 12 and [chunk.steps for chunk in run.chunks] == rollout.cuts[: len(run.chunks)]
    assert run.notes == ["The recording ends before the rollout does."]


def test_bad_messages_are_counted_and_left_out(rollout):
    rollout.drop("image", 0.99, 1.3)
    rollout.add("image", 1.15, messages.image(0, np.empty((0, 0, 3), np.uint8)))
    rollout.add("arm/commands", 1.001, messages.command([1, 2, 3]))
    rollout.add("moh/disagreement", 1.001, messages.command([]))
    rollout.add("moh/info", 1.001, messages.text("{"))
    rollout.status(2, "dancing")
    run = read_run(rollout.write())
    for topic in ("/image", "/arm/commands", "/moh/disagreement", "/moh/info", "/moh/status"):
        assert sum(topic in note for note in run.notes) == 1
    assert len(run.chunks) == 12 and len(run.joints) == 2


def test_each_bag_under_a_folder_is_found_once(script, tmp_path):
    with pytest.raises(MohError, match="is no bag"):
        find_bags(tmp_path)
    with pytest.raises(MohError, match="does not exist"):
        find_bags(tmp_path / "one")
    bag = script().move(0.1)
    assert [bag.write("one")] == find_bags(tmp_path) == find_bags(tmp_path / "one")
    bag.write(".trash/old")
    (tmp_path / "same").symlink_to("one")
    (tmp_path / "up").symlink_to(tmp_path)
    assert [tmp_path / "one", bag.write("second day/two")] == find_bags(tmp_path)


def test_our_recording_in_a_namespace_has_its_texts_at_the_root(rollout, page_of):
    rollout.log = [(topic if topic == "moh/info" else f"left/{topic}", *rest) for topic, *rest in rollout.log]
    rollout.tune(3, ratio=1.4).add("moh/task", 4, messages.text("stir"))
    page = page_of(rollout.write())
    assert [row[-1] for row in page.tables["changes"][1:]] == ["1.4", "stir"] and "set /left/moh_policy" in page.text
