"""moh_recorder: one bag for each rollout or, in teleoperation, for each demonstration."""

import json
import math
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rcl_interfaces.msg import ParameterEvent
from rclpy.serialization import deserialize_message, serialize_message
from sensor_msgs.msg import JointState
from std_msgs.msg import Bool, Float64, Float64MultiArray, Header, String
from trajectory_msgs.msg import JointTrajectory
from visualization_msgs.msg import MarkerArray

from moh_ros import protocol
from moh_ros.control.robot import Robot, load_robot
from moh_ros.data.bags.reader import Entry
from moh_ros.data.commands import recorded_topic
from moh_ros.data.labels import add_label
from moh_ros.data.messages import typestore
from moh_ros.errors import MohError
from moh_ros.outcomes import VERDICTS
from moh_ros.ros.adaptive_qos import AdaptiveQosSubscription
from moh_ros.ros.arguments import LOST_RECORDING, REFUSED
from moh_ros.ros.description_feed import DescriptionFeed
from moh_ros.ros.interfaces import command_type
from moh_ros.ros.node import ERROR, LATCHED, LATCHED_QUEUE, OK, Health, MohNode
from moh_ros.ros.parameters import Parameters
from moh_ros.ros.policy.sensors import image_type
from moh_ros.ros.recorder.recording import Recording, clear_empty_bags, make_folder
from moh_ros.ros.settings import RecorderSettings
from moh_ros.tasks import instruction, require_task

BRAKING = 3.0  # Seconds that an interrupted recorder waits for the rollout to end.
OUTCOME_WAIT = 1.0  # Seconds that a bag stays open for the ending, which may follow the rollout's end.
DISCOVERY = 5.0  # Seconds that it waits for a silent sensor, which the model may not need, before it is ready.
ENDING = (protocol.RESULT, protocol.OUTCOME)


def recorded_topics(robot: Robot) -> dict[str, type]:
    """All but the latched ones and those of a rollout's ending."""
    return {
        **{camera.topic: image_type(camera) for camera in robot.cameras.values()},
        **dict.fromkeys((*robot.joint_states, protocol.COMMAND), JointState),
        **{recorded_topic(group): command_type(group) for group in robot.groups.values()},
        protocol.REQUEST: Header,
        protocol.CHUNK: JointTrajectory,
        protocol.HOLD: DiagnosticStatus,
        protocol.GUARD: DiagnosticStatus,
        protocol.EMERGENCY_STOP: Bool,
        protocol.DISAGREEMENT: Float64MultiArray,
        protocol.SCORES: Float64MultiArray,
        protocol.THRESHOLD: Float64,
        protocol.GATE_WEIGHTS: Float64MultiArray,
        protocol.INFERENCE: DiagnosticArray,
        protocol.MARKERS: MarkerArray,
        "/diagnostics": DiagnosticArray,
        "/parameter_events": ParameterEvent,
    }


class RecorderNode(MohNode):
    def __init__(self, **options: Any) -> None:
        super().__init__("moh_recorder", **options)
        self._settings = Parameters(self, RecorderSettings, self._check)
        settings = self._settings.value
        self._check(settings)
        self._robot, self._recording = load_robot(settings.robot), Recording(make_folder(settings.record))
        self._description = DescriptionFeed(self, self._robot)
        clear_empty_bags(self._recording.folder)
        self._texts = {protocol.TASK_TOPIC: "", protocol.INFO_TOPIC: "{}"}
        self._rollout, self._saved = "", 0
        self._heard: dict[str, float] = {}
        self._deadline: float | None = None
        self._unheard = {protocol.TASK_TOPIC, protocol.INFO_TOPIC, protocol.STATUS}
        self._ready_by: float | None = None
        self._is_ready = False
        self._awaited = set(ENDING)
        self._last_bag: Path | None = None
        self._closed = self.create_publisher(KeyValue, protocol.BAG, 10)
        self._close_by = math.inf
        self.closing.callback(self._end_rollout)
        typestore()  # Slow the first time, so not at the start of a bag.
        for topic, message_type in recorded_topics(self._robot).items():
            depth = 10 if "Image" in message_type.__name__ else 200
            AdaptiveQosSubscription(self, message_type, topic, partial(self._add, topic, message_type), depth, raw=True)
        if settings.role == "teleop":
            self.create_trigger_service(protocol.RECORD_START, self._start_demonstration)
            self.create_trigger_service(protocol.RECORD_STOP, self._close)
            self.create_trigger_service(protocol.RECORD_DISCARD, self._discard)
            # So that training knows of a fault in a demonstration that a leader gives through the streamer.
            add_status = partial(self._add, protocol.STATUS, DiagnosticStatus)
            self.create_subscription(DiagnosticStatus, protocol.STATUS, add_status, LATCHED_QUEUE, raw=True)
        else:
            for topic in self._texts:
                self.create_subscription(String, topic, partial(self._on_text, topic), LATCHED, raw=True)
            self.create_subscription(DiagnosticStatus, protocol.STATUS, self._on_status, LATCHED_QUEUE, raw=True)
            self.create_steady_timer(0.1, self._watch_streamer)
            self.add_periodic_check(self._announce_readiness)

    def health(self) -> Health:
        recording = self._recording
        values = {"folder": recording.folder, "bags": self._saved}
        if recording.fault:
            return Health(ERROR, recording.fault, values)
        return Health(OK, f"recording {recording.bag.path.name}" if recording.bag else "waiting", values)

    def interrupt(self) -> None:
        self._deadline = time.monotonic() + BRAKING
        if not self._rollout:
            self.finish()

    def finish(self, status: int = 0) -> None:
        self._end_rollout()
        super().finish(status or LOST_RECORDING * self._recording.has_failed)

    def _check(self, settings: RecorderSettings) -> None:
        if settings.role == "teleop":
            require_task(settings.task)

    def _add(self, topic: str, message_type: type, data: bytes) -> None:
        name = f"{message_type.__module__.split('.')[0]}/msg/{message_type.__name__}"
        self._heard[topic] = time.monotonic()
        # Not remapped, so that the bag has the names of the robot description that it carries.
        topic = self.resolve_topic_name(topic, only_expand=True)
        self._recording.add(Entry(topic, name, self.get_clock().now().nanoseconds, data))

    def _on_text(self, topic: str, data: bytes) -> None:
        self._texts[topic] = deserialize_message(data, String).data
        self._unheard.discard(topic)
        if self._recording.bag:
            self._add(f"/{topic}", String, data)  # Where the bag has its opening texts, in any namespace.

    def _on_status(self, data: bytes) -> None:
        status = protocol.decode_status(deserialize_message(data, DiagnosticStatus))
        self._unheard.discard(protocol.STATUS)
        if status.state.in_rollout and status.rollout != self._rollout:
            self._end_rollout()
            self._rollout = status.rollout
            info = {**json.loads(self._texts[protocol.INFO_TOPIC]), "rollout": status.rollout}
            with suppress(MohError):  # It has been logged.
                self._open(self._texts[protocol.TASK_TOPIC], info)
        if self._rollout:
            self._add(protocol.STATUS, DiagnosticStatus, data)
            if not status.state.in_rollout and not status.braking:
                self._close_by = min(self._close_by, time.monotonic() + OUTCOME_WAIT)
                self._close_if_due()

    def _on_ending(self, topic: str, data: bytes) -> None:
        """A judgement that comes between two bags is the earlier one's label."""
        if self._rollout:
            self._add(topic, String, data)
            self._awaited.discard(topic)
            self._close_if_due()
        elif self._last_bag and (label := deserialize_message(data, String).data.strip().lower()) in VERDICTS:
            try:
                add_label(self._last_bag, label)
                self.get_logger().info(f"{self._last_bag}: {label}")
            except (MohError, OSError) as error:
                self.get_logger().error(f"the label {label} is not stored: {error}")

    def _close_if_due(self) -> None:
        if time.monotonic() > self._close_by or (not self._awaited and self._close_by < math.inf):
            self._end_rollout()
            self._require_folder()

    def _require_folder(self) -> None:
        """Ends the launch, now that the arm rests, if the next rollout could not be recorded."""
        try:
            make_folder(self._recording.folder)
        except MohError as error:
            self.get_logger().error(f"{error}. The launch ends, so that no more rollouts go unrecorded")
            self.finish(REFUSED)

    def _announce_readiness(self) -> None:
        """Discovery can take seconds, and an automatic start waits for it: see `recorder_is_ready`."""
        if self._is_ready or self._unheard:
            return
        self._ready_by = self._ready_by or time.monotonic() + DISCOVERY
        if (silent := self._silent_sensors()) and time.monotonic() < self._ready_by:
            return
        if silent:
            self.get_logger().warning(f"nothing comes on {silent}, so the bags will lack it")
        self._is_ready = True
        for topic in ENDING:
            self.create_subscription(String, topic, partial(self._on_ending, topic), 10, raw=True)

    def _silent_sensors(self) -> str:
        sensors = [*(camera.topic for camera in self._robot.cameras.values()), *self._robot.joint_states]
        since = time.monotonic() - max(self._robot.timeouts.camera, self._robot.timeouts.joint_states)
        return ", ".join(self.resolve_topic_name(topic) for topic in sensors if self._heard.get(topic, since) <= since)

    def _watch_streamer(self) -> None:
        self._close_if_due()
        if not self.count_publishers(self.resolve_topic_name(protocol.STATUS)):
            self._end_rollout()
        if self._deadline and (not self._rollout or time.monotonic() > self._deadline):
            self.finish()

    def _end_rollout(self) -> None:
        rollout, bag = self._rollout, self._recording.bag
        self._rollout, self._awaited, self._close_by = "", set(ENDING), math.inf
        try:
            if bag:
                self._close()
        except MohError as error:
            self.get_logger().error(str(error))
        if rollout:
            self._last_bag = bag.path if bag and bag.path.exists() else None
            self._closed.publish(KeyValue(key=rollout, value=str(self._last_bag or "")))

    def _start_demonstration(self) -> str:
        if self._recording.bag:
            raise MohError(f"{self._recording.bag.path} is being recorded; stop or discard it first")
        if silent := self._silent_sensors():
            raise MohError(f"nothing comes on {silent}, so the demonstration would be of no use")
        task = instruction(self._settings.value.task)
        return f"recording {self._open(task, {})}"

    def _open(self, task: str, info: dict[str, Any]) -> Path:
        """The URDFs go into each bag, so that it gives tool poses on any machine."""
        path = self._recording.open(self._robot.model_dump_json(), task, info)
        with suppress(MohError):  # The streamer says what is wrong with the description.
            if urdfs := self._description.urdfs():
                self._add(f"/{protocol.URDF_TOPIC}", String, serialize_message(String(data=json.dumps(urdfs))))
        return path

    def _close(self) -> str:
        text = f"bag: {self._recording.close()}"
        self._saved += 1
        self.get_logger().info(text)
        return text

    def _discard(self) -> str:
        try:
            return f"discarded {self._recording.close(keep=False)}"
        except OSError as error:
            raise MohError(f"cannot delete {error.filename}: {error.strerror}") from None
