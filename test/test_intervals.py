import pytest

from moh_ros.intervals import Z, paired_interval, wilson


def paired(both, wins, losses, neither):
    first = [True] * (both + wins) + [False] * (losses + neither)
    second = [True] * both + [False] * wins + [True] * losses + [False] * neither
    return paired_interval(first, second)


@pytest.mark.parametrize(
    ("successes", "trials", "interval"),
    [(81, 263, (0.2553, 0.3662)), (15, 148, (0.0624, 0.1605)), (0, 20, (0, 0.1611)), (1, 29, (0.0061, 0.1718))],
)
def test_wilson_gives_the_intervals_of_newcombe_1998(successes, trials, interval):
    assert wilson(successes, trials) == pytest.approx(interval, abs=5e-5)


def test_wilson_reaches_the_ends_exactly():
    assert all(wilson(0, trials)[0] == 0 and wilson(trials, trials)[1] == 1 for trials in range(200))


def test_the_paired_interval_is_that_of_fagerland_lydersen_and_laake_2014():
    assert paired(1, 1, 7, 12) == pytest.approx((-0.517, -0.026), abs=5e-4)
    assert paired(1, 7, 1, 12) == pytest.approx((0.026, 0.517), abs=5e-4)


def test_policies_that_always_agree_may_still_differ():
    bound = Z**2 / (150 + Z**2)
    assert paired(100, 0, 0, 50) == pytest.approx((-bound, bound))


def test_the_paired_interval_at_its_ends():
    assert paired(0, 10, 0, 0) == pytest.approx((2 * wilson(10, 10)[0] - 1, 1))
    assert paired_interval([], []) == (-1, 1)
    with pytest.raises(ValueError, match="shorter"):
        paired_interval([True, True], [True])
