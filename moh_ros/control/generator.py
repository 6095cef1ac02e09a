"""Makes the commands: from where the controllers are, along a timeline or a leader, to a stop, and then to silence."""

from collections import deque
from collections.abc import Callable, Mapping
from itertools import cycle

import numpy as np

from moh_ros.control.following import JointWatchdog, Retreat
from moh_ros.control.guard import Guard, load_guard
from moh_ros.control.handover import Handover, is_gripping
from moh_ros.control.leader import Leader, LeaderTarget
from moh_ros.control.limits import Limits
from moh_ros.control.messages import ActionChunk, GuardAction, GuardEvent
from moh_ros.control.robot import Array, Robot
from moh_ros.control.stream import PAUSED, CommandStream, StreamTiming, TargetSource
from moh_ros.control.timeline import EASE_RATE_HZ, Timeline, ease, eased_timeline, first_timeline, splice
from moh_ros.errors import MohError

SETTLE = 0.25  # Seconds from the last moving command until the arm has come to rest too.

# The (joints,) positions that the controllers say they hold, with NaN where one says nothing of the kind; None while
# such a report is out of date.
SetpointReader = Callable[[], Array | None]


class CommandGenerator:
    """Knows nothing of rollouts or faults. In a `dry_run` the arm is not expected to follow."""

    def __init__(self, robot: Robot, dry_run: bool, read_setpoints: SetpointReader | None) -> None:
        self.limits, self.timing, self._home_speed = Limits(robot), StreamTiming(robot), robot.safety.home_speed
        self.watchdog, self.handover = JointWatchdog(robot, self.limits, self.timing.period), Handover(self.limits)
        self.guard: Guard | None = load_guard(robot)  # May be replaced while there is no stream.
        self.guard_events: deque[GuardEvent] = deque(maxlen=100)  # For the owner to take.
        self.blocked: GuardEvent | None = None  # Why the guard has cut the latest path short, if it has.
        self.speed = 1.0  # In (0, 1]; may be set at any time.
        self.scaling = 1.0  # The speed scaling of the slowest trajectory controller, in [0, 1]; likewise.
        self.stream: CommandStream | None = None  # None while nothing is sent.
        self.timeline: Timeline | None = None
        self.led: LeaderTarget | None = None  # In place of a timeline.
        self.resumed = np.zeros(len(robot.joint_names), bool)  # Where the stream began at what the controller held.
        self.rested = 0  # Ticks.
        unknown = np.full(len(robot.joint_names), np.nan)
        self._dry_run, self._read_setpoints = dry_run, read_setpoints or (lambda: unknown)
        self._retreat: Retreat | None = None
        self._turns = cycle(range(self.timing.stride))  # The guard clears a leader's goal some 100 times a second.
        self._led_event: GuardEvent | None = None
        self._interrupted = self._must_retreat = False
        self._lag = self._travel = np.zeros(len(unknown))

    @property
    def pace(self) -> float:
        """Seconds of the timeline that pass in a second of the stream."""
        return self.speed * self.watchdog.pace

    @property
    def source(self) -> TargetSource | None:
        """What the commands follow; None if they are to stop."""
        return self.timeline or self.led

    @property
    def at_rest(self) -> bool:
        """Whether the controllers have executed all that there is to do."""
        stream = self.stream
        return stream is None or (stream.at_rest and not stream.has_work(self.source or self._retreat))

    @property
    def has_settled(self) -> bool:
        return self.rested * self.timing.period >= SETTLE

    def check_ready(self) -> None:
        """Raise why no commands could begin now."""
        if self.stream is None:
            self._find_held()
        else:
            self.watchdog.require_pose()

    def begin(self, now: float) -> bool:
        """Once the commands rest, begin new ones at what the controllers hold, or else at the measured pose.

        Returns whether they have begun, and raises if they cannot.
        """
        if not self.at_rest:
            return False
        self.release()
        if (held := self._find_held()) is None:
            return False
        self.resumed = np.isfinite(held)
        position = np.where(self.resumed, held, self.watchdog.positions)
        self.stream, self.rested = CommandStream(self.limits, self.timing, position, self.guard), 0
        self.watchdog.restart(position, now)
        self.handover.begin()
        self._note(self.guard.begin(position) if self.guard else None)
        self._travel = np.zeros(len(position))
        return True

    def release(self) -> None:
        """Fall silent, so that teleoperation may take over."""
        if self.stream is not None and not self._dry_run:
            self.handover.remember(self.stream.position, self.watchdog.positions)
        self.stream = self._retreat = None
        self._interrupted = self._must_retreat = False

    def go_to(self, pose: Mapping[str, float]) -> None:
        """From a new stream's start, at home speed; or raise. A pose that moves the arm leaves a grip as it is."""
        assert self.stream is not None
        limits, position = self.limits, self.stream.origin
        goal = np.array([pose.get(*joint) for joint in zip(limits.names, position, strict=True)])
        if any(name in pose for name in np.array(limits.names)[~limits.grippers]):
            goal = np.where(is_gripping(limits, position, self.watchdog.positions), position, goal)
        path = self.clear_path(ease(limits, position, goal, self._home_speed), EASE_RATE_HZ)
        if self.blocked:
            raise MohError(f"{self.blocked}; move the arm round it by another pose, or by hand")
        self.timeline = eased_timeline(limits, self.timing.period, path)

    def lead(self, leader: Leader) -> None:
        """From a new stream's start, move as `leader` does."""
        assert self.stream is not None
        self.led = LeaderTarget(leader, self.limits, self.timing.period, self.stream.origin, self.clear_path)
        self._led_event = None

    def clear_path(self, path: Array, rate_hz: float) -> Array:
        """What the guard leaves of `path` (points, joints), which begins at the commands. This sets `blocked`."""
        path, event = self.guard.clear_path(path, rate_hz) if self.guard else (path, None)
        self.blocked = event if event and event.action is GuardAction.ENDED else None
        if self.led is None or event != self._led_event:  # A leader's paths come at every tick.
            self._note(event)
        self._led_event = event
        return path

    def note_request(self) -> None:
        """The next chunk will be planned from about what is measured now."""
        if self.stream is not None and not self._dry_run:
            self._lag = np.nan_to_num(self.stream.position - self.watchdog.positions)

    def follow(self, chunk: ActionChunk) -> Timeline | None:
        """Go on along what is left of `chunk`, or raise why not. Returns the new timeline; None if nothing is left."""
        assert self.stream is not None
        limits, period, last, origin = self.limits, self.timing.period, self.timeline, self.stream.origin
        actions, is_velocity = limits.validate(chunk)
        position, velocity = last.motion() if last else (origin, np.zeros_like(origin))
        executed = max(last.step - chunk.request.step, 0.0) if last else 0.0
        spliced = splice(limits, actions, is_velocity, executed, position, velocity, self._lag, chunk.rate_hz)
        if spliced is None:
            return None
        path = self.clear_path(spliced[1], chunk.rate_hz)
        if len(path) < 2:
            return None
        ahead = spliced[0][: len(path)]
        if last is None:
            self.timeline = first_timeline(limits, period, ahead, path, chunk.rate_hz, self._home_speed)
        else:
            self.timeline = Timeline(limits, period, last.step + ahead, path, chunk.rate_hz, last.target)
        self.watchdog.note_asked(self._travel)
        self._travel, self.rested = np.where(is_velocity | bool(self.blocked), 0.0, actions[-1] - actions[0]), 0
        return self.timeline

    def brake(self, stay_with_arm: bool) -> None:
        """Drop the source. With `stay_with_arm`, the commands then return to an arm that has fallen behind them."""
        self._must_retreat |= stay_with_arm and self.watchdog.fell_behind
        self.timeline = self.led = None

    def coast(self, sent: float) -> bool:
        """Leave the trajectory controllers to run the stop after tick `sent`. Returns whether that is news."""
        if self.stream is None or self._interrupted:
            return False
        self.stream.coast(sent)
        self._interrupted = True
        return True

    def take_refusal(self) -> GuardEvent | None:
        """Why the guard has stopped the commands, once. That is the end of their source."""
        if (stream := self.stream) is None or stream.coasting or not (refusal := stream.refused):
            return None
        self._note(refusal)
        self.timeline = self.led = self._retreat = stream.refused = None
        return refusal

    def has_stalled(self, periods: int) -> bool:
        """Whether the controllers have stopped a motion by themselves in the `periods` since the last tick."""
        stream = self.stream
        return periods >= self.timing.stall and stream is not None and not stream.at_rest and not stream.coasting

    def advance(self, now: float, periods: int) -> tuple[Array | None, str]:
        """The command (joints,) in force from now, or None for silence; and why the arm does not follow, if so."""
        if (stream := self.stream) is None:
            return None, ""
        if self.guard:
            self.guard.measured = self.watchdog.positions
        if self.has_stalled(periods):  # A forward controller has stood at its last command.
            stream.hold(stream.position)
        periods = periods if self.timing.look_ahead and not stream.at_rest else 1
        if self.led and next(self._turns) == 0:
            self.led.read(self.pace * self.scaling)
        stream.advance(self.source or self._retreat, self.pace, periods, self.scaling)
        if stream.coasting and self.source is None:
            self._cut_short(stream)
        command = stream.position
        reason = "" if self._dry_run else self.watchdog.check(command, now)
        if self._interrupted and not stream.coasting:  # Only the controllers know exactly where their stop ended.
            self.release()
            return None, ""
        if self._must_retreat and stream.at_rest:
            self._must_retreat, self._retreat = False, self.watchdog.retreat(command, now)
        self.rested = self.rested + 1 if self.at_rest else 0
        return command, reason

    def _note(self, event: GuardEvent | None) -> None:
        if event:
            self.guard_events.append(event)

    def _find_held(self) -> Array | None:
        """As `Handover.held`; None while a controller's report is out of date."""
        measured, reported = self.watchdog.require_pose(), self._read_setpoints()
        if reported is None:
            return None
        held = self.handover.held(measured, reported)
        self.watchdog.require_rest(np.isnan(held) & (not self._dry_run))
        return held

    def _cut_short(self, stream: CommandStream) -> None:
        """The motion has been ended while a scaled controller still has some of it."""
        if self.scaling < PAUSED:
            reported, own = self._read_setpoints(), stream.position  # The controller knows better where it has paused.
            stream.hold(own if reported is None else np.where(np.isnan(reported), own, reported))
            self._retreat, self._must_retreat, self._interrupted = None, False, False
        elif self._retreat is None:
            stream.cut(self.scaling)
