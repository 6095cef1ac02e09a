import pytest

from moh_ros.ros.streamer.cadence import Cadence


def advance(cadence, *milliseconds):
    return [cadence.advance(round(time * 1e6)) for time in milliseconds]


def test_jitter_gives_one_period_a_call_on_a_steady_grid():
    cadence = Cadence(0.01)
    assert set(advance(cadence, *(10 * tick + (2, 0, 6, 0)[tick % 4] for tick in range(200)))) == {1}
    assert (cadence.missed, cadence.tick_ns) == (0, 1992e6) and cadence.jitter == pytest.approx(0.006)


def test_periods_that_the_timer_dropped_are_counted():
    cadence = Cadence(0.002)
    assert advance(cadence, 0, 2.1, 10.5, 12.1) == [1, 1, 4, 1] and cadence.missed == 3


def test_a_burst_after_a_stall_is_one_tick_and_no_tick_crowds_it():
    assert advance(Cadence(0.01), 0, 504, 504, 504.1, 506, 510, 520) == [1, 50, 0, 0, 0, 1, 1]


def test_a_clock_that_jumps_back_goes_on_ticking():
    assert advance(Cadence(0.01), 1e5, 1e5 + 10, 5000, 5010, 5020) == [1] * 5
