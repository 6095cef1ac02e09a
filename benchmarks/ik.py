"""The CPU time from a Cartesian chunk to joint targets, on the simulated Panda or on any robot file with a `tool`.

python benchmarks/ik.py [ROBOT]
"""

import time
from contextlib import suppress
from typing import Annotated

import numpy as np
import typer

from moh_ros.control.cartesian_space import cartesian_embodiment
from moh_ros.control.joint_space import robot_space
from moh_ros.control.robot import load_robot
from moh_ros.errors import ChunkEndedError

SPEED = 0.3  # Of each joint's velocity limit, at most.
CHUNKS = 200


def main(robot: Annotated[str, typer.Argument()] = "sim") -> None:
    arm, random = load_robot(robot), np.random.default_rng(0)
    space = robot_space(arm, cartesian_embodiment(arm, arm.training.rate_hz))
    home = np.array([arm.poses["home"].get(name, 0.0) for name in arm.joint_names])
    measured, stride = np.stack([home, 0 * home]), SPEED * arm.limit("velocity") / arm.training.rate_hz
    for steps in (8, 15, 30):
        times, moves = [], []
        for _ in range(CHUNKS):
            path = home + np.arange(1, steps + 1)[:, None] * random.uniform(-stride, stride)
            path = path.clip(arm.limit("min"), arm.limit("max"))
            actions = space.labels(np.stack([path, 0 * path], axis=1), measured)
            start = time.thread_time()
            with suppress(ChunkEndedError):
                space.targets(actions, measured)
                times.append(time.thread_time() - start)
            moves.append(np.linalg.norm(np.diff(actions[:, :3], axis=0), axis=1).mean())
        median, p95 = 1e3 * np.quantile(times, [0.5, 0.95])
        print(
            f"{steps} steps of {1e3 * np.mean(moves):.0f} mm: median {median:.2f} ms, 95th percentile {p95:.2f} ms; "
            f"{CHUNKS - len(times)} of {CHUNKS} ended early"
        )


if __name__ == "__main__":
    typer.run(main)
