import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moh_ros import MohError, consensus_steps
from moh_ros.model.config import DEFAULT_HORIZONS
from moh_ros.policy.consensus import Consensus


def test_the_chunk_ends_at_the_first_step_that_is_not_under_the_threshold():
    disagreement = np.ones(30)
    assert consensus_steps(disagreement, DEFAULT_HORIZONS) == 15
    assert consensus_steps(disagreement, DEFAULT_HORIZONS, ratio=1) == 5
    for wild in (1.2, np.nan):
        disagreement[8] = wild
        assert consensus_steps(disagreement, DEFAULT_HORIZONS, ratio=np.float32(1.1), min_steps=np.int64(5)) == 8


@settings(derandomize=True, deadline=None)
@given(st.sets(st.integers(1, 40), min_size=1, max_size=8), st.floats(0.1, 3), st.integers(1, 9), st.integers(2, 9))
def test_each_step_past_the_first_ones_has_the_agreement_of_enough_horizons(horizons, ratio, first, needed):
    horizons = sorted(horizons)
    values = np.random.default_rng(sum(horizons)).random(horizons[-1])
    steps = consensus_steps(values, horizons, ratio, first, needed)
    agreed = [
        sum(h > k for h in horizons) >= needed and v < ratio * values[:first].mean() for k, v in enumerate(values)
    ]
    assert min(first, horizons[-1]) <= steps <= consensus_steps(values, horizons, 2 * ratio, first, needed)
    assert all(agreed[first:steps])
    assert steps == horizons[-1] or not agreed[steps]


def test_one_horizon_runs_a_fixed_number_of_steps():
    assert Consensus().cut(np.zeros(10), (10,))[0] == 5
    assert Consensus(fixed_steps=8).cut(np.zeros(10), (10,))[0] == 8
    assert not Consensus().ratio_has_effect((10,))
    assert Consensus().ratio_has_effect(DEFAULT_HORIZONS)


@pytest.mark.parametrize(
    ("name", "value"),
    [*(("min_steps", v) for v in (0, -5, 2.7, True)), *(("ratio", v) for v in (0, np.nan, "1")), ("min_horizons", 1)],
)
def test_wrong_settings_are_refused_by_name(name, value):
    with pytest.raises(MohError, match=name):
        consensus_steps(np.ones(30), DEFAULT_HORIZONS, **{name: value})


@pytest.mark.parametrize("name", ["min_steps", "fixed_steps", "min_horizons"])
def test_settings_that_the_model_cannot_meet_are_refused(name):
    with pytest.raises(MohError, match=name):
        Consensus(**{name: 31}).check(DEFAULT_HORIZONS)


def test_the_gripper_rule_runs_few_steps_with_an_open_hand_and_more_at_a_higher_ratio():
    def steps(open_steps, ratio=1.1):
        consensus = Consensus(rule="gripper", ratio=ratio)
        return consensus.cut(consensus.score(np.zeros(24), np.arange(24) < open_steps), (24,))[0]

    assert (steps(24), steps(4), steps(0)) == (7, 12, 18)
    assert (steps(24, 0.1), steps(24, 1.4), steps(0, 100)) == (5, 9, 24)


def test_a_setting_that_is_not_given_is_the_models_own():
    own = Consensus(rule="gripper", ratio=1.3)
    assert Consensus(min_steps=6).over(own, (24,), True) == Consensus(rule="gripper", ratio=1.3, min_steps=6)
    assert Consensus(rule="paper", ratio=1.1).over(own, (24,), False) == Consensus()
    with pytest.raises(MohError, match="which way its gripper opens"):
        Consensus().over(own, (24,), False)
