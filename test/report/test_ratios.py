import numpy as np
import pytest

from moh_ros.policy.consensus import consensus_steps
from moh_ros.report.chunks import measure_timing, sweep_ratios
from moh_ros.report.reading import read_run


def estimates(bag):
    run = read_run(bag.write(str(len(bag.log))))
    return {estimate.ratio: estimate for estimate in sweep_ratios(run.chunks, run.events).estimates}


def test_each_ratio_cuts_as_the_consensus_rule_does(script):
    bag = script().move(1).tune(0, ratio=1.17, min_steps=4, min_horizons=4)
    bag.infer(0.1, 20)
    found = estimates(bag)
    assert found[1.17].mean_steps == pytest.approx(np.mean(bag.cuts))
    assert found[0.5].mean_steps == 4 and found[3.0].mean_steps == 21
    for ratio, estimate in found.items():
        steps = [consensus_steps(values, range(3, 31, 3), ratio, 4, 4) for values in bag.disagreements]
        assert estimate.shares == pytest.approx(np.bincount(steps, minlength=22) / 20)


def test_the_rate_at_another_ratio_is_that_of_a_run_with_it(script):
    bags = {ratio: script().move(0.1 * index).tune(0, ratio=ratio) for index, ratio in enumerate((1.0, 1.4))}
    seconds = {ratio: bag.infer(0.1, 20) - 0.1 for ratio, bag in bags.items()}
    for ratio, bag in bags.items():
        found = estimates(bag)
        assert {other: found[other].per_second for other in bags} == pytest.approx(
            {other: 20 / seconds[other] for other in bags}, rel=1e-4
        ), ratio


def test_a_hold_is_no_part_of_the_timing(script):
    bag = script().move(1).tune(0, fixed_steps=6)
    bag.status(0, "running")
    paused = bag.infer(0.1, 4)
    bag.status(paused, "waiting", "camera top is stale")
    bag.infer(paused + 5, 4)
    run = read_run(bag.write())
    assert measure_timing(run.chunks, run.events) == pytest.approx((4, 1, -0.05), rel=1e-4)
    assert estimates(bag)[3.0].mean_steps == 15  # Fixed steps are left out of a replay.


def test_settings_that_leave_the_ratio_no_effect_say_so(script, page_of):
    bag = script().move(1).tune(0, min_steps=20)
    bag.infer(0.1, 3)
    assert "every ratio gives 20 steps" in page_of(bag.write()).text
