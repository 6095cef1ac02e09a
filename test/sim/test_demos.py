import numpy as np
import pytest

from moh_ros.data.bag_source import BagSource
from moh_ros.errors import MohError
from moh_ros.sim.demos import write_demos


def read(path):
    source, frames = BagSource(path), []
    return source.read(source.layout(), frames.append), frames


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demos")
    assert write_demos(folder, 2, seed=4, tasks=["bread_in_bowl"], workers=2)[0] == 2
    return folder


def test_a_bag_reads_as_an_episode_with_clean_commands_and_a_disturbed_arm(folder):
    episode, frames = read(folder / "bread_in_bowl_4_00001")
    assert set(episode.instructions) == {"put the bread in the bowl"}
    assert 70 < len(episode.actions) <= len(frames)
    assert frames[0]["wrist"].shape == (96, 96, 3)
    # The experts never turn joint 3, so whatever it does is the disturbance.
    assert not episode.actions[:, 2].any()
    assert np.abs(episode.states[:, 2]).max() > 1e-3


def test_a_seed_gives_the_same_episode_in_any_process(folder, tmp_path):
    write_demos(tmp_path, 1, seed=4, tasks=["put the bread in the bowl"], workers=1)
    (ours, our_frames), (theirs, their_frames) = (read(root / "bread_in_bowl_4_00000") for root in (tmp_path, folder))
    np.testing.assert_array_equal(ours.states, theirs.states)
    np.testing.assert_array_equal(our_frames[-1]["scene"], their_frames[-1]["scene"])


def test_a_clash_is_refused_before_anything_is_written(folder):
    with pytest.raises(MohError, match="never overwritten"):
        write_demos(folder, 3, seed=4)
    assert len(list(folder.iterdir())) == 2


def test_failed_attempts_are_left_out(tmp_path, monkeypatch, world):
    verdicts = iter([False, True])
    monkeypatch.setattr(world, "succeeded", lambda: next(verdicts))
    assert write_demos(tmp_path, 1, tasks=["bread_in_bowl"]) == (1, 2)
    assert len(list(tmp_path.iterdir())) == 1
