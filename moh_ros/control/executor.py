"""Turns agreed steps into one limited command a tick, and fails closed. The streamer and evaluation both drive it."""

from collections.abc import Callable
from secrets import token_hex

import numpy as np
from numpy.typing import ArrayLike

from moh_ros.control.following import JointWatchdog, Retreat
from moh_ros.control.handover import Handover, is_gripping
from moh_ros.control.join import join
from moh_ros.control.limits import Limits
from moh_ros.control.messages import Request, State, Status, Steps
from moh_ros.control.pacing import Pacing
from moh_ros.control.robot import Array, Robot
from moh_ros.control.stream import PAUSED, CommandStream, StreamTiming
from moh_ros.control.timeline import Timeline, first_timeline, home_timeline
from moh_ros.errors import MohError, UnknownNameError

SETTLE = 0.25  # Seconds from the last moving command until the arm has come to rest too.
FRAME_WAIT = 0.1  # The most that waiting for a frame adds to a latency. A longer wait is a policy that was not up.


class Executor:
    """Each control period: `measure`, `tick`, send the command; answer an open `request` through `submit`.

    `now` is seconds on a steady clock, and feeds only the watchdogs. Motion counts in ticks, so no jump of a clock
    and no late tick makes a jump in the commands.

    `read_setpoints` gives the (joints,) positions that the controllers say they hold, with NaN where one says nothing
    of the kind, or None while such a report is out of date.
    """

    def __init__(
        self, robot: Robot, dry_run: bool = False, read_setpoints: Callable[[], Array | None] | None = None
    ) -> None:
        self.robot, self.limits, self.timing = robot, Limits(robot), StreamTiming(robot)
        self.period = self.timing.period
        self.pacing, self.watchdog = Pacing(self.period), JointWatchdog(robot, self.limits, self.period)
        self.handover = Handover(self.limits)
        self.state, self.reason, self.warning, self.rollout = State.STOPPED, "", "", ""
        self.speed = 1.0  # In (0, 1]; may be set at any time.
        self.scaling = 1.0  # The speed scaling of the slowest trajectory controller, in [0, 1]; likewise.
        self.chunks = self.faults = 0
        self.stream: CommandStream | None = None  # None while nothing is sent.
        self.resumed = np.zeros(len(robot.joint_names), bool)  # Where the stream began at what the controller held.
        unknown = np.full(len(robot.joint_names), np.nan)
        self._dry_run, self._read_setpoints = dry_run, read_setpoints or (lambda: unknown)
        self._timeline: Timeline | None = None
        self._retreat: Retreat | None = None
        self._goal: dict[str, float] = {}
        self._unseeded = self._patient = self._interrupted = self._must_retreat = False
        self._serial = self._ticks = self._rested = 0
        self._asked_tick: int | None = None
        self._now = self._deadline = 0.0
        self._lag = self._travel = np.zeros(len(unknown))

    def measure(self, positions: ArrayLike, fault: str | None = None, age: float = 0.0) -> None:
        """The latest positions (joints,), why they cannot be trusted if they cannot, and their age in seconds."""
        self.watchdog.measure(np.array(positions, dtype=float), fault, age)

    def start(self, patient: bool = False) -> None:
        """Open a rollout, or raise why not. A patient one has no deadline for its first chunk."""
        if self.state.in_rollout:
            return
        self._check_ready()
        self._enter(State.WAITING, "waiting for the policy")
        self.rollout, self._patient = token_hex(4), patient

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

    def emergency_stop(self, reason: str = "emergency stop") -> None:
        self._enter(State.EMERGENCY_STOP, reason)

    def reset(self) -> None:
        """Release an emergency stop. The arm stays where it is."""
        if self.state is State.EMERGENCY_STOP:
            self._enter(State.STOPPED, "")

    def fault(self, reason: str) -> None:
        """Brake, and drop all that was planned or asked for. A patient rollout goes on waiting for its first chunk."""
        if self.state is State.WAITING and self._patient:
            self._enter(State.WAITING, reason)
        elif self.state.is_active:
            self.faults += 1
            self._enter(State.FAULT, reason)

    def hold(self, rollout: str, reason: str, now: float) -> None:
        """The policy is alive but cannot observe."""
        if rollout == self.rollout and self.state is State.WAITING and self._patient:
            self.reason, self._deadline = reason, now + self.robot.timeouts.policy
        elif rollout == self.rollout and self.state.in_rollout:
            self.fault(reason)

    def discard(self, rollout: str, reason: str) -> None:
        """The task has changed: brake, and ask again from rest. This is no fault."""
        if rollout == self.rollout and self.state.in_rollout:
            self._enter(State.WAITING, reason)

    def interrupt(self, reason: str, sent: float = np.inf) -> None:
        """Trajectory controllers are running the stop after tick `sent`. Let them, and then go on from rest."""
        if self.stream is not None and not self._interrupted:
            self.stream.coast(sent)
            self._interrupted = True
            if self.state.is_active:
                homing = self.state is State.HOMING
                self._enter(self.state if homing else State.WAITING, self.reason if homing else reason)

    @property
    def request(self) -> Request | None:
        """The open request as of the last tick. It stays open, with one serial, until it is answered or given up."""
        if self._asked_tick is None or self.stream is None:
            return None
        return Request(self.rollout, self._serial, self.stream.step, self._now, self._pace)

    @property
    def status(self) -> Status:
        return Status(self.state, self.rollout, self.reason, self.braking)

    @property
    def slowdown(self) -> str:
        """Why the motion is slower than `speed` asks; empty if it is not."""
        if self.scaling < 1:
            return f"stop-and-go: the controller's speed scaling is {self.scaling:.2f}; speed_scale slows without stops"
        pace = self.watchdog.pace
        return f"the arm trails its commands, which are slowed to {pace:.0%}" if pace < 1 else ""

    @property
    def braking(self) -> bool:
        return self._timeline is None and not self.at_rest

    @property
    def at_rest(self) -> bool:
        """Whether the controllers have executed all that there is to do."""
        stream = self.stream
        return stream is None or (stream.at_rest and not stream.has_work(self._timeline or self._retreat))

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
        self.state, self.reason, self._patient = State.RUNNING, "", False
        self.warning = "" if self._dry_run else self.watchdog.check_progress(now)
        self.chunks += 1
        return True

    def tick(self, now: float, periods: int = 1) -> Array | None:
        """The command (joints,) that is in force from now, or None when nothing is to be sent.

        `periods` have passed since the last tick: more than one if this one is late.
        """
        gap, self._now = now - self._now, now
        self._ticks += periods
        if self.stream is not None and not 0 <= gap <= self.robot.timeouts.joint_states:
            self.fault(f"the command stream was interrupted for {gap:.2f} s")
        periods = 1 if self.stream is None else self._allow_for_delay(self.stream, periods)
        if self.state.is_active and self._unseeded:
            self._seed(now)
        elif self.state.is_active and (reason := self._find_fault(now)):
            self.fault(reason)
        if (stream := self.stream) is None:
            return None
        stream.advance(self._timeline or self._retreat, self._pace, periods, self.scaling)
        if stream.coasting and self._timeline is None:
            self._cut_short(stream)
        command = stream.position
        if not self._dry_run and (reason := self.watchdog.check(command, now)) and not self._unseeded:
            self.fault(reason)
        if self._interrupted and not stream.coasting:  # Only the controllers know exactly where their stop ended.
            self._release(command)
            return None
        if self._must_retreat and stream.at_rest:
            self._must_retreat = False
            self._retreat = None if self.watchdog.input_fault else self.watchdog.retreat(command)
        self._rested = self._rested + 1 if self.at_rest else 0

        if self.state.in_rollout:
            self._ask_if_due(stream, command, now)
        elif self._rested * self.period >= SETTLE and self.state is State.HOMING and not self._unseeded:
            self._enter(State.STOPPED, "")
            self._must_retreat = False
        elif self._rested * self.period >= SETTLE:
            self._release(command)  # Silent, so that teleoperation may take over.
        return command

    @property
    def _pace(self) -> float:
        return self.speed * self.watchdog.pace

    def _enter(self, state: State, reason: str) -> None:
        self._must_retreat |= self.state.is_active and not state.is_active and self.watchdog.fell_behind
        self.state, self.reason, self.warning = state, reason, ""
        self._timeline, self._asked_tick, self._unseeded = None, None, True

    def _check_ready(self) -> None:
        if self.state is State.EMERGENCY_STOP:
            raise MohError("the emergency stop is latched; reset it first")
        if self.state is State.HOMING:
            raise MohError("the arm is moving to a pose; wait, or stop it")
        measured = self.watchdog.require_pose()
        if self.stream is None and (reported := self._read_setpoints()) is not None:
            self.handover.held(measured, reported)

    def _allow_for_delay(self, stream: CommandStream, periods: int) -> int:
        """How many periods of motion to decide. Only a trajectory controller has moved on meanwhile."""
        has_stalled = periods >= self.timing.stall and not stream.at_rest and not stream.coasting
        if has_stalled and self.timing.look_ahead:
            self.interrupt(f"the command stream was {periods * self.period * 1e3:.0f} ms late")
        elif has_stalled:
            stream.hold(stream.position)
        return periods if self.timing.look_ahead and not stream.at_rest else 1

    def _cut_short(self, stream: CommandStream) -> None:
        """The motion has been ended while a scaled controller still has some of it."""
        if self.scaling < PAUSED:
            reported = self._read_setpoints()  # Only the controller knows exactly where it has paused.
            stream.hold(
                stream.position if reported is None else np.where(np.isnan(reported), stream.position, reported)
            )
            self._retreat, self._must_retreat = None, False
        elif self._retreat is None:
            stream.cut(self.scaling)

    def _find_fault(self, now: float) -> str:
        timeouts = self.robot.timeouts
        if self._asked_tick is not None and now > self._deadline:
            silent = f"no chunk from the policy within {timeouts.policy:g} s (timeouts.policy)"
            if not self._patient:
                return silent
            self.reason, self._asked_tick = silent, None  # Asked anew, in case the answer was lost.
        return self.watchdog.input_fault

    def _ask_if_due(self, stream: CommandStream, command: Array, now: float) -> None:
        if self._asked_tick is not None or self._unseeded:
            return
        timeline = self._timeline if self.scaling == 1 and not stream.coasting else None
        if self._rested or (timeline is not None and self.pacing.is_early_start(timeline, self._pace)):
            self._serial += 1
            self._asked_tick, self._deadline = self._ticks, now + self.robot.timeouts.policy
            self._lag = np.nan_to_num(command - self.watchdog.positions)

    def _release(self, command: Array) -> None:
        if not self._dry_run:
            self.handover.remember(command, self.watchdog.positions)
        self.stream = self._retreat = None
        self._interrupted = self._must_retreat = False

    def _seed(self, now: float) -> None:
        """Once the commands rest, begin new ones at what the controllers hold, or else at the measured pose."""
        if not self.at_rest:
            return
        if self.stream is not None:
            self._release(self.stream.position)
        try:
            measured, reported = self.watchdog.require_pose(), self._read_setpoints()
            if reported is None:
                return
            held = self.handover.held(measured, reported)
        except MohError as error:
            self.fault(str(error))
            return
        self.resumed = np.isfinite(held)
        position = np.where(self.resumed, held, measured)
        self.stream, self._unseeded, self._rested = CommandStream(self.limits, self.timing, position), False, 0
        self.watchdog.restart(position, now)
        self._must_retreat = False
        self._travel = np.zeros(len(position))
        if self.state is State.HOMING:
            goal = np.array([self._goal.get(*joint) for joint in zip(self.limits.names, position, strict=True)])
            if any(name in self._goal for name in np.array(self.limits.names)[~self.limits.grippers]):
                goal = np.where(is_gripping(self.limits, position, measured), position, goal)
            self._timeline = home_timeline(self.limits, self.period, position, goal, self.robot.safety.home_speed)

    def _take(self, steps: Steps) -> None:
        assert self.stream is not None  # A request is open only while commands flow.
        actions, is_velocity = self.limits.admit(steps)
        last, origin = self._timeline, self.stream.origin
        position, velocity = last.motion() if last else (origin, np.zeros_like(origin))
        step = last.step if last else 0.0
        executed = max(step - steps.request.step, 0.0)
        joined = join(self.limits, actions, is_velocity, executed, position, velocity, self._lag, steps.rate_hz)
        if joined is None:
            # The new chunk agrees on nothing from here on, so the old steps are all that there is.
            return
        ahead, path = joined
        self._rested = 0
        if last is None:
            speed = self.robot.safety.home_speed
            self._timeline = first_timeline(self.limits, self.period, ahead, path, steps.rate_hz, speed)
        else:
            self._timeline = Timeline(self.limits, self.period, step + ahead, path, steps.rate_hz, last.target)
        self.pacing.plan(self._timeline, len(actions), steps.rate_hz, self._pace)
        self.watchdog.note_asked(self._travel)
        self._travel = np.where(is_velocity, 0.0, actions[-1] - actions[0])
