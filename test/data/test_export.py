"""`moh dataset`: its files, and what training reads back from them."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from moh_ros.cli.main import build_app
from moh_ros.control.robot import load_robot
from moh_ros.data import export
from moh_ros.data.discovery import find_sources
from moh_ros.data.episodes import DataOptions
from moh_ros.data.export import export_dataset
from moh_ros.data.labels import add_label
from moh_ros.errors import MohError


def read(source):
    frames = []
    try:
        episode = source.read(source.layout(), frames.append)
    except MohError as error:
        return str(error)
    return episode, frames[episode.first_frame :][: len(episode.states)]


@pytest.fixture
def bags(tmp_path, write_bag):
    """On an SO-101, whose units a dataset's values alone do not tell, and with its velocities in the state."""
    robot = load_robot("so101")
    robot = robot.model_copy(update={"training": robot.training.model_copy(update={"state_velocities": True})})
    write_bag(tmp_path / "bags/0_shown", robot, "wave")
    write_bag(tmp_path / "bags/1_good", robot, '=1+1, "grüßen"', ending="stopped")
    write_bag(tmp_path / "bags/2_bad", robot, "wave", ending="stopped")
    write_bag(tmp_path / "bags/3_fault", robot, "wave", ending="fault")
    add_label(tmp_path / "bags/1_good", "success")
    add_label(tmp_path / "bags/2_bad", "failure")
    return tmp_path / "bags"


@pytest.mark.parametrize("include_failed", [False, True])
def test_training_reads_from_the_dataset_what_it_reads_from_the_bags(bags, tmp_path, include_failed):
    export_dataset([bags], tmp_path / "out")
    options = DataOptions(include_failed=include_failed)
    pairs = zip(*(find_sources([folder], options=options) for folder in (bags, tmp_path / "out")), strict=True)
    for number, (bag, exported) in enumerate(pairs):
        assert bag.layout() == exported.layout()
        if number > 1 and not include_failed:
            assert read(bag) == read(exported) and "--include-failed" in read(bag)
            continue
        (ours, frames), (theirs, decoded) = read(bag), read(exported)
        assert ours.first_frame > 0 and (ours.instructions, ours.notes) == (theirs.instructions, theirs.notes)
        np.testing.assert_array_equal(ours.states.astype("f4"), theirs.states)
        np.testing.assert_array_equal(ours.actions.astype("f4"), theirs.actions)
        for before, after in zip(frames, decoded, strict=True):  # Neighbours differ by 6 grey levels.
            assert all(abs(before[name] - after[name].astype(float)).mean() < 2 for name in before)


def test_the_files_say_how_each_episode_went_and_who_drove(bags, tmp_path):
    out = tmp_path / "out"
    printed = CliRunner().invoke(build_app(), ["dataset", str(bags), "--out", str(out)], catch_exceptions=False).stdout
    assert "Wrote 4 episodes" in printed and "--dataset.exclude_episodes='[2, 3]'" in printed
    listed = pq.read_table(out / "meta/episodes").to_pydict()
    assert listed["moh/bag"] == ["0_shown", "1_good", "2_bad", "3_fault"]
    assert listed["moh/label"] == ["", "success", "failure", ""]
    assert (listed["moh/outcome"][::3], listed["moh/reason"][3]) == (["", "fault"], "why")
    rows, ends = pq.read_table(out / "data").to_pydict(), np.array(listed["dataset_to_index"])
    assert rows["intervention"] == [index < ends[0] for index in rows["index"]]
    assert np.flatnonzero(rows["next.done"]).tolist() == (ends - 1).tolist()
    assert np.flatnonzero(rows["next.success"]).tolist() == [ends[1] - 1]
    statistics = json.loads((out / "meta/stats.json").read_text())
    np.testing.assert_allclose(statistics["action"]["std"], np.std(rows["action"], 0))
    np.testing.assert_allclose(np.ravel(statistics["observation.images.front"]["mean"])[1:], [0.2, 0.8], atol=0.01)
    assert len(export_dataset([bags], tmp_path / "good", include_failed=False)) == 2


def test_a_dataset_of_failures_alone_is_not_trained_on(bags, tmp_path):
    export_dataset([bags / "2_bad"], tmp_path / "out")
    assert "labelled as a failure" in read(*find_sources([tmp_path / "out"]))


def test_bags_that_do_not_fit_are_named_and_leave_nothing(tmp_path, write_bag, caplog):
    robot = load_robot("so101")
    for name, size in (("a", (21, 31)), ("b", (20, 30)), ("d", (21, 31))):
        write_bag(tmp_path / "bags" / name, robot, "wave", size=size)
    write_bag(tmp_path / "bags/c", load_robot("sim"), "wave")
    assert [each.details["moh/bag"] for each in export_dataset([tmp_path / "bags"], tmp_path / "out")] == ["a", "d"]
    assert "its frames are 30x20" in caplog.text and "Left out 2 of 4" in caplog.text
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["data", "meta", "videos"]
    assert len(list((tmp_path / "out").rglob("*.mp4"))) == 4


def test_nothing_is_overwritten_and_a_broken_run_leaves_no_dataset(bags, tmp_path, monkeypatch):
    out, write = tmp_path / "out", export.write_dataset

    def interrupted(*arguments):
        write(*arguments)
        with pytest.raises(MohError, match="holds no"):  # As a kill would leave it.
            find_sources([out])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(export, "write_dataset", interrupted)
        export_dataset([bags / "0_shown"], out)
    assert not list(out.iterdir())
    export_dataset([bags / "0_shown"], out)
    for taken in (out, bags, out / "meta/info.json"):
        with pytest.raises(MohError, match="never overwritten"):
            export_dataset([bags], taken)
    with pytest.raises(MohError, match="of a LeRobot dataset already"):
        export_dataset([out], tmp_path / "again")
