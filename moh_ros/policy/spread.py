"""Finds the dimensions that hardly varied in the data from which statistics were taken."""

import numpy as np
from numpy.typing import ArrayLike

_FLOOR = 0.002  # In any unit: about one count of a hobby servo's encoder, in radians.
_SHARE = 0.01  # Of the livelier dimensions' spread, which tells the size of the unit.


def narrow_dimensions(spread: ArrayLike) -> tuple[int, ...]:
    """The indices of the dimensions with almost no spread, in which a small offset normalises to a huge value.

    `spread` is each dimension's standard deviation or half range in the data's units, as in `Scaling.scale`: of shape
    (D,), or (H, D) with a row for each step of a chunk, of which the widest counts.
    """
    widest = np.atleast_2d(np.abs(spread)).max(0)
    lively = np.quantile(widest, 0.75, method="higher")
    return tuple(np.flatnonzero(widest < max(_FLOOR, _SHARE * lively)).tolist())
