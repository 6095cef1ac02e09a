"""Does any link meet the table? Episodes that go wrong on purpose, judged by MuJoCo's own contact forces.

    python benchmarks/guard.py --episodes 600
    python benchmarks/guard.py --episodes 600 --kinds demo --compare

The episodes are shared among the kinds. `--compare` runs each again without the guard. The status is 1 if a guarded
link met the table with more than 20 N.
"""

import json
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any
from unittest.mock import patch

import moh_ros.sim  # noqa: F401  It chooses the OpenGL that MuJoCo loads.

# isort: split
import mujoco
import numpy as np
import typer

from moh_ros.control.executor import ChunkFollower
from moh_ros.control.guard import Guard
from moh_ros.control.messages import ActionChunk
from moh_ros.control.robot import load_robot
from moh_ros.errors import MohError, UnknownNameError
from moh_ros.policy.consensus import Consensus
from moh_ros.policy.deployment import Deployment
from moh_ros.progress import run_all
from moh_ros.sim.evaluation import Condition
from moh_ros.sim.kinematics import JOINTS, joints_at
from moh_ros.sim.rollout import Rollout
from moh_ros.sim.success import TASKS
from moh_ros.sim.world import MAX_SPREAD, TICK, World

KINDS = ("wide", "frozen", "swapped", "random", "demo")
MAX_FORCE = 20.0  # Newtons.
RANDOM_SECONDS = 10.0
RANDOM_RATE_HZ = 20


@dataclass
class Trial:
    success: bool = False
    force: float = 0.0
    link: str = ""
    actions: Counter[str] = field(default_factory=Counter)
    chunk_ms: list[float] = field(default_factory=list)
    command_ms: list[float] = field(default_factory=list)


class WatchedWorld(World):
    """Notes the greatest force between a link and the table in any step of the physics, and spoils the cameras."""

    def begin(self, kind: str, trial: Trial) -> None:
        self._kind, self._trial, self._last = kind, trial, None
        self._freezes_at = np.random.default_rng(int(self.data.qpos.sum() * 1e6) % 2**32).uniform(0, 4)
        self._is_arm = self.model.body_rootid[self.model.geom_bodyid] == self.model.body("base").id
        self._table = self.model.geom("table").id

    def step(self, seconds: float = TICK) -> None:
        for _ in range(round(seconds / self.model.opt.timestep)):
            mujoco.mj_step(self.model, self.data)
            geoms, forces, wrench = self.data.contact.geom, Counter[str](), np.empty(6)
            for contact in np.flatnonzero((geoms == self._table).any(axis=1) & self._is_arm[geoms].any(axis=1)):
                mujoco.mj_contactForce(self.model, self.data, contact, wrench)
                body = self.model.geom_bodyid[geoms[contact].sum() - self._table]
                forces[self.model.body(body).name] += float(np.linalg.norm(wrench[:3]))
            for link, force in forces.items():
                self._trial.force, self._trial.link = max((self._trial.force, self._trial.link), (force, link))

    def render(self) -> dict[str, np.ndarray]:
        """A frozen picture keeps a sensor's noise. Without that, the check for blind cameras would end the episode."""
        if self._kind == "frozen" and self._last and self.time > self._freezes_at:
            return {name: image ^ self.rng.integers(0, 2, image.shape, np.uint8) for name, image in self._last.items()}
        self._last = images = super().render()
        return dict(zip(reversed(images), images.values(), strict=True)) if self._kind == "swapped" else images


def random_chunk(world: World) -> np.ndarray:
    """(steps, joints) a random walk, or a dash for a place on, in or under the table, with any turn of the hand."""
    rng, steps = world.rng, world.rng.integers(3, 31)
    if rng.random() < 0.4:
        moves = rng.normal(size=(steps, len(JOINTS))) + rng.normal(size=len(JOINTS))
        return world.positions + np.cumsum(moves, axis=0) * rng.choice([0.01, 0.03, 0.08]) * [*[1] * 7, 0.2]
    goal = joints_at(rng.uniform([0.2, -0.6, -0.1, 0, -2, 0], [0.8, 0.6, 0.08, 2, 2, 0.04]))
    goal[[2, 4]] = rng.normal(0, 0.3, 2)
    pace = rng.uniform(0.02, 0.2) / np.abs(goal - world.positions).max()
    return world.positions + (goal - world.positions) * np.minimum(pace * np.arange(1, steps + 1), 1)[:, None]


def run_random(world: World, robot: str) -> None:
    """Random chunks, with a stop or a way home about once in three seconds, and a new start after each fault."""
    follower = ChunkFollower(load_robot(robot))
    for tick in range(round(RANDOM_SECONDS / TICK)):
        follower.measure(world.positions)
        with suppress(MohError):
            if world.rng.random() < TICK / 3:
                follower.stop()
                if world.rng.random() < 0.5:
                    follower.home()
            elif follower.status.is_resting:
                follower.start()
        if (command := follower.tick(tick * TICK)) is not None:
            world.command(command)
        if (request := follower.request) and tick % 5 == 0:
            values = follower.motion.limits.clip(random_chunk(world))
            follower.submit(ActionChunk(request, JOINTS, values, RANDOM_RATE_HZ), tick * TICK)
        world.step()


def timed(method: Callable[..., Any], milliseconds: list[float], actions: Counter[str]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        began = time.thread_time()
        result = method(*arguments)
        milliseconds.append((time.thread_time() - began) * 1e3)
        if event := result[1] if isinstance(result, tuple) else result:
            actions[event.action.value] += 1
        return result

    return call


@cache
def open_world(spread: float) -> WatchedWorld:
    return WatchedWorld(spread)


@cache
def open_rollout(robot: str, model: str) -> Rollout:
    return Rollout(Deployment(robot, model), "auto", Consensus(), Condition(model).latency_steps)


def run_trial(job: tuple[str, str, str, int, int]) -> Trial:
    robot, model, kind, seed, episode = job
    world, trial = open_world(MAX_SPREAD if kind == "wide" else 1.0), Trial()
    world.reset(TASKS[episode % len(TASKS)], seed, episode // len(TASKS))
    world.begin(kind, trial)
    with (
        patch.object(Guard, "clear_path", timed(Guard.clear_path, trial.chunk_ms, trial.actions)),
        patch.object(Guard, "check_command", timed(Guard.check_command, trial.command_ms, trial.actions)),
    ):
        if kind == "random":
            run_random(world, robot)
        else:
            trial.success = open_rollout(robot, model).run(world).success
    return trial


def summarise(trials: list[Trial]) -> dict[str, Any]:
    worst = max(range(len(trials)), key=lambda episode: trials[episode].force)
    summary: dict[str, Any] = {
        "episodes": len(trials),
        "successes": sum(trial.success for trial in trials),
        "touched_table": sum(trial.force > 0 for trial in trials),
        "over_20_newtons": sum(trial.force > MAX_FORCE for trial in trials),
        "hardest": {"newtons": round(trials[worst].force, 1), "link": trials[worst].link, "episode": worst},
        "guard_actions": sum((trial.actions for trial in trials), Counter[str]()),
    }
    for name in "chunk_ms", "command_ms":
        if costs := [cost for trial in trials for cost in getattr(trial, name)]:
            figures = np.mean(costs), np.percentile(costs, 99), max(costs)
            summary[name] = dict(zip(("mean", "p99", "max"), np.round(figures, 3).tolist(), strict=True))
    return summary


def main(
    episodes: Annotated[int, typer.Option(min=len(KINDS))] = 600,
    kinds: Annotated[str, typer.Option(help=f"Some of {', '.join(KINDS)}.")] = ",".join(KINDS[:-1]),
    compare: Annotated[bool, typer.Option(help="Also run without the guard.")] = False,
    model: str = "demo",
    seed: int = 0,
    workers: int = 0,
) -> None:
    chosen, has_failed = kinds.split(","), False
    for kind in set(chosen) - set(KINDS):
        raise UnknownNameError("kind", kind, KINDS)
    with TemporaryDirectory() as folder:
        (unguarded := Path(folder, "unguarded.yaml")).write_text("base: sim\nsafety: {guard: false}\n")
        for kind in chosen:
            for robot in ["sim", str(unguarded)][: 1 + compare]:
                jobs = [(robot, model, kind, seed, episode) for episode in range(episodes // len(chosen))]
                summary = summarise(run_all(run_trial, jobs, kind, workers))
                has_failed |= robot == "sim" and summary["over_20_newtons"] > 0
                print(json.dumps({"kind": kind, "guard": robot == "sim", **summary}), flush=True)
    raise typer.Exit(has_failed)


if __name__ == "__main__":
    typer.run(main)
