"""moh_streamer: drives the executor at the control rate. It loads no model and sees no image."""

from collections.abc import Callable
from functools import partial
from math import inf
from time import monotonic
from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus
from std_msgs.msg import Bool, Header
from trajectory_msgs.msg import JointTrajectory

from moh_ros.control.executor import Executor
from moh_ros.control.messages import State
from moh_ros.control.robot import load_robot
from moh_ros.data.joints import JointStates
from moh_ros.errors import MohError, UnknownNameError
from moh_ros.ros import protocol
from moh_ros.ros.graph import listens, real_arm, simulator_alone
from moh_ros.ros.joint_feed import JointFeed
from moh_ros.ros.matching import MatchingSubscription
from moh_ros.ros.node import ERROR, LATCHED, LATEST, OK, WARN, Health, MohNode
from moh_ros.ros.parameters import Parameters
from moh_ros.ros.streamer.cadence import Cadence
from moh_ros.ros.streamer.outputs import DryRun, Output, make_output
from moh_ros.ros.streamer.settings import StreamerSettings

EXIT_TIMEOUT = 3.0


class StreamerNode(MohNode):
    priority = 20  # Under the controller manager's 50, and under the kernel's interrupt threads.

    def __init__(self, **options: Any) -> None:
        super().__init__("moh_streamer", **options)
        self._settings = Parameters(self, StreamerSettings, self._retune)
        settings = self._settings.value
        self._robot = robot = load_robot(settings.robot)
        self._control = control = Executor(robot, settings.dry_run)
        self._retune(settings)
        self._joints, self._cadence = JointStates(robot.joint_names), Cadence(control.period)
        self._feed = JointFeed(self, robot, self._joints)
        self._outputs: list[Output] = (
            [DryRun(self, control)]
            if settings.dry_run
            else [make_output(self, control, group) for group in robot.groups.values()]
        )
        self._obstacle, self._rival, self._muted = "starting", "", True
        self._autostart, self._button_pressed = settings.autostart, False
        self._ticked_at, self._repeat_at, self._exit_at = -inf, -inf, inf
        self._asked: tuple[str, int] | None = None
        self._told = control.status
        self._logged_faults = 0

        self._requests = self.create_publisher(Header, protocol.REQUEST, LATEST)
        self._status = self.create_publisher(DiagnosticStatus, protocol.STATUS, LATCHED)
        self.create_subscription(JointTrajectory, protocol.CHUNK, self._on_chunk, LATCHED)
        self.create_subscription(DiagnosticStatus, protocol.HOLD, self._on_hold, 10)
        # The latched subscription hears a button that was pressed before this node started.
        self.create_subscription(Bool, protocol.EMERGENCY_STOP, self._on_button, LATCHED)
        MatchingSubscription(self, Bool, protocol.EMERGENCY_STOP, self._on_button, depth=10)
        services: dict[str, Callable[[], None]] = {
            protocol.START: control.start,
            protocol.STOP: control.stop,
            protocol.HOME: lambda: control.home(self._settings.value.home_pose),
            protocol.RESET: self._reset,
        }
        for name, act in services.items():
            self.offer(name, partial(self._obey, act))
        (self.create_timer if self.uses_sim_time else self.every)(control.period, self._tick)
        self.now_and_then(self._supervise)
        self._status.publish(protocol.encode_status(self._told))

    def _tick(self) -> None:
        now = self._ticked_at = monotonic()
        self._measure(now)
        clock = self.get_clock().now().nanoseconds / 1e9 if self.uses_sim_time else now
        for _ in range(self._cadence.ticks_due(clock)):
            command = self._control.tick(now)
            if command is not None and not self._muted and not (self._rival and self._control.at_rest):
                for output in self._outputs:
                    output.send(command, now)
        request = self._control.request
        if request and ((request.rollout, request.serial) != self._asked or now >= self._repeat_at):
            self._asked, self._repeat_at = (request.rollout, request.serial), now + 0.75 * protocol.REPEAT
            self._requests.publish(protocol.encode_request(request, self.get_clock().now().to_msg()))
        # A reason that counts seconds changes with every tick, so a new reason alone waits for the supervision.
        if self._control.state is not self._told.state or self._control.braking != self._told.braking:
            self._tell()

    def _measure(self, now: float) -> None:
        """Whatever stands between the arm and a command makes its state unusable, and so is a fault like any other."""
        self._feed.refresh(now)
        fault = self._joints.fault(now, self._robot.timeouts.joint_states) or self._obstacle
        if self.uses_sim_time and now - self._ticked_at > self._robot.timeouts.joint_states:
            fault = "use_sim_time is set, but /clock does not advance"
            self._control.fault(fault)
        self._control.measure(self._joints.positions, self._rival or fault)

    def _inspect(self) -> None:
        """Look at the graph, which is too slow for each tick."""
        topics = self._robot.joint_states
        self._muted = self._robot.simulated and not simulator_alone(self, topics)
        self._rival = next(filter(None, (output.rival() for output in self._outputs)), "")
        self._obstacle = next(filter(None, [output.obstacle() for output in self._outputs]), "")
        if self._muted:
            other = real_arm(self, topics)
            self._obstacle = f"robot {self._robot.name} is simulated, but {other or 'moh_sim is not there'}"
        self._measure(monotonic())

    def _supervise(self) -> None:
        """Runs on the steady clock, ticks or no ticks."""
        now = monotonic()
        self._inspect()
        if self._autostart and listens(self, "moh_policy", protocol.REQUEST):
            try:
                self._control.start(patient=True)
                self._autostart = False
            except MohError as error:
                self.get_logger().warning(f"autostart waits: {error}", skip_first=True, throttle_duration_sec=3.0)
        if now > self._exit_at + EXIT_TIMEOUT or (now > self._exit_at and self._control.at_rest):
            self.finish()
        self._tell()

    def _on_chunk(self, message: JointTrajectory) -> None:
        try:
            self._control.submit(protocol.decode_chunk(message), monotonic())
        except MohError as error:
            if message.header.frame_id.startswith(f"{self._control.rollout}/"):
                self._control.fault(str(error))

    def _on_hold(self, message: DiagnosticStatus) -> None:
        hold = protocol.decode_hold(message)
        if hold.is_fault:
            self._control.hold(hold.rollout, hold.reason, monotonic())
        else:
            self._control.discard(hold.rollout, hold.reason)

    def _on_button(self, message: Bool) -> None:
        self._button_pressed = message.data
        if message.data and self._control.state is not State.EMERGENCY_STOP:
            self._autostart = False
            self._control.emergency_stop()

    def _obey(self, act: Callable[[], None]) -> str:
        if self._exit_at < inf:
            raise MohError("the streamer is shutting down")
        self._inspect()
        act()
        self._autostart = False
        self._tell()
        return self._control.state.value

    def _reset(self) -> None:
        topic = self.resolve_topic_name(protocol.EMERGENCY_STOP)
        if self._button_pressed and self.count_publishers(topic):
            raise MohError(f"{topic} still says true; release the button first")
        self._control.reset()

    def _retune(self, settings: StreamerSettings) -> None:
        if settings.home_pose not in ("home", *self._robot.poses):
            raise UnknownNameError("home_pose", settings.home_pose, self._robot.poses)
        self._control.speed = settings.speed_scale

    def interrupt(self) -> None:
        self._autostart, self._exit_at = False, monotonic() + 0.1
        self._control.stop("shutting down")

    def _tell(self) -> None:
        status = self._control.status
        if status == self._told:
            return
        before, self._told = self._told, status
        self._status.publish(protocol.encode_status(status))
        if before.state is not status.state:
            line = f"{status.state.value}: {status.reason}" if status.reason else status.state.value
            if self._control.faults > self._logged_faults or status.state is State.EMERGENCY_STOP:
                self.get_logger().warning(line)
            else:
                self.get_logger().info(line)
            self._logged_faults = self._control.faults
            self.publish_health()

    def health(self) -> Health:
        control = self._control
        note = control.reason or control.watch.input_fault
        if control.state is State.RUNNING:
            note = control.warning or control.pacing.advice
        elif not note and self._autostart:
            note = "autostart waits for the policy"
        failed = control.state in (State.FAULT, State.EMERGENCY_STOP)
        level = ERROR if failed else WARN if note and control.state is not State.HOMING else OK
        values = {
            "state": control.state.value,
            "reason": note,
            "rollout": control.rollout,
            "dry_run": self._settings.value.dry_run,
            "speed_scale": control.speed,
            "chunks": control.chunks,
            "faults": control.faults,
            "latency_ms": control.pacing.latency * 1e3,
            "joint_states_age_ms": self._joints.age(monotonic()) * 1e3,
            "tick_jitter_p99_ms": self._cadence.jitter * 1e3,
            "ticks_lost": int(self._cadence.lost / control.period),
        }
        return Health(level, f"{control.state.value}: {note}" if note else control.state.value, values)
