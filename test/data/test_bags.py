import shutil
import sqlite3

import numpy as np
import pytest
import yaml
from rosbags.rosbag2 import CompressionFormat, CompressionMode, Reader, StoragePlugin, Writer

from moh_ros.data import messages
from moh_ros.data.bags.reader import is_bag, read_bag, read_text
from moh_ros.data.bags.writer import BagWriter
from moh_ros.errors import MohError
from moh_ros.protocol import ROBOT_TOPIC, TASK_TOPIC


def numbers(path):
    return [entry.parse().data[0] for entry in read_bag(path, ["/n"])]


def count_into(writer, values):
    for value in values:
        writer.write("/n", 1000 + value, messages.command([value]))


def foreign_bag(path, values, plugin, mode=CompressionMode.NONE):
    writer = Writer(path, version=9, storage_plugin=plugin)
    writer.set_compression(mode, CompressionFormat.ZSTD)
    with writer:
        connection = writer.add_connection("/n", "std_msgs/msg/Float64MultiArray", typestore=messages.typestore())
        for value in values:
            data = messages.typestore().serialize_cdr(messages.command([value]), connection.msgtype)
            writer.write(connection, 1000 + value, data)
    return path


@pytest.mark.parametrize("compress", [True, False])
def test_round_trip_also_through_another_reader(tmp_path, compress):
    rgb = np.random.default_rng(0).integers(0, 255, (480, 640, 3), np.uint8)
    with BagWriter(tmp_path / "bag", "{}", "pour é", compress=compress) as writer:
        for value in range(4):
            count_into(writer, [value])
            writer.write("/image", 1000 + value, messages.image(value, rgb))
    assert numbers(tmp_path / "bag") == [0, 1, 2, 3]
    assert [read_text(tmp_path / "bag", topic) for topic in (ROBOT_TOPIC, TASK_TOPIC, "/no")] == ["{}", "pour é", None]
    with Reader(tmp_path / "bag") as reader:
        assert reader.message_count == len(list(reader.messages())) == 11


def test_a_bag_is_never_overwritten(tmp_path):
    BagWriter(tmp_path / "bag", "{}", "").close()
    with pytest.raises(MohError, match="never overwritten"):
        BagWriter(tmp_path / "bag", "{}", "")
    assert numbers(tmp_path / "bag") == []


def test_an_unclosed_bag_is_valid_and_any_truncation_keeps_the_whole_chunks(tmp_path):
    with BagWriter(tmp_path / "bag", "{}", "") as writer:
        for value in range(3):
            count_into(writer, [value])
            writer.flush()
        killed = shutil.copytree(tmp_path / "bag", tmp_path / "killed")
    with Reader(killed) as reader:
        assert len(list(reader.messages())) == 6
    (killed / "metadata.yaml").unlink()
    data, counts = (killed / "bag.mcap").read_bytes(), []
    for size in [*range(0, len(data), 7), len(data)]:
        (killed / "bag.mcap").write_bytes(data[:size])
        found = numbers(killed)
        assert found == list(range(len(found)))
        counts.append(len(found))
    assert counts == sorted(counts) and set(counts) == {0, 1, 2, 3}


@pytest.mark.parametrize("plugin", list(StoragePlugin))
@pytest.mark.parametrize("mode", [CompressionMode.NONE, CompressionMode.FILE, CompressionMode.MESSAGE])
def test_split_and_compressed_bags(tmp_path, plugin, mode):
    bag = foreign_bag(tmp_path / "a_0", [0, 1], plugin, mode)
    metadata = yaml.safe_load((bag / "metadata.yaml").read_text())
    for part, values in ((2, [2]), (10, [3, 4])):
        [file] = foreign_bag(tmp_path / f"a_{part}", values, plugin, mode).glob("a_*")
        file.rename(bag / file.name)
        metadata["rosbag2_bagfile_information"]["relative_file_paths"].append(file.name)
    (bag / "metadata.yaml").write_text(yaml.safe_dump(metadata))
    bag = bag.rename(tmp_path / "50% of #1?")
    assert numbers(bag) == [0, 1, 2, 3, 4]
    metadata["rosbag2_bagfile_information"]["relative_file_paths"].pop()  # As if it was written before the last part.
    (bag / "metadata.yaml").write_text(yaml.safe_dump(metadata))
    assert numbers(bag) == [0, 1, 2, 3, 4]
    (bag / "metadata.yaml").write_text("")
    (bag / f"a_11{file.suffixes[0]}").touch()
    assert numbers(bag) == [0, 1, 2, 3, 4]
    (bag / "metadata.yaml").unlink()
    assert numbers(bag) == [0, 1, 2, 3, 4] and is_bag(bag)


def test_parts_are_known_by_the_newer_names_and_an_unfinished_compression_is_passed_over(tmp_path):
    (bag := tmp_path / "killed").mkdir()
    for part in (0, 2, 10):
        [file] = foreign_bag(tmp_path / str(part), [part * 10**9], StoragePlugin.MCAP).glob("*.mcap")
        file = file.rename(bag / f"{part}_rosbag2_2026_01_02-10_00_{part:02}.mcap")
    file.with_suffix(".mcap.zstd").write_bytes(b"\x28\xb5")
    assert is_bag(bag) and numbers(bag) == [0, 2e9, 1e10]
    file.rename(bag / "0_rosbag2_2026_01_03-10_00_00.mcap")
    assert not is_bag(bag)


def test_messages_that_were_stored_out_of_order_come_in_order(tmp_path):
    with BagWriter(tmp_path / "bag", "{}", "") as writer:
        count_into(writer, [1, 0, 3, 2])
        writer.flush()
        assert numbers(tmp_path / "bag") == [0, 1, 2, 3]


def test_latched_topics_are_recorded_as_such(tmp_path):
    with BagWriter(tmp_path / "bag", "{}", "") as writer:
        for topic in ("/cell/moh/status", "/joint_states"):
            writer.write(topic, 1, messages.text(""))
    for path in (tmp_path / "bag", tmp_path / "bag/bag.mcap"):
        with Reader(path) as reader:
            offers = {c.topic: [qos.durability.name for qos in c.ext.offered_qos_profiles] for c in reader.connections}
        assert offers.pop("/joint_states") == [] and list(offers.values()) == [["TRANSIENT_LOCAL"]] * 4


def test_messages_still_in_the_write_ahead_log_are_read(tmp_path):
    bag = foreign_bag(tmp_path / "bag", [0], StoragePlugin.SQLITE3)
    database = sqlite3.connect(bag / "bag.db3")
    database.execute("PRAGMA journal_mode=WAL")
    with database:
        database.execute("INSERT INTO messages(topic_id, timestamp, data) SELECT topic_id, 2000, data FROM messages")
    killed = shutil.copytree(bag, tmp_path / "killed")
    database.close()
    assert numbers(killed) == [0, 0]


def test_what_is_no_bag_is_named(tmp_path):
    with pytest.raises(MohError, match="is no bag"):
        numbers(tmp_path)
    for name in ("junk.mcap", "junk.db3", "junk.mcap.zstd"):
        (tmp_path / name).write_text("some other kind of file" * 10)
        with pytest.raises(MohError, match=f"{name} is damaged"):
            numbers(tmp_path / name)
    bag = foreign_bag(tmp_path / "bag", [0], StoragePlugin.MCAP)
    (bag / "bag.mcap").unlink()
    with pytest.raises(MohError, match=r"lacks bag\.mcap"):
        numbers(bag)
