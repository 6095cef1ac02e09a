"""The consensus settings that a sweep compares."""

from collections.abc import Sequence

from moh_ros.errors import MohError
from moh_ros.policy.consensus import Consensus

FIXED_STEPS = (5, 8, 11, 16)
RATIO_FACTORS = (0.75, 1.0, 1.3)  # Of the model's own ratio.


def choose_settings(
    base: Consensus, horizons: Sequence[int], fixed_steps: Sequence[int] | None, ratios: Sequence[float] | None
) -> list[Consensus]:
    """`base` at each fixed length, then at each ratio. None is a few that suit a model with these `horizons`."""
    if fixed_steps is None:
        fixed_steps = [min(steps, max(horizons)) for steps in FIXED_STEPS]
    if 0 in fixed_steps:
        raise MohError("a fixed length must be at least one step")
    rule = with_options(base, fixed_steps=0)
    if not rule.ratio_has_effect(horizons) and ratios:
        raise MohError(f"no ratio has an effect here: every chunk has {rule.max_steps(horizons)} steps")
    if ratios is None:
        ratios = [round(rule.ratio * factor, 2) for factor in RATIO_FACTORS] if rule.ratio_has_effect(horizons) else []
    settings = [with_options(base, fixed_steps=steps) for steps in sorted(set(fixed_steps))]
    settings += [with_options(rule, ratio=ratio) for ratio in sorted(set(ratios))]
    if not settings:
        raise MohError("there is nothing to sweep: give a fixed length or a ratio")
    for each in settings:
        each.check(horizons)
    return settings


def with_options(base: Consensus, **options: float) -> Consensus:
    return Consensus.parse(base.model_dump() | options, "options")


def label(consensus: Consensus) -> str:
    return f"fixed {consensus.fixed_steps}" if consensus.fixed_steps else f"{consensus.rule} {consensus.ratio:g}"
