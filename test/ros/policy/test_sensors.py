import numpy as np
import pytest

from moh_ros.data import messages
from moh_ros.ros.policy.sensors import TOLERATED_LOSS, TopicStatistics


def note(arrivals, seconds):
    arrivals.add(messages.joint_state(round(seconds * 1e9), [], []))


@pytest.mark.parametrize(("before", "after"), [(30, 2.5), (30, 15), (2.5, 30)])
def test_a_camera_that_changes_its_rate_shows_the_new_one_and_loses_nothing(before, after):
    arrivals = TopicStatistics()
    for seconds in np.cumsum([1 / before] * 100 + [1 / after] * round(3 * after)):
        note(arrivals, seconds)
        assert arrivals.lost == 0
    assert arrivals.rate_hz == pytest.approx(after)


@pytest.mark.parametrize("share", [0, 0.3, 0.6])
def test_random_losses_are_told_from_jitter(share):
    arrivals, random = TopicStatistics(), np.random.default_rng(0)
    for frame in np.flatnonzero(random.random(300) >= share):
        note(arrivals, 1 + frame / 30 + random.normal(0, 0.003))
    assert (arrivals.lost > TOLERATED_LOSS) == bool(share)
