"""One episode in closed loop: a policy drives the simulated arm through the chunk follower that the streamer runs."""

from functools import lru_cache

from moh_ros.control.executor import ChunkFollower
from moh_ros.control.messages import ActionChunk, Request
from moh_ros.data import messages
from moh_ros.data.joints import InputError
from moh_ros.data.observation import Observer
from moh_ros.errors import ChunkEndedError, MohError
from moh_ros.geometry.description import Description, load_description
from moh_ros.policy.consensus import Consensus
from moh_ros.policy.deployment import Deployment
from moh_ros.policy.runner import NonFiniteActionsError, PolicyRunner
from moh_ros.policy.tool_path import tool_path
from moh_ros.sim.kinematics import JOINTS
from moh_ros.sim.scores import Outcome
from moh_ros.sim.video import Frame, Plan
from moh_ros.sim.world import TICK, World
from moh_ros.tasks import TIME_LIMIT, instruction

FRAME_TICKS = 5  # Between a video's frames, and between looks at whether the task is done.
_STILL = 0.002  # The share of its velocity limit under which a joint counts as standing.


@lru_cache(maxsize=1)
def _load(deployment: Deployment, backend: str) -> PolicyRunner:
    """On first use, since only the processes that run episodes need torch."""
    return deployment.load(backend)


class Rollout:
    """The clock is the simulator's. The arm goes on for `latency_steps` while a chunk is on its way."""

    def __init__(self, deployment: Deployment, backend: str, consensus: Consensus, latency_steps: float) -> None:
        consensus = deployment.consensus(consensus)
        limit = deployment.robot.timeouts.observation * deployment.rate_hz
        if not 0 <= latency_steps < limit:
            raise MohError(f"the latency must be from 0 to under {limit:g} steps, past which a chunk is too old to run")
        self.deployment, self._robot, self._backend, self._consensus = deployment, deployment.robot, backend, consensus
        self._latency_ticks = round(latency_steps / deployment.rate_hz / TICK)

    def run(self, world: World, filming: bool = False) -> Outcome:
        """Attempt the task of a world that has just been reset, until it is done, the time is up, or a fault."""
        follower, outcome = ChunkFollower(self._robot), Outcome()
        observer = Observer(self._robot, self.deployment.cameras, history=self.deployment.history)
        still = _STILL * TICK * self._robot.limit("velocity")
        follower.measure(world.positions)
        follower.start()
        answer: ActionChunk | None = None
        due, description = 0, load_description(self._robot) if filming else None
        plan = shown = None
        for tick in range(round(TIME_LIMIT / TICK)):
            now = tick * TICK
            follower.measure(world.positions)
            if (command := follower.tick(now)) is not None:
                outcome.still_seconds += TICK * bool(follower.chunks and (abs(command - world.commanded) < still).all())
                outcome.note_gripper(now, command[-1])
                world.command(command)
            request = follower.request if answer is None else None
            if self._is_frame_due(tick) if self.deployment.history else request:
                self._sense(world, observer)
            else:
                request = None
            if request:
                try:
                    answer, plan = self._infer(world, observer, request, description)
                    due = tick + self._latency_ticks
                    outcome.chunks.append((now, now + len(answer.values) / answer.rate_hz, len(answer.values)))
                except (InputError, NonFiniteActionsError, ChunkEndedError) as error:
                    follower.hold(request.rollout, str(error), now)
            if answer is not None and tick >= due:
                follower.submit(answer, now)
                answer, shown = None, plan
            if follower.faults:
                outcome.fault = follower.reason
                break
            world.step()
            if (tick + 1) % FRAME_TICKS == 0:
                if filming:
                    outcome.frames.append(Frame(world.snapshot(), shown))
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

    def _infer(
        self, world: World, observer: Observer, request: Request, description: Description | None
    ) -> tuple[ActionChunk, Plan | None]:
        """The answer to `request` and, given a `description`, its plan for a video."""
        runner, seen = _load(self.deployment, self._backend), observer.observe(world.time, request.speed)
        noise = world.rng.standard_normal(runner.policy.noise_shape)  # So that the seed fixes the run.
        result = runner.infer(seen.images, seen.joints, instruction(world.task), self._consensus, noise, seen.earlier)
        space = self.deployment.space
        answer = space.reply(request, result.targets)
        if description is None:
            return answer, None
        return answer, Plan(tool_path(description, space, result.chunk.actions, seen.joints)[:, 0], len(result.targets))
