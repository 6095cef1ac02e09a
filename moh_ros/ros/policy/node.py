"""moh_policy: answers the streamer's requests with the steps on which the horizons agree."""

import gc
import json
import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import import_module
from typing import Any

from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticStatus
from std_msgs.msg import Header, String
from trajectory_msgs.msg import JointTrajectory

from moh_ros import protocol
from moh_ros.control.messages import Request
from moh_ros.data.joints import InputError
from moh_ros.data.observation import Observation, Observer
from moh_ros.errors import MohError
from moh_ros.policy.consensus import default_min_horizons
from moh_ros.policy.deployment import Deployment
from moh_ros.policy.runner import InferenceResult, PolicyRunner
from moh_ros.ros.node import ERROR, LATCHED, LATEST, OK, WARN, Health, MohNode, take_all
from moh_ros.ros.parameters import Parameters
from moh_ros.ros.policy.geometry import PolicyGeometry
from moh_ros.ros.policy.sensors import TOLERATED_LOSS, SensorSubscriptions, loss_advice
from moh_ros.ros.policy.settings import PolicySettings
from moh_ros.ros.policy.telemetry import TelemetryPublisher
from moh_ros.tasks import instruction

FRESH = 0.005  # Seconds. A frame this young is not worth waiting for the next.
STALL, CATCH_UP = 0.3, 0.2  # Seconds without a check of the sensors, and then for their messages to come in.
DISCOVERY = 3.0  # Seconds that the inputs get to connect, before their absence is a fault.


class PolicyNode(MohNode):
    """The model runs on a thread of its own, so that inputs, parameters and diagnostics stay live while it does."""

    def __init__(self, **options: Any) -> None:
        super().__init__("moh_policy", **options)
        parameters = Parameters(self, PolicySettings, self._on_parameters, can_unset=True)
        self._deployment = deployment = Deployment(parameters.value.robot, parameters.value.model)
        self._settings = settings = _complete(parameters.value, deployment)
        robot = deployment.robot
        self._observer = Observer(robot, deployment.cameras, history=deployment.history)
        self._sensors = SensorSubscriptions(self, robot, self._observer, self._infer_if_due)

        self._chunks = self.create_publisher(JointTrajectory, protocol.CHUNK, LATCHED)
        self._holds = self.create_publisher(DiagnosticStatus, protocol.HOLD, 10)
        self._statuses, self._in_rollout = self.mailbox(DiagnosticStatus, protocol.STATUS, LATCHED), False
        self._telemetry = TelemetryPublisher(self)
        self._geometry = PolicyGeometry(self, robot, deployment.space)
        self._texts = {
            name: self.create_publisher(String, name, LATCHED)
            for name in (protocol.ROBOT_TOPIC, protocol.TASK_TOPIC, protocol.INFO_TOPIC)
        }

        import_module("moh_ros.policy.policy")  # Before the collector starts, which would slow torch's import.
        gc.freeze()
        gc.enable()  # A node starts without, and an export leaves gigabytes of garbage.
        self._worker = self.closing.enter_context(ThreadPoolExecutor(1))
        self._job: Future[Any] = self._worker.submit(lambda: None)
        self._runner = self._load(deployment, settings)
        self._policy = self._runner.policy
        self._request: Request | None = None
        self._answered: tuple[str, int] | None = None
        self._request_first_seen = self._request_last_seen = self._last_hold = -math.inf
        self._inference_start = self._loaded = self._checked = time.monotonic()
        self._stalled_until = -math.inf
        self._failure = ""
        self._latest: dict[str, object] = {}

        self._texts[protocol.ROBOT_TOPIC].publish(String(data=robot.model_dump_json()))
        self._texts[protocol.TASK_TOPIC].publish(String(data=instruction(settings.task)))
        self._publish_info(settings)
        parameters.show(settings)
        self.add_periodic_check(lambda: parameters.show(self._settings))
        self._requests: Any = None
        self.create_steady_timer(0.05, self._check_sensors)
        self.get_logger().info(f"{settings.model} is ready on {self._policy.backend_name}")
        # Later settings are not logged, since the operator of blind trials may see the log.
        if not settings.consensus.ratio_has_effect(self._policy.horizons):
            self.get_logger().info(self._fixed_length_notice(settings))

    def health(self) -> Health:
        now, consensus = self._sensors.refresh(), self._settings.consensus
        values = {
            "task": instruction(self._settings.task),
            "backend": self._policy.backend_name,
            **self._latest,
            **{f"{name}_age_ms": 1e3 * age for name, age in self._observer.ages(now).items()},
            **{f"{name}_rate_hz": arrivals.rate_hz for name, arrivals in self._sensors.cameras.items()},
        }
        if fault := self._observer.fault(now) or self._geometry.fault or self._failure:
            return Health(ERROR, fault, values)
        if not self._job.done() and now - self._inference_start > self._deployment.robot.timeouts.policy:
            return Health(ERROR, f"the model has not answered for {now - self._inference_start:.1f} s", values)
        if ended := self._latest.get("ended"):
            return Health(WARN, f"the last chunk ended early: {ended}", values)
        for name, arrivals in self._sensors.cameras.items():
            if arrivals.lost > TOLERATED_LOSS:
                return Health(WARN, f"camera {name} loses {arrivals.lost:.0%} of its frames: {loss_advice()}", values)
        if not consensus.ratio_has_effect(self._policy.horizons):
            return Health(OK, f"ready; {self._fixed_length_notice(self._settings)}", values)
        return Health(OK, "ready", values)

    def _on_parameters(self, given: PolicySettings) -> None:
        before = self._settings
        self._settings = _complete(given, self._deployment) if given.model == before.model else self._swap_model(given)
        if (task := instruction(given.task)) != instruction(before.task):
            self._texts[protocol.TASK_TOPIC].publish(String(data=task))
            self._hold("the task changed", is_fault=False)
        self._publish_info(self._settings)

    def _load(self, deployment: Deployment, settings: PolicySettings) -> PolicyRunner:
        """Also runs the model once, on the thread that will run it."""
        self._job.result(deployment.robot.timeouts.policy)
        runner = deployment.load(settings.backend, settings.precision)
        self._worker.submit(runner.policy.predict, *deployment.blank_inputs(settings.task)).result()
        return runner

    def _swap_model(self, given: PolicySettings) -> PolicySettings:
        """The node does nothing else meanwhile. The old model is let go only once the new one has run."""
        for message, _ in take_all(self._statuses):
            self._in_rollout = protocol.decode_status(message).state.in_rollout
        if self._in_rollout and self.count_publishers(self._statuses.topic_name):
            raise MohError(f"the model can change only between rollouts; call {protocol.STOP} first")
        self._hold("the model changed", is_fault=False)  # For a rollout whose status is still on its way.
        try:
            deployment = Deployment(given.robot, given.model)
            if deployment.robot != self._deployment.robot:
                raise MohError(f"the robot file {given.robot} has changed since the launch")
            settings = _complete(given, deployment)
            runner = self._load(deployment, settings)
        except Exception as error:  # Such as a GPU that has no room for both.
            raise MohError(f"cannot load {given.model}, so the last model stays: {str(error) or repr(error)}") from None
        if deployment.cameras.keys() - self._deployment.cameras.keys() and self._requests:
            self.destroy_subscription(self._requests)  # Not ready until the new cameras have connected.
            self._requests = None
        self._deployment, self._runner, self._policy = deployment, runner, runner.policy
        self._observer = Observer(deployment.robot, deployment.cameras, history=deployment.history)
        self._sensors.feed(self._observer)
        self._geometry.set_space(deployment.space)
        self._request, self._failure, self._latest, self._loaded = None, "", {}, time.monotonic()
        gc.collect()
        return settings

    def _publish_info(self, settings: PolicySettings) -> None:
        """Publishes the model and the consensus settings, latched for a recorder that starts later."""
        info = {
            "format": protocol.FORMAT,
            "model": settings.model,
            "backend": self._policy.backend_name,
            "horizons": self._policy.horizons,
            "rate_hz": self._deployment.rate_hz,
            "consensus": settings.consensus.model_dump(),
        }
        self._texts[protocol.INFO_TOPIC].publish(String(data=json.dumps(info)))

    def _fixed_length_notice(self, settings: PolicySettings) -> str:
        steps = settings.consensus.max_steps(self._policy.horizons)
        return f"consensus.ratio has no effect: every chunk has {steps} steps"

    def _check_sensors(self) -> None:
        now = self._sensors.refresh()
        fault = self._observer.fault(now) or self._geometry.fault
        if self._requests is None and (not fault or now - self._loaded > DISCOVERY):  # Autostart waits for this.
            self._requests = self.create_subscription(Header, protocol.REQUEST, self._on_request, LATEST)
        if not self._is_catching_up(now) and fault:
            self._hold(fault)
        self._checked = now

    def _is_catching_up(self, now: float) -> bool:
        """Fast DDS can stall this process while it meets a new one. That is no silence of the sensors."""
        if now - self._checked > STALL:
            self._stalled_until = self._checked = now
        return now - self._stalled_until < CATCH_UP

    def _hold(self, reason: str, is_fault: bool = True) -> None:
        now = time.monotonic()
        if self._request and (not is_fault or now - self._last_hold > 0.2):
            self._last_hold = now if is_fault else self._last_hold
            self._holds.publish(protocol.encode_hold(protocol.Hold(self._request.rollout, reason, is_fault)))

    def _on_request(self, message: Header) -> None:
        try:
            request = protocol.decode_request(message)
        except MohError as error:
            self.get_logger().warning(str(error), throttle_duration_sec=1.0)
            return
        self._request_last_seen = self._sensors.refresh()
        if not self._request or _request_id(request) != _request_id(self._request):
            self._request_first_seen = self._request_last_seen
        self._request = request
        self._infer_if_due()

    def _infer_if_due(self) -> None:
        """Observe as soon as each camera has a frame from after the request, or else after one model step."""
        request, now = self._request, time.monotonic()
        if not request or _request_id(request) == self._answered or not self._job.done():
            return
        if now - self._request_last_seen > 5 * protocol.REPEAT:  # Its step count would be out of date.
            return
        if self._is_catching_up(now) and self._observer.fault(now):
            return
        ages, waited = self._observer.ages(now), now - self._request_first_seen
        oldest = max(ages[name] for name in self._observer.cameras)
        if oldest > waited + FRESH and waited < 1 / self._deployment.rate_hz:
            return
        try:
            observation = self._observer.observe(now, request.speed)
        except InputError as error:
            self._failure = "" if self._observer.fault(now) else str(error)
            self._hold(str(error))
            return
        self._answered, self._inference_start, self._failure = _request_id(request), now, ""
        self._job = self._worker.submit(self._answer, request, observation, self._settings)

    def _answer(self, request: Request, observation: Observation, settings: PolicySettings) -> None:
        """Nobody reads the worker's result, so whatever it raises must stop the arm and show from here."""
        step = "the model"
        try:
            task = instruction(settings.task)
            result = self._runner.infer(
                observation.images, observation.joints, task, settings.consensus, earlier=observation.earlier
            )
            step = "sending the chunk"
            self._send(request, observation, result)
        except Exception as error:
            self._failure = f"{step} failed: {str(error) or type(error).__name__}"
            self.get_logger().error(self._failure, throttle_duration_sec=1.0)
            self._hold(self._failure)

    def _send(self, request: Request, observation: Observation, result: InferenceResult) -> None:
        targets, ended = result.targets, result.ended
        newest = max(observation.stamps[name] for name in self._observer.cameras)
        stamp = Time(sec=newest // 10**9, nanosec=newest % 10**9)
        message = protocol.encode_chunk(self._deployment.space.reply(request, targets), stamp)
        self._chunks.publish(message)

        self._latest = {
            "steps": len(targets),
            "model_ms": 1e3 * result.model_seconds,
            "latency_ms": 1e3 * (time.monotonic() - self._inference_start),
        }
        if ended:
            self._latest["ended"] = ended
            self.get_logger().warning(f"the chunk ended early: {ended}", throttle_duration_sec=1.0)
        stamps = {f"{name}_stamp_ns": stamp for name, stamp in observation.stamps.items()}
        self._telemetry.publish(message.header, result, self._latest | stamps)
        self._geometry.markers.publish_path(result, observation.joints)


def _complete(given: PolicySettings, deployment: Deployment) -> PolicySettings:
    """The settings in force: the model's own where none are given. Refuses those that it cannot meet."""
    consensus = deployment.consensus(given.consensus)
    min_horizons = consensus.min_horizons or default_min_horizons(deployment.horizons)
    settings = given.model_copy(update={"consensus": consensus.model_copy(update={"min_horizons": min_horizons})})
    settings.check(deployment)
    return settings


def _request_id(request: Request) -> tuple[str, int]:
    return request.rollout, request.serial
