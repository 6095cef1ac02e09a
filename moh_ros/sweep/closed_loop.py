"""Success against inferences in the simulator. Each ratio is compared with the fixed length that infers as often."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from moh_ros.policy.consensus import Consensus
from moh_ros.sim.evaluation import Condition, evaluate
from moh_ros.sim.scores import Score, difference, successes
from moh_ros.sweep.settings import label, with_options


def sweep(
    condition: Condition,
    settings: Sequence[Consensus],
    episodes: int,
    seed: int = 0,
    tasks: Sequence[str] | None = None,
    workers: int = 0,
) -> list[dict[str, Any]]:
    """A row for each of `settings`, and for each further fixed length that a ratio is compared with.

    A row has the score of `moh eval`, and under `against` its paired differences from fixed lengths: from the
    shortest, and for a ratio from the one that infers as often.
    """
    scores: dict[Consensus, Score] = {}

    def run(wanted: Sequence[Consensus]) -> None:
        if new := [each for each in dict.fromkeys(wanted) if each not in scores]:
            conditions = [replace(condition, consensus=each) for each in new]
            scores.update(zip(new, evaluate(conditions, episodes, seed, tasks, workers), strict=True))

    run(settings)
    equals = {
        each: with_options(settings[0], fixed_steps=equal_length(scores[each]))
        for each in settings
        if not each.fixed_steps
    }
    run(list(equals.values()))
    order = sorted(scores, key=lambda each: (not each.fixed_steps, each.fixed_steps, each.ratio))
    rows = []
    for each in order:
        others = {"shortest": order[0], "equal": equals.get(each)}
        against = {
            name: {"setting": label(other), **difference(successes(scores[each]), successes(scores[other]))}
            for name, other in others.items()
            if other not in (None, each)
        }
        rows.append({"setting": label(each), "consensus": each.model_dump(), **scores[each], "against": against})
    return rows


def equal_length(score: Score) -> int:
    """The fixed length that takes as many inferences to cover the same steps: the mean length."""
    return max(1, round(score["mean_steps"]))
