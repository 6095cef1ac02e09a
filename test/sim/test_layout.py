import numpy as np
import pytest

from moh_ros.errors import MohError
from moh_ros.sim.world import MAX_SPREAD, draw_layout


def ranges(spread):
    rng = np.random.default_rng(0)
    layouts = [draw_layout(rng, spread) for _ in range(300)]
    return {name: np.ptp([layout[name] for layout in layouts], axis=0) for name in layouts[0]}


def test_objects_vary_by_12_cm_and_long_ones_by_70_degrees():
    for name, (x, y, yaw) in ranges(1).items():
        assert (x, y) == pytest.approx((0.12, 0.12), abs=0.004)
        assert np.degrees(yaw) == pytest.approx(70 if name in ("bread", "pen") else 0, abs=2)


def test_spread_widens_every_range():
    assert all(min(x, y) > 0.19 for x, y, _ in ranges(2).values())


@pytest.mark.parametrize("spread", [-1, MAX_SPREAD + 0.1, float("nan")])
def test_a_spread_out_of_range_is_refused(spread):
    with pytest.raises(MohError, match="spread must be from 0"):
        draw_layout(np.random.default_rng(0), spread)
