"""moh_streamer: drives the chunk follower at the control rate. It loads no model and sees no image."""

from collections.abc import Callable
from functools import partial
from math import inf
from time import monotonic, monotonic_ns, sleep
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from std_msgs.msg import Header
from trajectory_msgs.msg import JointTrajectory

from moh_ros import protocol
from moh_ros.control.executor import ChunkFollower
from moh_ros.control.messages import State
from moh_ros.control.robot import Array, load_robot
from moh_ros.data.joints import JointStates
from moh_ros.errors import MohError, UnknownNameError
from moh_ros.ros.graph import listens, recorder_is_ready
from moh_ros.ros.joint_feed import JointFeed
from moh_ros.ros.node import ERROR, LATCHED, LATEST, OK, WARN, Health, MohNode
from moh_ros.ros.parameters import Parameters
from moh_ros.ros.settings import StreamerSettings
from moh_ros.ros.streamer.cadence import Cadence
from moh_ros.ros.streamer.emergency_stop import EmergencyStop
from moh_ros.ros.streamer.gripper_output import GripperAction
from moh_ros.ros.streamer.guarding import Guarding
from moh_ros.ros.streamer.leader_input import LeaderInput
from moh_ros.ros.streamer.outputs import CommandTopic, ForwardPosition, Interbotix, Output
from moh_ros.ros.streamer.peers import Peers
from moh_ros.ros.streamer.trajectory_output import Trajectory

EXIT_TIMEOUT = 3.0
PHASE = 0.15  # The share of a period by which a tick follows the controller manager's cycle.
OUTPUTS: dict[str, type[Output]] = {
    "forward_position": ForwardPosition,
    "joint_trajectory": Trajectory,
    "gripper_command": GripperAction,
    "parallel_gripper_command": GripperAction,
    "interbotix_group": Interbotix,
    "interbotix_single": Interbotix,
}


class StreamerNode(MohNode):
    priority = 20  # Under the controller manager's 50, and under the kernel's interrupt threads.

    def __init__(self, **options: Any) -> None:
        super().__init__("moh_streamer", **options)
        self._settings = Parameters(self, StreamerSettings, self._retune)
        settings = self._settings.value
        self._robot = robot = load_robot(settings.robot)
        self._follower = follower = ChunkFollower(
            robot, settings.dry_run, None if settings.dry_run else self._read_setpoints
        )
        self._retune(settings)
        self._joints, self._cadence = JointStates(robot.joint_names), Cadence(follower.period)
        self._feed = JointFeed(self, robot, self._joints)
        self._read_clock = (lambda: self.get_clock().now().nanoseconds) if self.uses_sim_time else monotonic_ns
        groups = [] if settings.dry_run else robot.groups.values()
        self._outputs = [OUTPUTS[group.output](self, follower, group, self._read_clock) for group in groups]
        self._command_topic = CommandTopic(self, robot, settings.dry_run)
        self._peers, self._emergency = Peers(self, robot), EmergencyStop(self)
        self._guarding = Guarding(self, follower)
        take_over = partial(self._move, follower.take_over)
        self._leader = LeaderInput(
            self, follower, lambda is_pressed: self._handle_service(take_over if is_pressed else follower.hand_back)
        )
        self._autostart = settings.autostart
        self._ticked_at, self._repeat_at, self._exit_at, self._cycle_at = -inf, -inf, inf, 0.0
        self._asked: tuple[str, int] | None = None
        self._logged_faults = 0

        self._requests = self.create_publisher(Header, protocol.REQUEST, LATEST)
        self._status = self.create_publisher(DiagnosticStatus, protocol.STATUS, LATCHED)
        self.create_subscription(JointTrajectory, protocol.CHUNK, self._on_chunk, LATCHED)
        self.create_subscription(DiagnosticStatus, protocol.HOLD, self._on_hold, 10)
        services: dict[str, Callable[[], None]] = {
            protocol.START: partial(self._move, follower.start),
            protocol.HOME: partial(self._move, lambda: follower.home(self._settings.value.home_pose)),
            protocol.TAKE_OVER: take_over,
            protocol.HAND_BACK: follower.hand_back,
            protocol.STOP: follower.stop,
            protocol.EMERGENCY_STOP: self._latch,
            protocol.RESET: self._reset,
        }
        for name, act in services.items():
            self.create_trigger_service(name, partial(self._handle_service, act))
        self._timer = (self.create_timer if self.uses_sim_time else self.create_steady_timer)(
            follower.period, self._tick
        )
        self.add_periodic_check(self._supervise)
        self._inspect()
        self._published = follower.status
        self._status.publish(protocol.encode_status(self._published))

    def _tick(self) -> None:
        follower, now = self._follower, monotonic()
        self._ticked_at = now
        if not (periods := self._cadence.advance(self._read_clock())):
            return
        self._measure(now)
        if (command := follower.tick(now, periods)) is not None and self._peers.arm is not None:
            for output in self._outputs:
                output.send(command, self._cadence.tick_ns)
            self._command_topic.send(command, is_led=follower.motion.led is not None)
        request = follower.request
        if request and ((request.rollout, request.serial) != self._asked or now >= self._repeat_at):
            self._asked, self._repeat_at = (request.rollout, request.serial), now + 0.75 * protocol.REPEAT
            self._requests.publish(protocol.encode_request(request, self.get_clock().now().to_msg()))
        self._guarding.publish_events()
        # A reason that counts seconds changes with every tick, so a new reason alone waits for the supervision.
        if follower.state is not self._published.state or follower.braking != self._published.braking:
            self._publish_status()

    def _measure(self, now: float) -> None:
        """Whatever stands between the arm and a command makes its state unusable, and so is a fault like any other."""
        follower, timeout = self._follower, self._robot.timeouts.joints_lost
        if self._emergency.poll():
            self._latch()
        self._leader.refresh(now)
        arrivals = self._feed.refresh(now)
        for arrival in arrivals:
            if self._robot.joint_names[0].removeprefix(arrival.prefix) in arrival.names:
                self._cycle_at = now - arrival.age_ns / 1e9
        reasons = [output.listen(arrivals) for output in self._outputs]
        follower.motion.scaling = min([output.scaling for output in self._outputs], default=1.0)
        fault = (
            self._peers.conflict or self._peers.mismatch or self._guarding.problem or self._joints.fault(now, timeout)
        )
        if self.uses_sim_time and now - self._ticked_at > timeout:
            fault = "use_sim_time is set, but /clock does not advance"
            follower.fault(fault)
        fault = fault or next(filter(None, reasons), "")
        follower.measure(self._joints.positions, fault, self._joints.age(now), self._joints.velocities)

    def _read_setpoints(self) -> Array | None:
        setpoints = [output.read_setpoint() for output in self._outputs]
        known = [setpoint for setpoint in setpoints if setpoint is not None]
        return np.concatenate(known) if len(known) == len(setpoints) else None

    def _inspect(self) -> None:
        """Look at the graph, which is too slow for each tick."""
        self._peers.inspect()
        self._guarding.inspect()
        if self._peers.arm is not None and self._emergency.restore(self._peers.arm):
            self._latch("emergency stop, latched before this streamer started")
        if self._follower.state is State.EMERGENCY_STOP:
            self._emergency.save()
        for output in self._outputs:
            output.inspect()
        self._measure(monotonic())

    def _supervise(self) -> None:
        """Runs on the steady clock, ticks or no ticks."""
        now = monotonic()
        self._inspect()
        if self._autostart and self._has_peers():
            try:
                self._move(partial(self._follower.start, wait_for_policy=True))
                self._autostart = False
            except MohError as error:
                self.get_logger().warning(f"autostart waits: {error}", skip_first=True, throttle_duration_sec=3.0)
        if now > self._exit_at + EXIT_TIMEOUT or (now > self._exit_at and self._follower.motion.at_rest):
            self.finish()
        self._publish_status()

    def _has_peers(self) -> bool:
        is_recorded = not self._settings.value.record or recorder_is_ready(self)
        return is_recorded and listens(self, "moh_policy", protocol.REQUEST)

    def _on_chunk(self, message: JointTrajectory) -> None:
        try:
            self._follower.submit(protocol.decode_chunk(message), monotonic())
        except MohError as error:
            if message.header.frame_id.startswith(f"{self._follower.rollout}/"):
                self._follower.fault(str(error))

    def _on_hold(self, message: DiagnosticStatus) -> None:
        hold = protocol.decode_hold(message)
        if hold.is_fault:
            self._follower.hold(hold.rollout, hold.reason, monotonic())
        else:
            self._follower.discard(hold.rollout, hold.reason)

    def _handle_service(self, act: Callable[[], None]) -> str:
        act()
        self._autostart = False
        self._publish_status()
        return self._follower.state.value

    def _move(self, begin: Callable[[], None]) -> None:
        if self._exit_at < inf:
            raise MohError("the streamer is shutting down")
        self._inspect()
        begin()
        self._guarding.warn_if_unguarded()
        if self._follower.motion.stream is None and not self.uses_sim_time:
            # Ticks at the edge of a forward controller's cycle would reach it now twice, and now not at all.
            period = self._follower.period
            sleep((self._cycle_at + PHASE * period - monotonic()) % period)
            self._timer.reset()
            self._cadence.restart()

    def _latch(self, reason: str = "emergency stop") -> None:
        self._autostart = False
        if self._follower.state is not State.EMERGENCY_STOP:
            self._follower.emergency_stop(reason)
        self._emergency.save()

    def _reset(self) -> None:
        self._inspect()
        self._emergency.release()
        self._follower.reset()

    def _retune(self, settings: StreamerSettings) -> None:
        if settings.home_pose not in ("home", *self._robot.poses):
            raise UnknownNameError("home_pose", settings.home_pose, self._robot.poses)
        self._follower.motion.speed = settings.speed_scale

    def interrupt(self) -> None:
        self._autostart, self._exit_at = False, monotonic() + 0.1
        self._follower.stop("shutting down")

    def _publish_status(self) -> None:
        status = self._follower.status
        if status == self._published:
            return
        before, self._published = self._published, status
        self._status.publish(protocol.encode_status(status))
        if before.state is not status.state:
            line = f"{status.state.value}: {status.reason}" if status.reason else status.state.value
            if self._follower.faults > self._logged_faults or status.state is State.EMERGENCY_STOP:
                self.get_logger().warning(line)
            else:
                self.get_logger().info(line)
            self._logged_faults = self._follower.faults
            self.publish_health()

    def health(self) -> Health:
        follower = self._follower
        note = follower.reason or follower.motion.watchdog.input_fault
        if follower.state is State.RUNNING:
            note = follower.reason or follower.warning or follower.slowdown
        elif not note and self._autostart:
            note = "autostart waits for the policy" + " and the recorder" * bool(self._settings.value.record)
        failed = follower.state in (State.FAULT, State.EMERGENCY_STOP)
        level = ERROR if failed else WARN if note and follower.state is not State.HOMING else OK
        values = {
            "state": follower.state.value,
            "reason": note,
            "rollout": follower.rollout,
            "dry_run": self._settings.value.dry_run,
            "speed_scale": follower.motion.speed,
            "controller_scaling": follower.motion.scaling,
            "chunks": follower.chunks,
            "faults": follower.faults,
            "guard": self._guarding.state,
            "guard_actions": self._guarding.actions,
            "latency_ms": follower.scheduler.latency * 1e3,
            "joint_states_age_ms": self._joints.age(monotonic()) * 1e3,
            "tick_jitter_p99_ms": self._cadence.jitter * 1e3,
            "ticks_lost": self._cadence.missed,
        }
        return Health(level, f"{follower.state.value}: {note}" if note else follower.state.value, values)
