"""The state of a rollout: what may move the arm, when a chunk is asked for, and what ends it. It fails closed."""

from math import inf
from secrets import token_hex

import numpy as np
from numpy.typing import ArrayLike

from moh_ros.control.generator import CommandGenerator, SetpointReader
from moh_ros.control.leader import Leader
from moh_ros.control.messages import ActionChunk, Request, State, Status
from moh_ros.control.robot import Array, Robot
from moh_ros.control.scheduler import InferenceScheduler
from moh_ros.control.stream import PAUSED
from moh_ros.errors import MohError, UnknownNameError

BACKLOG = 0.05  # Seconds after a silence in which a joint state may still be one that was held up.
FRAME_WAIT = 0.1  # The most that waiting for a frame adds to a latency. A longer wait is a policy that was not up.


class ChunkFollower:
    """Each control period: `measure`, `tick`, send the command; answer an open `request` through `submit`.

    The streamer and evaluation both drive it. `now` is seconds on a steady clock, and feeds only the watchdogs. Motion
    counts in ticks, so no jump of a clock and no late tick makes a jump in the commands.
    """

    def __init__(self, robot: Robot, dry_run: bool = False, read_setpoints: SetpointReader | None = None) -> None:
        self.robot, self.period = robot, 1 / robot.control_rate_hz
        self.motion, self.scheduler = CommandGenerator(robot, dry_run, read_setpoints), InferenceScheduler(self.period)
        self.leader = Leader(robot)  # For the owner to keep up to date.
        self.state, self.reason, self.warning, self.rollout = State.STOPPED, "", "", ""
        self.chunks = self.faults = self._stops = 0
        self._dry_run, self._pose = dry_run, ""
        self._has_begun = self._awaits_policy = False
        self._serial = self._ticks = 0
        self._asked_tick: int | None = None
        self._now, self._deadline, self._late_at = 0.0, 0.0, -inf

    def measure(
        self, positions: ArrayLike, fault: str | None = None, age: float = 0.0, velocities: ArrayLike = 0.0
    ) -> None:
        """The latest (joints,) readings, why they cannot be trusted if they cannot, and their age in seconds."""
        self.motion.watchdog.measure(np.array(positions, dtype=float), fault, age, velocities)

    def start(self, wait_for_policy: bool = False) -> None:
        """Open a rollout, or raise why not. With `wait_for_policy`, nothing ends it before its first chunk."""
        if self.state.in_rollout:
            return
        self._check_ready()
        self._enter(State.WAITING, "waiting for the policy")
        self.rollout, self._awaits_policy = token_hex(4), wait_for_policy

    def home(self, pose: str = "home") -> None:
        """Move slowly to a pose of the robot file, or raise why not. Joints that it does not name stay."""
        if pose not in self.robot.poses:
            raise UnknownNameError("pose", pose, self.robot.poses)
        if self.state.in_rollout:
            raise MohError("a rollout is under way; stop it first")
        self._check_ready()
        self._enter(State.HOMING, f"moving to {pose}")
        self._pose = pose

    def take_over(self) -> None:
        """Brake, and then follow the leader; or raise why not. Whatever moved the arm has ended either way."""
        if self.state.is_led:
            return
        if self.state.in_rollout:
            self._enter(State.TAKEOVER, "")
            self._awaits_policy = False
        elif self.state is State.HOMING:
            self.stop()
        if lost := self._find_leader_fault(self.robot.timeouts.leader):
            self.fault(lost)
            raise MohError(lost)
        if not self.state.in_rollout:
            self._check_ready()
            self._stops += 1  # So that no script goes on to its next motion.
            self._enter(State.TELEOP, "")

    def hand_back(self) -> None:
        """Brake, and then ask the policy from rest. Outside a rollout, this is a stop."""
        if self.state is State.TAKEOVER:
            self._enter(State.WAITING, "handed back")
        elif self.state is State.TELEOP:
            self.stop()

    def stop(self, reason: str = "") -> None:
        """End a rollout, a home move or teleoperation. A fault keeps its reason, and an emergency stop its latch."""
        self._stops += 1
        if self.state not in (State.FAULT, State.EMERGENCY_STOP):
            self._enter(State.STOPPED, reason)

    def emergency_stop(self, reason: str = "emergency stop") -> None:
        self._stops += 1
        self._enter(State.EMERGENCY_STOP, reason)

    def reset(self) -> None:
        """Release an emergency stop. The arm stays where it is."""
        if self.state is State.EMERGENCY_STOP:
            self._enter(State.STOPPED, "")

    def fault(self, reason: str) -> None:
        """Brake, and drop all that was planned or asked for."""
        if self.state is State.WAITING and self._awaits_policy:
            self._enter(State.WAITING, reason)
        elif self.state.is_active:
            self.faults += 1
            self._enter(State.FAULT, reason)

    def hold(self, rollout: str, reason: str, now: float) -> None:
        """The policy is alive but cannot observe."""
        if rollout == self.rollout and self.state is State.WAITING and self._awaits_policy:
            self.reason, self._deadline = reason, now + self.robot.timeouts.policy
        elif rollout == self.rollout and self.state.is_policy:
            self.fault(reason)

    def discard(self, rollout: str, reason: str) -> None:
        """The task has changed: brake, and ask again from rest. This is no fault."""
        if rollout == self.rollout and self.state.is_policy:
            self._enter(State.WAITING, reason)

    def interrupt(self, reason: str, sent: float = inf) -> None:
        """Trajectory controllers are running the stop after tick `sent`. Let them, and then go on from rest."""
        if self.motion.coast(sent):
            self._pause(reason)

    @property
    def request(self) -> Request | None:
        """The open request as of the last tick. It stays open, with one serial, until it is answered or given up."""
        motion = self.motion
        if self._asked_tick is None or motion.stream is None:
            return None
        speed = motion.pace * max(motion.scaling, PAUSED)
        return Request(self.rollout, self._serial, motion.stream.step, self._now, speed)

    @property
    def status(self) -> Status:
        return Status(self.state, self.rollout, self.reason, self.braking, self._stops)

    @property
    def braking(self) -> bool:
        return self.motion.source is None and not self.motion.at_rest

    @property
    def slowdown(self) -> str:
        """Why the motion is slower than the speed scale asks; empty if it is not."""
        scaling, pace = self.motion.scaling, self.motion.watchdog.pace
        if scaling < 1:
            return f"stop-and-go: the controller's speed scaling is {scaling:.2f}; speed_scale slows without stops"
        return f"the arm trails its commands, which are slowed to {pace:.0%}" if pace < 1 else self.scheduler.advice

    def submit(self, chunk: ActionChunk, now: float) -> bool:
        """Take the answer to the open request, and say so. Any other chunk is dropped, and a bad one is a fault."""
        request = chunk.request
        if self._asked_tick is None or (request.rollout, request.serial) != (self.rollout, self._serial):
            return False
        age, limit = now - request.stamp, self.robot.timeouts.observation
        self.scheduler.record(min((self._ticks - self._asked_tick) * self.period, max(age, 0.0) + FRAME_WAIT))
        self._asked_tick = None
        try:
            if not -1e-3 <= age <= limit:
                raise MohError(f"a chunk came {age:.2f} s after its observation; timeouts.observation is {limit:g} s")
            if timeline := self.motion.follow(chunk):
                self.scheduler.plan(timeline, len(chunk.values), chunk.rate_hz, self.motion.pace)
        except MohError as error:
            self.fault(str(error))
            return False
        self.state, self.reason, self._awaits_policy = State.RUNNING, str(self.motion.blocked or ""), False
        self.warning = "" if self._dry_run else self.motion.watchdog.check_progress(now)
        self.chunks += 1
        return True

    def tick(self, now: float, periods: int = 1) -> Array | None:
        """The command (joints,) that is in force from now, or None when nothing is to be sent.

        `periods` have passed since the last tick: more than one if this one is late.
        """
        motion, timeouts, gap, self._now = self.motion, self.robot.timeouts, now - self._now, now
        self._ticks += periods
        if motion.stream is not None and not 0 <= gap <= timeouts.joints_lost:
            self.fault(f"the command stream was interrupted for {gap:.2f} s")
        if motion.timing.look_ahead and motion.has_stalled(periods):
            self.interrupt(f"the command stream was {periods * self.period * 1e3:.0f} ms late")
        elif self._has_begun and (delay := max(gap, motion.watchdog.age)) > timeouts.joint_states:
            self._pause(
                f"the {'command stream was' if delay == gap else 'joint states were'} {delay * 1e3:.0f} ms late"
            )
        if self.state.is_led:
            self._watch_leader()
        if self.state.is_active and (reason := self._find_fault(now) if self._has_begun else self._begin(now)):
            self.fault(reason)
        command, reason = motion.advance(now, periods)
        if reason and self._has_begun:
            self.fault(reason)
        if (refusal := motion.take_refusal()) and self._has_begun:
            (self.fault if self.state is State.HOMING else self._pause)(str(refusal))

        if self.state.is_policy:
            self._ask_if_due(now)
        elif motion.has_settled and command is not None and not self.state.is_led:
            if self.state is State.HOMING and self._has_begun:
                self._enter(State.STOPPED, "")
            motion.release()
        return command

    def _enter(self, state: State, reason: str) -> None:
        self.motion.brake(stay_with_arm=self.state.is_active and not state.is_active)
        self.state, self.reason, self.warning = state, reason, ""
        self._asked_tick, self._has_begun = None, False

    def _pause(self, reason: str) -> None:
        """Brake, and then begin anew from rest whatever was under way. This is no fault."""
        if self.state.is_active:
            state = State.WAITING if self.state.is_policy else self.state
            self._enter(state, self.reason if state is State.HOMING else reason)

    def _find_leader_fault(self, timeout: float) -> str:
        if self._now - self.leader.seen_at <= timeout:
            return ""
        topics = ", ".join(self.robot.leader.joint_states)
        return f"no leader on {topics}: {self.leader.problem or 'it has fallen silent'}"

    def _watch_leader(self) -> None:
        """The arm waits for a leader that is late, and takes it up wherever it then is."""
        timeouts, motion = self.robot.timeouts, self.motion
        if lost := self._find_leader_fault(timeouts.leader):
            self.fault(lost)
        elif late := self._find_leader_fault(timeouts.joint_states):
            self._pause(late)
        elif motion.led:
            self.reason = str(motion.blocked or motion.led.note)

    def _check_ready(self) -> None:
        if self.state is State.EMERGENCY_STOP:
            raise MohError("the emergency stop is latched; reset it first")
        if self.state is State.HOMING:
            raise MohError("the arm is moving to a pose; wait, or stop it")
        if self.state is State.TELEOP:
            raise MohError("a person leads the arm; hand it back first")
        self.motion.check_ready()

    def _begin(self, now: float) -> str:
        """Begin the commands as soon as that can be done. Returns why it never can; else an empty string."""
        if self.motion.watchdog.age > self.robot.timeouts.joint_states:
            self._late_at = now
        if 0 <= now - self._late_at < BACKLOG:
            return self.motion.watchdog.input_fault
        if self.state.is_led and self._find_leader_fault(self.robot.timeouts.joint_states):
            return ""
        try:
            self._has_begun = self.motion.begin(now)
            if self._has_begun and self.state.is_led:
                self.motion.lead(self.leader)
            if self._has_begun and self.state is State.HOMING:
                self.motion.go_to(self.robot.poses[self._pose])
        except MohError as error:
            return str(error)
        return ""

    def _find_fault(self, now: float) -> str:
        if self._asked_tick is not None and now > self._deadline:
            silent = f"no chunk from the policy within {self.robot.timeouts.policy:g} s (timeouts.policy)"
            if not self._awaits_policy:
                return silent
            self.reason, self._asked_tick = silent, None  # Asked anew, in case the answer was lost.
        return self.motion.watchdog.input_fault

    def _ask_if_due(self, now: float) -> None:
        motion = self.motion
        if self._asked_tick is not None or not self._has_begun or motion.stream is None:
            return
        timeline = motion.timeline if motion.scaling == 1 and not motion.stream.coasting else None
        if motion.rested or (timeline is not None and self.scheduler.is_early_start(timeline, motion.pace)):
            self._serial += 1
            self._asked_tick, self._deadline = self._ticks, now + self.robot.timeouts.policy
            motion.note_request()


Executor = ChunkFollower  # The name by which scripts drive it.
