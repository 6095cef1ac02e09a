"""Scores policies on the simulator's tasks, each on the same layouts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product
from pathlib import Path

from moh_ros.backends.names import check_names
from moh_ros.errors import MohError, UnknownNameError
from moh_ros.policy.consensus import Consensus
from moh_ros.policy.deployment import Deployment
from moh_ros.policy.prompt import canonical
from moh_ros.progress import run_all
from moh_ros.sim.rollout import FRAME_TICKS, Rollout
from moh_ros.sim.scores import Outcome, Score, score
from moh_ros.sim.success import TASKS, simulated_task
from moh_ros.sim.video import write_video
from moh_ros.sim.world import TICK, check_spread, shared_world
from moh_ros.tasks import instruction


@dataclass(frozen=True)
class Condition:
    """A model, and the conditions that it runs under. Consensus settings that are not given are the model's own."""

    model: str
    backend: str = "auto"
    consensus: Consensus = field(default_factory=Consensus)
    latency_steps: float = 1.0
    spread: float = 1.0


@lru_cache(maxsize=1)
def deploy(model: str) -> Deployment:
    return Deployment("sim", model)


def _rollout(condition: Condition) -> Rollout:
    return Rollout(deploy(condition.model), condition.backend, condition.consensus, condition.latency_steps)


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
        if taken := _rollout(condition).deployment.model.instructions:
            known = [key for key in keys if canonical(instruction(key)) in map(canonical, taken)]
            if known != keys and (tasks or not known):
                raise UnknownNameError("task", next(key for key in keys if key not in known), taken)
            keys = known
    return keys


def film(condition: Condition, path: Path, seed: int = 0, tasks: Sequence[str] | None = None) -> None:
    """Write a video of the first episode of each task."""
    if path.exists():
        raise MohError(f"{path} exists, and is never overwritten")
    outcomes = [_run((condition, seed, 0, task), filming=True) for task in _choose_tasks([condition], tasks)]
    write_video([frame for outcome in outcomes for frame in outcome.frames], path, 1 / (FRAME_TICKS * TICK))


def evaluate(
    conditions: Sequence[Condition], episodes: int, seed: int = 0, tasks: Sequence[str] | None = None, workers: int = 0
) -> list[Score]:
    """Each condition's score over the same `episodes` layouts of each task. It does not depend on `workers`."""
    keys = _choose_tasks(conditions, tasks)
    jobs = list(product(conditions, [seed], range(episodes), keys))
    outcomes = run_all(_run, jobs, "Evaluating", workers)
    each = episodes * len(keys)
    return [score(outcomes[first : first + each], keys) for first in range(0, len(jobs), each)]
