"""Scores policies in closed loop: they drive the simulated arm through the chunk follower that the streamer runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from moh_ros.backends.names import check_names
from moh_ros.control.executor import ChunkFollower
from moh_ros.control.messages import ActionChunk, Request
from moh_ros.data import messages
from moh_ros.data.joints import InputError
from moh_ros.data.observation import Observer
from moh_ros.errors import ChunkEndedError, MohError, UnknownNameError
from moh_ros.policy.consensus import Consensus
from moh_ros.policy.deployment import Deployment
from moh_ros.policy.prompt import canonical
from moh_ros.policy.runner import NonFiniteActionsError, PolicyRunner
from moh_ros.progress import run_all
from moh_ros.sim.kinematics import JOINTS
from moh_ros.sim.success import TASKS, simulated_task
from moh_ros.sim.video import write_video
from moh_ros.sim.world import TICK, World, check_spread, shared_world
from moh_ros.tasks import TIME_LIMIT, instruction

FRAME_TICKS = 5  # Between snapshots, and between looks at whether the task is done.
_STILL = 0.002  # The share of its velocity limit under which a joint counts as standing.


@dataclass
class Outcome:
    success: bool = False
    seconds: float = 0.0
    still_seconds: float = 0.0  # From the first chunk on.
    fault: str = ""  # The reason of the fault that ended it.
    chunk_steps: list[int] = field(default_factory=list)
    snapshots: list[np.ndarray] = field(default_factory=list)


class Rollout:
    """The clock is the simulator's. The arm goes on for `latency_steps` while a chunk is on its way."""

    def __init__(self, deployment: Deployment, backend: str, consensus: Consensus, latency_steps: float) -> None:
        consensus.check(deployment.horizons)
        limit = deployment.robot.timeouts.observation * deployment.rate_hz
        if not 0 <= latency_steps < limit:
            raise MohError(f"the latency must be from 0 to under {limit:g} steps, past which a chunk is too old to run")
        self.deployment, self._robot, self._backend, self._consensus = deployment, deployment.robot, backend, consensus
        self._latency_ticks = round(latency_steps / deployment.rate_hz / TICK)

    @cached_property
    def _runner(self) -> PolicyRunner:
        """Loaded on first use, since only the processes that run episodes need torch."""
        return self.deployment.load(self._backend)

    def run(self, world: World, filming: bool = False) -> Outcome:
        """Attempt the task of a world that has just been reset, until it is done, the time is up, or a fault."""
        follower, outcome = ChunkFollower(self._robot), Outcome()
        observer = Observer(self._robot, self.deployment.cameras, history=self.deployment.history)
        still = _STILL * TICK * self._robot.limit("velocity")
        follower.measure(world.positions)
        follower.start()
        answer: ActionChunk | None = None
        due = 0
        for tick in range(round(TIME_LIMIT / TICK)):
            now = tick * TICK
            follower.measure(world.positions)
            if (command := follower.tick(now)) is not None:
                outcome.still_seconds += TICK * bool(follower.chunks and (abs(command - world.commanded) < still).all())
                world.command(command)
            request = follower.request if answer is None else None
            if self._is_frame_due(tick) if self.deployment.history else request:
                self._sense(world, observer)
            else:
                request = None
            if request:
                try:
                    answer, due = self._infer(world, observer, request), tick + self._latency_ticks
                    outcome.chunk_steps.append(len(answer.values))
                except (InputError, NonFiniteActionsError, ChunkEndedError) as error:
                    follower.hold(request.rollout, str(error), now)
            if answer is not None and tick >= due:
                follower.submit(answer, now)
                answer = None
            if follower.faults:
                outcome.fault = follower.reason
                break
            world.step()
            if (tick + 1) % FRAME_TICKS == 0:
                if filming:
                    outcome.snapshots.append(world.snapshot())
                if world.succeeded():
                    outcome.success = True
                    break
        outcome.seconds = world.time
        return outcome

    def _is_frame_due(self, tick: int) -> bool:
        """For a policy that looks back, the cameras run at its rate, and a request waits for their next frame."""
        return (tick + 0.5) * TICK * self.deployment.rate_hz % 1 < TICK * self.deployment.rate_hz

    def _sense(self, world: World, observer: Observer) -> None:
        """The world is seen through the messages that `moh_sim` would publish."""
        stamp = round(world.time * 1e9)
        observer.add_joints(messages.joint_state(stamp, JOINTS, world.positions, world.velocities), world.time)
        images = world.render()
        for camera in observer.cameras:
            observer.add_image(camera, messages.image(stamp, images[camera]), world.time)

    def _infer(self, world: World, observer: Observer, request: Request) -> ActionChunk:
        seen = observer.observe(world.time, request.speed)
        noise = world.rng.standard_normal(self._runner.policy.noise_shape)  # So that the seed fixes the run.
        result = self._runner.infer(
            seen.images, seen.joints, instruction(world.task), self._consensus, noise, seen.earlier
        )
        return self.deployment.space.reply(request, result.targets)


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
