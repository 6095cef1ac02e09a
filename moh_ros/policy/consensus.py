"""How many leading steps of a chunk run. A rule gives each step a score, and they run while that is under a threshold.

The `paper` rule scores a step by the horizons' disagreement. The `gripper` rule adds up what the steps cost: much while
the hand is open, since it is then on its way to touch something, and little while it grips.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field

from moh_ros.errors import MohError
from moh_ros.schema import Record

OPEN_COST, SHUT_COST = 0.15, 0.06  # Of a step. The default ratio pays for 7 or for 18.


def default_min_horizons(horizons: Sequence[int]) -> int:
    """The number of horizons that reach half the chunk, and at least two."""
    return max(2, sum(2 * h >= max(horizons) for h in horizons))


class Consensus(Record):
    """The rule that cuts chunks, and its settings."""

    rule: Literal["paper", "gripper"] = Field("paper", description="How steps are scored: paper or gripper.")
    ratio: float = Field(1.1, gt=0, strict=True, description="Scales the threshold; a higher one gives longer chunks.")
    min_steps: int = Field(5, ge=1, strict=True, description="Steps of each chunk that always run.")
    min_horizons: int | None = Field(
        None, ge=2, strict=True, description="Under the paper's rule: horizons that must reach a step for it to run."
    )
    fixed_steps: int = Field(0, ge=0, strict=True, description="Run this many steps of each chunk instead; 0 is off.")

    def over(self, defaults: "Consensus", horizons: Sequence[int], knows_gripper: bool) -> "Consensus":
        """These settings where they were given, and a model's `defaults` elsewhere; checked."""
        merged = Consensus(**defaults.model_dump() | self.model_dump(exclude_unset=True))
        merged.check(horizons)
        if merged.rule == "gripper" and not knows_gripper:
            raise MohError(
                "the gripper rule needs a bundle that knows which way its gripper opens; "
                "`moh sweep MODEL --data BAGS --calibrate` measures that"
            )
        return merged

    def check(self, horizons: Sequence[int]) -> None:
        """Refuses settings that a model with these horizons cannot meet."""
        for name, value in (("min_steps", self.min_steps), ("fixed_steps", self.fixed_steps)):
            if value > max(horizons):
                raise MohError(f"{name} is {value}, but the model's chunk has {max(horizons)} steps")
        if (self.min_horizons or 0) > max(2, len(horizons)):
            raise MohError(f"min_horizons is {self.min_horizons}, but the model has {len(horizons)} horizons")

    def max_steps(self, horizons: Sequence[int]) -> int:
        """The most steps that `cut` can give at any ratio."""
        needed = 1 if self.rule == "gripper" else self.min_horizons or default_min_horizons(horizons)
        reach = sorted(horizons)[-needed] if needed <= len(horizons) else 0
        return min(self.fixed_steps or max(self.min_steps, reach), max(horizons))

    def ratio_has_effect(self, horizons: Sequence[int]) -> bool:
        return not self.fixed_steps and self.max_steps(horizons) > self.min_steps

    def score(self, disagreement: NDArray[np.floating], is_open: NDArray[np.bool_] | None) -> NDArray[np.floating]:
        """Each step's score, from its disagreement and from whether a gripper is open. All are (H,)."""
        if self.rule == "paper":
            return disagreement
        assert is_open is not None
        return np.cumsum(np.where(is_open, OPEN_COST, SHUT_COST))

    def cut(self, scores: ArrayLike, horizons: Sequence[int]) -> tuple[int, float]:
        """From the (H,) scores: the number of steps to execute, and the threshold that they stay under."""
        values = np.asarray(scores, dtype=np.float64)
        if values.shape != (max(horizons),):
            raise MohError(f"disagreement has shape {values.shape}, but the chunk has {max(horizons)} steps")
        threshold = self.ratio * (float(values[: self.min_steps].mean()) if self.rule == "paper" else 1.0)
        limit = self.max_steps(horizons)
        steps = limit if self.fixed_steps else min(self.min_steps, limit)
        while steps < limit and values[steps] < threshold:
            steps += 1
        return steps, threshold


def consensus_steps(
    disagreement: ArrayLike,
    horizons: Sequence[int],
    ratio: float = 1.1,
    min_steps: int = 5,
    min_horizons: int | None = None,
) -> int:
    """The paper's rule: the first `min_steps` steps, then each next one that enough horizons reach and agree on."""
    settings = {"ratio": ratio, "min_steps": min_steps, "min_horizons": min_horizons}
    plain = {name: np.asarray(value).item() for name, value in settings.items()}  # NumPy scalars are welcome.
    return Consensus.parse(plain, "consensus").cut(disagreement, horizons)[0]
