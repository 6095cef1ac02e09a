"""95% confidence intervals for success rates."""

from collections.abc import Sequence
from math import sqrt
from statistics import NormalDist

Z = NormalDist().inv_cdf(0.975)


def wilson(successes: int, trials: int) -> tuple[float, float]:
    """Wilson's score interval of a success rate, as fractions. With no trials it is (0, 1)."""
    centre = successes + Z**2 / 2
    half = Z * sqrt(successes * (trials - successes) / max(trials, 1) + Z**2 / 4)
    total = trials + Z**2
    return (centre - half) / total if successes else 0.0, (centre + half) / total if successes < trials else 1.0


def paired_interval(first: Sequence[bool], second: Sequence[bool]) -> tuple[float, float]:
    """Tango's score interval of the success rate of `first` minus that of `second`, as fractions from -1 to 1.

    Both hold one result for each layout, in the same order. With no layouts it is (-1, 1).
    """
    pairs = list(zip(first, second, strict=True))
    wins = sum(bool(a and not b) for a, b in pairs)
    losses = sum(bool(b and not a) for a, b in pairs)
    return -_upper_limit(losses, wins, len(pairs)), _upper_limit(wins, losses, len(pairs))


def _upper_limit(wins: int, losses: int, pairs: int) -> float:
    """The largest difference that the score test does not reject, by bisection."""
    if wins == pairs:
        return 1.0
    low, high = (wins - losses) / pairs, 1.0
    for _ in range(40):
        difference = (low + high) / 2
        spread = difference * (1 - difference)
        # The likeliest rate of losses, were this the true difference, is the root of a quadratic.
        linear = (2 * pairs - wins + losses) * difference - wins - losses
        loss_rate = (sqrt(max(linear**2 + 8 * pairs * losses * spread, 0.0)) - linear) / (4 * pairs)
        if (wins - losses - pairs * difference) ** 2 <= Z**2 * pairs * (2 * loss_rate + spread):
            low = difference
        else:
            high = difference
    return low
