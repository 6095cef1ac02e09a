import shutil
from pathlib import Path

import pytest

from moh_ros.data import messages
from moh_ros.data.bag_source import BagSource
from moh_ros.data.bags.writer import BagWriter
from moh_ros.data.labels import add_label, labels_file, read_label
from moh_ros.data.rollouts import read_result
from moh_ros.errors import MohError
from moh_ros.outcomes import Ending, Trial

RELEASED = Path(__file__).parents[1] / "released" / "bags"


@pytest.fixture(params=["rollout", "demonstration"])
def bag(request, tmp_path):
    return shutil.copytree(RELEASED / request.param, tmp_path / request.param)


def learn(bag):
    source = BagSource(bag)
    return source.read(source.layout(), lambda _: None)


def test_training_and_results_take_the_latest_label_of_a_released_bag(bag):
    steps, files = len(learn(bag).states), {file: file.read_bytes() for file in bag.iterdir()}
    add_label(bag, "failure")
    assert (read_result(bag).label, read_result(bag).succeeded) == ("failure", False)
    with pytest.raises(MohError, match="labelled as a failure"):
        learn(bag)
    add_label(next(bag.glob("*.mcap")), "success")
    assert read_result(bag).succeeded and len(learn(bag).states) == steps
    assert {file: file.read_bytes() for file in files} == files
    assert len(labels_file(bag).read_text().splitlines()) == 2


def test_a_released_bag_tells_its_result():
    rollout, demonstration = read_result(RELEASED / "rollout"), read_result(RELEASED / "demonstration")
    assert (rollout.outcome, rollout.succeeded, rollout.trial) == ("success", True, None)
    assert rollout.seconds > 0 and rollout.task and "consensus" in rollout.info
    assert (demonstration.outcome, demonstration.succeeded) == (None, None)


def test_a_bag_keeps_its_ending_and_trial_in_any_namespace(tmp_path):
    ending = Ending(outcome="timeout", reason="time is up", seconds=2.5, trial=Trial(condition="é, 1", number=3))
    with BagWriter(tmp_path / "bag", "{}", "wave") as writer:
        writer.write("/left/moh/result", 1, messages.text(ending.model_dump_json()))
    result = read_result(tmp_path / "bag")
    assert (result.outcome, result.reason, result.seconds, result.trial) == ("timeout", "time is up", 2.5, ending.trial)
    assert (result.task, result.succeeded) == ("wave", None)


def test_files_that_are_bags_by_themselves_have_labels_of_their_own(tmp_path):
    first, second = (shutil.copy(RELEASED / "rollout/rollout.mcap", tmp_path / name) for name in ("a.mcap", "b.mcap"))
    before = BagSource(first).fingerprint()
    add_label(first, "failure")
    assert (read_label(first), read_label(second)) == ("failure", "") and BagSource(first).fingerprint() != before
    with pytest.raises(MohError, match="is not one bag"):
        add_label(tmp_path, "success")


def test_a_torn_label_is_named_and_can_be_set_again(bag):
    labels_file(bag).write_text('{"label": "succ')
    with pytest.raises(MohError, match="is no label"):
        read_label(bag)
    with pytest.raises(MohError, match="valid: success, failure"):
        add_label(bag, "good")
    add_label(bag, "success")
    assert read_label(bag) == "success"
