import pytest

from moh_ros.policy.manifest import narrow_dimensions


@pytest.mark.parametrize(
    ("spread", "narrow"),
    [
        ([1, 1, 0.0005, 0.5], (2,)),
        ([30, 40, 35, 20, 0.09, 15], (4,)),  # Degrees, and a joint that trembled by one count.
        ([0.1, 0.15, 0.38, 0.34, 0.9, 0.33, 0.014, 0.014], ()),  # Fingers in metres are small, but they move.
        ([0, 1e-6], (0, 1)),
        ([[0.001, 0.001, 0], [0.2, 0.1, 0]], (2,)),
    ],
)
def test_dimensions_that_stood_still(spread, narrow):
    assert narrow_dimensions(spread) == narrow
