import numpy as np
import pinocchio as pin
import pytest

from moh_ros.convention import ROTATIONS
from moh_ros.errors import MohError
from moh_ros.geometry.rotations import from_matrices, to_matrices

TURNS = np.random.default_rng(0).normal(0, 1.5, (4, 5, 3))
MATRICES = np.array([[pin.exp3(turn) for turn in row] for row in TURNS])


@pytest.mark.parametrize("form", ROTATIONS)
def test_each_form_gives_back_its_rotation_whatever_the_centre(form):
    for centre in (0.0, 2.5):
        values = from_matrices(MATRICES, form, np.full(len(ROTATIONS[form]), centre))
        np.testing.assert_allclose(to_matrices(values, form), MATRICES, atol=1e-12)


def test_the_forms_are_those_that_their_names_say():
    matrix = pin.rpy.rpyToMatrix(0.3, -0.4, 2.0)
    entries = {f"r{row + 1}{column + 1}": matrix[row, column] for row, column in np.ndindex(3, 3)}
    entries |= {"roll": 0.3, "pitch": -0.4, "yaw": 2.0} | dict(zip(("rx", "ry", "rz"), pin.log3(matrix), strict=True))
    entries |= {f"q{axis}": getattr(pin.Quaternion(matrix), axis) for axis in "xyzw"}
    for form, names in ROTATIONS.items():
        np.testing.assert_allclose(from_matrices(matrix, form, np.zeros(len(names))), [entries[n] for n in names])


@pytest.mark.parametrize(
    ("form", "centre"), [("axis_angle", [3, 0, 0]), ("euler", [3, 0, 0]), ("quaternion", [1, 0, 0, 0])]
)
def test_values_do_not_jump_at_half_a_turn_from_nothing_if_the_centre_is_there(form, centre):
    matrices = np.array([pin.rpy.rpyToMatrix(roll, 0.1, 0.2) for roll in np.linspace(2.8, 3.5, 71)])
    jumps = [np.abs(np.diff(from_matrices(matrices, form, k * np.array(centre)), axis=0)).max() for k in (1, 0)]
    assert jumps[0] < 0.011 and jumps[1] > 1.9


def test_a_models_rough_values_are_made_a_rotation_unless_they_hold_none():
    for form, rough in ("6d", [2, 0, 0, 0.3, 0.5, 0]), ("quaternion", [0, 0, 0, -0.7]):
        np.testing.assert_allclose(to_matrices(np.array(rough, float), form), np.eye(3), atol=1e-12)
    with pytest.raises(MohError, match="no rotation"):
        to_matrices(np.array([1.0, 0, 0, 2, 0, 0]), "6d")
