"""Writes the experts' episodes as rosbags, on the topics of the simulated robot."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from moh_ros.control.robot import Robot, load_robot
from moh_ros.data import messages
from moh_ros.data.bags.writer import BagWriter
from moh_ros.errors import MohError
from moh_ros.progress import run_all
from moh_ros.sim.expert import Disturbance, Expert, scatter_start
from moh_ros.sim.kinematics import JOINTS
from moh_ros.sim.success import TASKS, simulated_task
from moh_ros.sim.world import TICK, World, check_spread, shared_world
from moh_ros.tasks import instruction

_TICK_NS = round(TICK * 1e9)
_MAX_FRAME_AGE = 8  # Ticks. A live frame is older than the joints beside it, and a policy must have met that.
_ATTEMPTS = 50


def _demonstrate(world: World, robot: Robot) -> list[tuple[str, int, Any]]:
    """Run the expert under a disturbance, and return each message with its topic and time of arrival."""
    scatter_start(world)
    expert = Expert(world)
    disturbance = Disturbance(expert, world.rng)
    period = round(1 / TICK / robot.training.rate_hz)
    age = int(world.rng.integers(_MAX_FRAME_AGE + 1))
    outputs = [(group.command_topic, robot.columns(group)) for group in robot.groups.values()]
    start = time.time_ns()
    log = []
    for tick in range(-age, round(expert.duration / TICK) + 1):
        now = start + tick * _TICK_NS
        if (tick + age) % period == 0:
            for camera, rgb in world.render().items():
                log.append((robot.cameras[camera].topic, now + age * _TICK_NS, messages.image(now, rgb, camera)))
        if tick >= 0:
            state = messages.joint_state(now, JOINTS, world.positions, world.velocities)
            log.append((robot.joint_states[0], now, state))
            clean = expert.command(tick * TICK)
            log += [(topic, now, messages.command(clean[columns])) for topic, columns in outputs]
            world.command(disturbance.command(tick * TICK))
            world.step()
    return sorted((entry for entry in log if entry[1] <= now), key=lambda entry: entry[1])


def _record(robot: Robot, seed: int, spread: float, job: tuple[str, int, Path]) -> int:
    """Write one successful episode, and return how many attempts it took."""
    task, episode, path = job
    world = shared_world(spread)
    for attempt in range(_ATTEMPTS):
        world.reset(task, seed, episode * _ATTEMPTS + attempt, demonstration=True)
        log = _demonstrate(world, robot)
        if world.succeeded():
            break
    else:
        raise MohError(f"the expert failed {_ATTEMPTS} times in a row at {task}; try a smaller spread")
    info = {"source": "moh demos", "seed": seed, "episode": episode, "spread": spread}
    bag = BagWriter(path, robot.model_dump_json(), instruction(task), info)
    try:
        for topic, time_ns, message in log:
            bag.write(f"/{topic}", time_ns, message)
    except BaseException:  # Half a demonstration would pass for a whole one.
        bag.discard()
        raise
    bag.close()
    return attempt + 1


def write_demos(
    folder: Path, episodes: int, seed: int = 0, tasks: Sequence[str] = TASKS, spread: float = 1.0, workers: int = 0
) -> tuple[int, int]:
    """Write `episodes` bags of each task into `folder`. Returns the number of bags, and of attempts."""
    check_spread(spread)
    keys = list(dict.fromkeys(map(simulated_task, tasks)))
    jobs = [(task, episode, folder / f"{task}_{seed}_{episode:05}") for episode in range(episodes) for task in keys]
    if taken := next((path for *_, path in jobs if path.exists()), None):
        raise MohError(f"{taken} exists, and a bag is never overwritten; give another folder or another --seed")
    attempts = run_all(partial(_record, load_robot("sim"), seed, spread), jobs, "Demonstrating", workers)
    return len(jobs), sum(attempts)
