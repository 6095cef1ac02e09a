"""One episode in closed loop: a policy drives the simulated arm through the chunk follower that the streamer runs."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from moh_ros.control.executor import ChunkFollower
from moh_ros.control.messages import ActionChunk, Request
from moh_ros.data import messages
from moh_ros.data.joints import InputError
from moh_ros.data.observation import Observer
from moh_ros.errors import MohError
from moh_ros.policy.consensus import Consensus
from moh_ros.policy.deployment import Deployment
from moh_ros.policy.runner import NonFiniteActionsError, PolicyRunner
from moh_ros.sim.kinematics import JOINTS
from moh_ros.sim.world import TICK, World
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
        observer = Observer(self._robot, self.deployment.cameras)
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
            if answer is None and (request := follower.request):
                try:
                    answer, due = self._infer(world, observer, request), tick + self._latency_ticks
                    outcome.chunk_steps.append(len(answer.values))
                except (InputError, NonFiniteActionsError) as error:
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

    def _infer(self, world: World, observer: Observer, request: Request) -> ActionChunk:
        """The world is seen through the messages that `moh_sim` would publish."""
        stamp = round(world.time * 1e9)
        observer.add_joints(messages.joint_state(stamp, JOINTS, world.positions, world.velocities), world.time)
        images = world.render()
        for camera in observer.cameras:
            observer.add_image(camera, messages.image(stamp, images[camera]), world.time)
        seen = observer.observe(world.time, request.speed)
        noise = world.rng.standard_normal(self._runner.policy.noise_shape)  # So that the seed fixes the run.
        result = self._runner.infer(seen.images, seen.joints, instruction(world.task), self._consensus, noise)
        return self.deployment.space.reply(request, result.targets)
