"""Turns agreed steps into one limited command a tick, and fails closed. The streamer and evaluation both drive it."""

from collections import deque
from secrets import token_hex

import numpy as np
from numpy.typing import ArrayLike

from moh_ros.control.join import join
from moh_ros.control.limiter import Limiter
from moh_ros.control.limits import Limits
from moh_ros.control.messages import Request, State, Status, Steps
from moh_ros.control.pacing import Pacing
from moh_ros.control.robot import Array, Robot
from moh_ros.control.timeline import Timeline, home_path
from moh_ros.control.trajectory import LOOK_AHEAD
from moh_ros.control.watch import Watch
from moh_ros.errors import MohError, UnknownNameError

SETTLE = 0.25  # Seconds from the last moving command until the measured pose can be taken as the arm's place.
FRAME_WAIT = 0.1  # The most that waiting for a frame adds to a latency. A longer wait is a policy that was not up.
HOME_RATE_HZ = 50.0


class Executor:
    """Each control period: `measure`, `tick`, send the command; answer an open `request` through `submit`.

    `now` is seconds on a steady clock, and feeds only the watchdogs. Motion counts in ticks, so no jump of a clock
    and no late tick makes a jump in the commands.
    """

    def __init__(self, robot: Robot, dry_run: bool = False) -> None:
        self.robot, self.limits, self.period = robot, Limits(robot), 1 / robot.control_rate_hz
        self.pacing, self.watch = Pacing(self.period), Watch(self.limits, robot.timeouts)
        self.state, self.reason, self.warning, self.rollout = State.STOPPED, "", "", ""
        self.speed = 1.0  # In (0, 1]; may be set at any time.
        self.chunks = self.faults = 0
        self._dry_run = dry_run
        self._limiter: Limiter | None = None  # None while nothing is sent.
        self._timeline: Timeline | None = None
        self._released: tuple[Array, Array] | None = None  # The command and the measurement when sending ended.
        self._goal: dict[str, float] = {}
        self._unseeded = self._patient = False
        self._serial = self._ticks = self._rested = 0
        self._asked_tick: int | None = None
        self._now = self._deadline = 0.0
        # A trajectory controller reaches each command later, so the arm is that many ticks behind the timeline.
        delayed = any(group.output == "joint_trajectory" for group in robot.groups.values())
        self._delay = max(round(LOOK_AHEAD / self.period) - 1, 0) if delayed else 0
        self._past_steps = deque([0.0], maxlen=self._delay + 1)

    def measure(self, positions: ArrayLike, fault: str | None = None) -> None:
        """The latest positions (joints,), and why they cannot be trusted, if they are stale or incomplete."""
        self.watch.measure(np.array(positions, dtype=float), fault)

    def start(self, patient: bool = False) -> None:
        """Open a rollout, or raise why not. A patient or simulated one has no deadline for its first chunk."""
        if self.state.in_rollout:
            return
        self._check_ready()
        self._enter(State.WAITING, "waiting for the policy")
        self.rollout, self._patient = token_hex(4), patient or self.robot.simulated

    def home(self, pose: str = "home") -> None:
        """Move slowly to a pose of the robot file, or raise why not. Joints that it does not name stay."""
        if pose not in self.robot.poses:
            raise UnknownNameError("pose", pose, self.robot.poses)
        if self.state.in_rollout:
            raise MohError("a rollout is under way; stop it first")
        self._check_ready()
        self._enter(State.HOMING, f"moving to {pose}")
        self._goal = self.robot.poses[pose]

    def stop(self, reason: str = "") -> None:
        """End a rollout or a home move. A fault keeps its reason, and an emergency stop its latch."""
        if self.state not in (State.FAULT, State.EMERGENCY_STOP):
            self._enter(State.STOPPED, reason)

    def emergency_stop(self) -> None:
        self._enter(State.EMERGENCY_STOP, "emergency stop")

    def reset(self) -> None:
        """Release an emergency stop. The arm stays where it is."""
        if self.state is State.EMERGENCY_STOP:
            self._enter(State.STOPPED, "")

    def fault(self, reason: str) -> None:
        """Brake, and drop all that was planned or asked for. Only a patient rollout goes on by itself."""
        if self.state.in_rollout or self.state is State.HOMING:
            resumes = self._patient and self.state.in_rollout
            self.faults += not (resumes and self.state is State.WAITING)
            self._enter(State.WAITING if resumes else State.FAULT, reason)

    def hold(self, rollout: str, reason: str, now: float) -> None:
        """The policy is alive but cannot observe."""
        if rollout == self.rollout and self.state is State.WAITING and self._patient:
            self.reason, self._deadline = reason, now + self.robot.timeouts.policy
        elif rollout == self.rollout and self.state.in_rollout:
            self.fault(reason)

    def discard(self, rollout: str, reason: str) -> None:
        """The task has changed: brake, and ask again from rest. This is no fault."""
        if rollout == self.rollout and self.state.in_rollout:
            unseeded = self._unseeded
            self._enter(State.WAITING, reason)
            self._unseeded = unseeded

    @property
    def request(self) -> Request | None:
        """The open request as of the last tick. It stays open, with one serial, until it is answered or given up."""
        if self._asked_tick is None:
            return None
        step = self._past_steps[0] if self._delay else self._step
        return Request(self.rollout, self._serial, step, self._now, self.speed)

    @property
    def status(self) -> Status:
        return Status(self.state, self.rollout, self.reason, self.braking)

    @property
    def braking(self) -> bool:
        return self._timeline is None and not self.at_rest

    @property
    def velocity(self) -> Array:
        """That of the commands over the last tick."""
        return self._limiter.velocity if self._limiter else np.zeros(len(self.limits.names))

    @property
    def at_rest(self) -> bool:
        """Whether the commands have stopped moving, and the controller has had the time to reach the last."""
        return self._limiter is None or self._rested > self._delay

    def submit(self, steps: Steps, now: float) -> bool:
        """Take the answer to the open request, and say so. Any other chunk is dropped, and a bad one is a fault."""
        request = steps.request
        if self._asked_tick is None or (request.rollout, request.serial) != (self.rollout, self._serial):
            return False
        age, limit = now - request.stamp, self.robot.timeouts.observation
        self.pacing.record(min((self._ticks - self._asked_tick) * self.period, max(age, 0.0) + FRAME_WAIT))
        self._asked_tick = None
        try:
            if not -1e-3 <= age <= limit:
                raise MohError(f"a chunk came {age:.2f} s after its observation; timeouts.observation is {limit:g} s")
            self._take(steps)
        except MohError as error:
            self.fault(str(error))
            return False
        self.state, self.reason = State.RUNNING, ""
        self.warning = "" if self._dry_run else self.watch.check_progress(now)
        self._patient = self.robot.simulated
        self.chunks += 1
        return True

    def tick(self, now: float) -> Array | None:
        """The next command (joints,), or None when nothing is to be sent. Do not change the array."""
        gap, self._now = now - self._now, now
        self._ticks += 1
        if self.state is State.RUNNING or self.state is State.WAITING or self.state is State.HOMING:
            if self._unseeded:
                self._seed(now)
            elif reason := self._find_fault(now, gap):
                self.fault(reason)
        limiter, timeline = self._limiter, self._timeline
        if limiter is None:
            return None
        if timeline is None:
            limiter.brake()
        else:
            limiter.follow(timeline.advance(self.speed))
        self._rested = self._rested + 1 if limiter.at_rest and not (timeline and timeline.remaining) else 0
        if self._delay:
            self._past_steps.append(self._step)

        if self.state is State.RUNNING or self.state is State.WAITING:
            is_due = self.at_rest or (timeline is not None and self.pacing.is_early_start(timeline, self.speed))
            if is_due and self._asked_tick is None and not self._unseeded:
                self._serial += 1
                self._asked_tick, self._deadline = self._ticks, now + self.robot.timeouts.policy
        elif self._settled and self.state is State.HOMING:
            if timeline is not None:
                self._enter(State.STOPPED, "")
        elif self._settled and not self.robot.simulated:
            # Silent, so that teleoperation may take over, and a controller that restarts is not sent an old pose.
            self._limiter, self._released = None, (limiter.position, self.watch.positions)
        elif self._settled and self._was_moved(limiter.position):
            self._limiter = Limiter(self.limits, self.period, self.limits.clip(self.watch.positions))
            return self._limiter.position
        return limiter.position

    @property
    def _step(self) -> float:
        return self._timeline.step if self._timeline else 0.0

    @property
    def _settled(self) -> bool:
        return self._rested * self.period >= SETTLE

    def _enter(self, state: State, reason: str) -> None:
        self.state, self.reason, self.warning = state, reason, ""
        self._timeline, self._asked_tick, self._unseeded = None, None, True
        self._past_steps.extend([0.0] * (self._delay + 1))

    def _check_ready(self) -> None:
        if self.state is State.EMERGENCY_STOP:
            raise MohError("the emergency stop is latched; reset it first")
        if self.state is State.HOMING:
            raise MohError("the arm is moving to a pose; wait, or stop it")
        self.watch.require_pose()

    def _find_fault(self, now: float, gap: float) -> str:
        timeouts = self.robot.timeouts
        if not 0 <= gap <= timeouts.joint_states:
            return f"the command stream was interrupted for {gap:.2f} s"
        if self._asked_tick is not None and now > self._deadline:
            silent = f"no chunk from the policy within {timeouts.policy:g} s (timeouts.policy)"
            if self.state is State.RUNNING or not self._patient:
                return silent
            self.reason, self._asked_tick = silent, None  # Asked anew, in case the answer was lost.
        if self.watch.input_fault or self._dry_run or self._limiter is None:
            return self.watch.input_fault
        return self.watch.check_following(self._limiter.position, now)

    def _was_moved(self, command: Array) -> bool:
        """Whether something else has put a simulated arm, whose commands never pause, in another place."""
        moved = np.abs(self.watch.positions - command) > self.limits.following_error / 4
        return bool(moved.any() and not self.watch.input_fault)

    def _seed(self, now: float) -> None:
        """Once the arm has settled, let the commands begin at its measured pose."""
        if self._limiter is not None and not self._settled:
            return
        try:
            measured = self.watch.require_pose()
        except MohError as error:
            self.fault(str(error))
            return
        position = self.limits.clip(measured)
        if self._limiter is not None:
            self._released = (self._limiter.position, measured)
        if self._released is not None:
            held, then = self._released
            # A gripper that has not moved keeps its command: its measured width would let go of what it holds.
            gripping = self.limits.grippers & (np.abs(measured - then) < self.limits.span / 20)
            unbroken = self.robot.simulated and not self._was_moved(held)
            position = np.where(gripping | unbroken, held, position)
        self._limiter, self._unseeded = Limiter(self.limits, self.period, position), False
        self._rested = max(self._rested, self._delay)
        self.watch.restart(now)
        if self.state is State.HOMING:
            goal = np.array([self._goal.get(*joint) for joint in zip(self.limits.names, position, strict=True)])
            path = home_path(self.limits, position, goal, self.robot.safety.home_speed, HOME_RATE_HZ)
            path = np.vstack([position, position, position, path])  # So that the first command is the measured pose.
            steps = np.arange(len(path), dtype=float)
            self._timeline = Timeline(self.limits, self.period, steps, path, HOME_RATE_HZ)

    def _take(self, steps: Steps) -> None:
        assert self._limiter is not None  # A request is open only while commands flow.
        actions, is_velocity = self.limits.admit(steps)
        step, position = self._step, self._limiter.position
        position, velocity = self._timeline.motion() if self._timeline else (position, np.zeros_like(position))
        executed = max(step - steps.request.step, 0.0)
        joined = join(self.limits, actions, is_velocity, executed, position, velocity, steps.rate_hz)
        if joined is None:
            # The new chunk agrees on nothing from here on, so the old steps are all that there is.
            return
        ahead, path = joined
        target = self._timeline.target if self._timeline else None
        self._timeline = Timeline(self.limits, self.period, step + ahead, path, steps.rate_hz, target)
        self._rested = 0
        self.pacing.plan(self._timeline, len(actions), steps.rate_hz, self.speed)
