import shutil
from collections import Counter
from itertools import accumulate
from pathlib import Path

import pytest

from moh_ros.data import messages
from moh_ros.data.bags.writer import BagWriter
from moh_ros.data.labels import add_label
from moh_ros.errors import MohError
from moh_ros.outcomes import Ending
from moh_ros.trials.plan import read_plan
from moh_ros.trials.progress import Attempt, TrialProgress

PLAN = """task: pour_milk
timeout: 20
consensus: {min_steps: 4}
conditions:
  1.10:
    consensus: {ratio: 1.1}
  no:
    model: runs/a
    trials: 3
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "plan.yaml").write_bytes(text.encode(encoding))
        return read_plan(tmp_path / "plan.yaml")

    (tmp_path / "runs/a").mkdir(parents=True)
    return read


def test_a_condition_sets_what_it_was_given_and_unsets_the_rest(read, tmp_path):
    plan = read(PLAN)
    assert {name: condition.trials for name, condition in plan.items()} == {"1.10": 10, "no": 3}
    first, second = (condition.goal().settings for condition in plan.values())
    assert first.keys() == second.keys() >= {"model", "consensus.ratio", "consensus.fixed_steps"}
    given = [{name: value for name, value in settings.items() if value is not None} for settings in (first, second)]
    assert given == [
        {"consensus.ratio": 1.1, "consensus.min_steps": 4},
        {"consensus.min_steps": 4, "model": str(tmp_path / "runs/a")},
    ]


@pytest.mark.parametrize(
    "changes",
    [
        {"\n": "\r\n", "task": "\ufefftask"},
        {"consensus: {ratio: 1.1}": "consensus.ratio: '1.1'", "20": "2e1"},
        {"  1.10:": "  - name: 1.10", "  no:": "  - name: no"},
    ],
)
def test_other_ways_to_write_it_mean_the_same(read, changes):
    text = PLAN
    for old, new in changes.items():
        text = text.replace(old, new)
    assert read(text) == read(PLAN) == read(PLAN, "utf-16")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("task: pour_milk", "", "condition 1.10 has no task"),
        ("timeout", "timout", "unknown key 'timout'"),
        ("20", "20 s", "timeout: Input should be a valid number"),
        ("20", "0", "timeout: Input should be greater than 0"),
        ("ratio: 1.1", "ration: 1.1", "condition 1.10: consensus: unknown key 'ration'"),
        ("consensus: {ratio: 1.1}", "consensus.ratio: 1,1", "consensus.ratio: Input should be a valid number"),
        ("consensus: {ratio: 1.1}", "model:runs/a", "a space after the colon"),
        ("model: runs/a", "model:", "model: String should have at least 1"),
        ("trials: 3", "trials: 2.5", "trials: Input should be a valid integer"),
        ("  no:", "  1.10:", "duplicate key"),
        ("conditions:", "conditions: [a, b]\nrest:", "unknown key 'rest'"),
        (PLAN, "task: a\nconditions:", "each one's name"),
        (PLAN, "", "conditions: Field required"),
    ],
)
def test_a_mistake_is_named(read, old, new, message):
    with pytest.raises(MohError, match=message):
        read(PLAN.replace(old, new))


def test_the_order_is_random_and_no_condition_gets_far_ahead(read, tmp_path):
    plan, orders = read(PLAN.replace("trials: 3", "trials: 10")), set()
    for _ in range(20):
        progress, signs = TrialProgress(plan, tmp_path / "runs", simulated=False), []
        while progress.remaining:
            trial = progress.draw()
            progress.attempts[trial.number] = Attempt(trial, None, None)
            signs.append(1 if trial.condition == "no" else -1)
        assert max(map(abs, accumulate(signs))) <= 2 and (len(signs), sum(signs)) == (20, 0)
        orders.add(tuple(signs))
    assert len(orders) > 15


def test_the_bags_tell_what_is_left_of_a_plan_that_has_changed(read, tmp_path):
    folder, info = tmp_path / "bags", {"model": "demo", "consensus": {"ratio": 1.1}}
    shutil.copytree(Path(__file__).parents[1] / "released/bags", folder)
    progress, order = TrialProgress(read(PLAN), folder, simulated=False), []
    while progress.remaining:
        trial = progress.draw()
        with BagWriter(bag := folder / str(trial.number), "{}", "pour the milk", info) as writer:
            writer.write("moh/result", 1, messages.text(Ending(outcome="timeout", trial=trial).model_dump_json()))
        if trial.number != 7:
            add_label(bag, "success")
        order.append(progress.add(bag).trial.condition)
    assert Counter(order) == {"1.10": 10, "no": 3}

    longer = TrialProgress(read(PLAN.replace("trials: 3", "trials: 5") + "  new:\n"), folder, simulated=False)
    assert longer.remaining == {"no": 2, "new": 10} and [each.trial.number for each in longer.unlabelled] == [7]
    assert {longer.draw().condition for _ in range(200)} == {"no", "new"}
    longer.check_unchanged("1.10", info)
    with pytest.raises(MohError, match=r"consensus\.ratio was 1\.1, and is now 1\.4"):
        longer.check_unchanged("1.10", info | {"consensus": {"ratio": 1.4}})
