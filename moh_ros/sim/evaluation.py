"""Scores policies over many episodes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

from moh_ros.backends.names import check_names
from moh_ros.errors import MohError, UnknownNameError
from moh_ros.policy.consensus import Consensus
from moh_ros.policy.deployment import Deployment
from moh_ros.policy.manifest import TaskPrompt
from moh_ros.policy.prompt import canonical
from moh_ros.sim.layout import check_spread
from moh_ros.sim.rollout import FRAME_TICKS, Outcome, Rollout
from moh_ros.sim.success import TASKS, simulated_task
from moh_ros.sim.video import write_video
from moh_ros.sim.world import TICK, shared_world
from moh_ros.tasks import instruction
from moh_ros.workers import run_all


@dataclass(frozen=True)
class Condition:
    """A model, and the conditions that it runs under."""

    model: str
    backend: str = "auto"
    consensus: Consensus = field(default_factory=Consensus)
    latency_steps: float = 1.0
    spread: float = 1.0


@lru_cache(maxsize=1)
def _rollout(condition: Condition) -> Rollout:
    return Rollout(Deployment("sim", condition.model), condition.backend, condition.consensus, condition.latency_steps)


def _run(job: tuple[Condition, int, int, str], filming: bool = False) -> Outcome:
    condition, seed, episode, task = job
    world = shared_world(condition.spread)
    world.reset(task, seed, episode)
    return _rollout(condition).run(world, filming)


def _choose_tasks(conditions: Sequence[Condition], tasks: Sequence[str] | None) -> list[str]:
    """The keys of `tasks`, or of all that every model knows. Refuses a condition that cannot run."""
    keys = list(dict.fromkeys(map(simulated_task, tasks or TASKS)))
    for condition in conditions:
        check_names(condition.backend, "bf16")
        check_spread(condition.spread)
        if isinstance(prompt := _rollout(condition).deployment.manifest.prompt, TaskPrompt):
            known = [key for key in keys if canonical(instruction(key)) in map(canonical, prompt.instructions)]
            if known != keys and (tasks or not known):
                raise UnknownNameError("task", next(key for key in keys if key not in known), prompt.instructions)
            keys = known
    return keys


def film(condition: Condition, path: Path, seed: int = 0, tasks: Sequence[str] | None = None) -> None:
    """Write a video of the first episode of each task."""
    if path.exists():
        raise MohError(f"{path} exists, and is never overwritten")
    outcomes = [_run((condition, seed, 0, task), filming=True) for task in _choose_tasks([condition], tasks)]
    write_video([snapshot for outcome in outcomes for snapshot in outcome.snapshots], path, 1 / (FRAME_TICKS * TICK))


def evaluate(
    conditions: Sequence[Condition], episodes: int, seed: int = 0, tasks: Sequence[str] | None = None, workers: int = 0
) -> list[dict[str, Any]]:
    """Each condition's score over the same `episodes` layouts of each task. It does not depend on `workers`."""
    keys = _choose_tasks(conditions, tasks)
    jobs = list(product(conditions, [seed], range(episodes), keys))
    outcomes = run_all(_run, jobs, "Evaluating", workers)
    each = episodes * len(keys)
    return [_score(outcomes[first : first + each], keys) for first in range(0, len(jobs), each)]


def _score(outcomes: list[Outcome], tasks: list[str]) -> dict[str, Any]:
    scores, faults = {}, list[str]()
    for index, task in enumerate(tasks):
        runs = outcomes[index :: len(tasks)]
        failed = [episode for episode, outcome in enumerate(runs) if not outcome.success]
        scores[task] = {"successes": len(runs) - len(failed), "episodes": len(runs), "failed": failed}
        faults += [f"{task} {episode}: {outcome.fault}" for episode, outcome in enumerate(runs) if outcome.fault]
    steps = [steps for outcome in outcomes for steps in outcome.chunk_steps]
    seconds = sum(outcome.seconds for outcome in outcomes)
    return {
        "tasks": scores,
        "mean_steps": round(sum(steps) / max(len(steps), 1), 2),
        "mean_seconds": round(seconds / len(outcomes), 2),
        "standing_still": round(sum(outcome.still_seconds for outcome in outcomes) / max(seconds, TICK), 4),
        "faults": len(faults),
        "fault_reasons": faults,
    }
