"""Which steps of a rollout are a person's corrections."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from moh_ros.data.episodes import runs

_TREMOR = 0.002  # The share of a joint's range by which a hand at rest, or a leader's encoder, may move it.


def within(times: np.ndarray, spans: Iterable[Sequence[int]], retime: Callable[[int], int]) -> np.ndarray:
    """(T,) which of `times` lie between the two ends of any of `spans`, which `retime` puts on their clock."""
    inside = np.zeros(len(times), bool)
    for first, last in spans:
        inside |= (retime(first) <= times) & (times <= retime(last))
    return inside


def find_corrections(by_person: np.ndarray, commands: np.ndarray) -> np.ndarray:
    """(T,) the steps of each run in `by_person` from its first motion to its last.

    `commands` (T, joints) are in shares of the joints' ranges. A person waits a moment after the button and before it,
    which would teach the policy to stand still just where it needed help.
    """
    corrections = np.zeros(len(by_person), bool)
    for first, end in runs(by_person):
        own = commands[first:end]
        has_left, has_not_arrived = ((np.abs(own - own[index]) > _TREMOR).any(1) for index in (0, -1))
        if has_left.any() and has_not_arrived.any():
            corrections[first + has_left.argmax() - 1 : end - has_not_arrived[::-1].argmax() + 1] = True
    return corrections
