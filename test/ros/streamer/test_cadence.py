import pytest

from moh_ros.ros.streamer.cadence import Cadence


def test_jitter_gives_one_tick_a_call():
    cadence = Cadence(0.01)
    assert {cadence.ticks_due(tick / 100 + (0.005, 0, 0.009, 0)[tick % 4]) for tick in range(200)} == {1}
    assert cadence.lost == 0 and cadence.jitter == pytest.approx(0.009)


def test_periods_that_the_timer_dropped_are_made_up_for():
    cadence = Cadence(0.002)
    assert [cadence.ticks_due(now) for now in (0, 0.0021, 0.0105, 0.0121)] == [1, 1, 4, 1]
    assert cadence.lost == 0


def test_a_burst_after_a_stall_is_cut_short():
    cadence = Cadence(0.01)
    cadence.ticks_due(0)
    assert sum(cadence.ticks_due(0.5) for _ in range(50)) <= 4
    assert cadence.lost == pytest.approx(0.47)
    assert [cadence.ticks_due(0.501 + tick / 100) for tick in range(1, 20)].count(1) >= 18


def test_a_clock_that_jumps_back_goes_on_ticking():
    cadence = Cadence(0.01)
    assert [cadence.ticks_due(now) for now in (100, 100.01, 5, 5.01, 5.02)] == [1] * 5
