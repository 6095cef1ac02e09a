"""Checks a live graph against a robot file and a model. It only listens and asks, so nothing moves."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import JointState

from moh_ros.control.limits import Limits
from moh_ros.data.images import decode, frame
from moh_ros.data.observation import Observer
from moh_ros.errors import MohError
from moh_ros.policy.deployment import Deployment
from moh_ros.ros.description_feed import DescriptionFeed
from moh_ros.ros.description_findings import examine_description
from moh_ros.ros.finding import Finding
from moh_ros.ros.graph import real_arm
from moh_ros.ros.node import MohNode
from moh_ros.ros.policy.sensors import TOLERATED_LOSS, SensorSubscriptions, TopicStatistics, image_type, loss_advice
from moh_ros.ros.streamer.controller_check import make_check

UNUSUAL = 4.0  # A normalised state beyond this is far from all training data, under either kind of statistics.


class Doctor(MohNode):
    def __init__(self, deployment: Deployment, **options: Any) -> None:
        super().__init__("moh_doctor", **options)
        self._deployment, self._robot = deployment, deployment.robot
        self._observer = Observer(self._robot, deployment.cameras)
        self._inputs = SensorSubscriptions(self, self._robot, self._observer, lambda: None)
        self.add_periodic_check(self._inputs.refresh)
        self._joint_topics = {topic: TopicStatistics() for topic in self._robot.joint_states}
        for topic, arrivals in self._joint_topics.items():
            self.create_subscription(JointState, topic, arrivals.add, qos_profile_sensor_data)
        self._checks = {name: make_check(self, self._robot, group) for name, group in self._robot.groups.items()}
        self.add_periodic_check(lambda: [check.poll() for check in self._checks.values()])
        self._description = DescriptionFeed(self, self._robot)
        self._pictures: list[np.ndarray] = []
        self._listened = time.monotonic()

    def hears_all(self) -> bool:
        inputs = (*self._inputs.cameras.values(), *self._joint_topics.values())
        return all(arrivals.last is not None for arrivals in inputs)

    def examine(self, backend: str, precision: str, picture: Path) -> Iterator[Finding]:
        self._listened, self._pictures = self._inputs.refresh(), []
        if self._robot.simulated and (other := real_arm(self, self._robot.joint_states)):
            yield Finding(
                "error", "graph", f"robot {self._robot.name} is simulated, but {other}", "name the arm with --robot"
            )
        for name, arrivals in self._inputs.cameras.items():
            yield from self._camera(name, arrivals)
        yield from self._joints()
        yield from examine_description(self._robot, self._description, self._observer.joints.positions)
        yield from self._controllers()
        yield from self._state()
        yield self._backend(backend, precision)
        if self._pictures:
            with picture.open("xb") as file:
                file.write(
                    cv2.imencode(".png", cv2.cvtColor(np.hstack(self._pictures), cv2.COLOR_RGB2BGR))[1].tobytes()
                )
            yield Finding("ok", "picture", f"what the model sees is in {picture}; compare it with the training data")

    def _topic(
        self, subject: str, topic: str, message_type: type, arrivals: TopicStatistics, rate_hz: float
    ) -> Finding:
        topic, wanted = self.resolve_topic_name(topic), f"sensor_msgs/msg/{message_type.__name__}"
        publishers = self.get_publishers_info_by_topic(topic)
        if not publishers:
            like = [
                name
                for name, types in self.get_topic_names_and_types()
                if wanted in types and self.count_publishers(name)
            ]
            fix = (
                f"name one of these in the robot file: {', '.join(like)}"
                if like
                else "start its driver, in this ROS_DOMAIN_ID"
            )
            return Finding("error", subject, f"nothing publishes {topic}", fix)
        if all(publisher.topic_type != wanted for publisher in publishers):
            fix = "correct the topic, or a camera's `compressed`, in the robot file"
            return Finding("error", subject, f"{topic} has the type {publishers[0].topic_type}, not {wanted}", fix)
        qos = ", ".join(sorted({publisher.qos_profile.reliability.name.lower() for publisher in publishers}))
        if arrivals.last is None:
            return Finding(
                "error", subject, f"{topic} ({qos}) is silent", f"check the driver; if it runs, {loss_advice()}"
            )
        text = f"{topic} ({qos}) at {arrivals.rate_hz:.1f} Hz"
        if len(arrivals.stamps) == 1:
            return Finding(
                "error", subject, f"{topic} ({qos}) has only one stamp", "restart the driver, which is stuck"
            )
        if message_type is not JointState and arrivals.lost > TOLERATED_LOSS:
            return Finding("warning", subject, f"{text} loses {arrivals.lost:.0%} of its frames", loss_advice())
        if arrivals.rate_hz < 0.9 * rate_hz:
            return Finding(
                "warning", subject, f"{text} is slower than the model's steps", f"raise it to {rate_hz:g} Hz"
            )
        return Finding("ok", subject, text)

    def _camera(self, name: str, arrivals: TopicStatistics) -> Iterator[Finding]:
        subject, camera = f"camera {name}", self._robot.cameras[name]
        yield self._topic(subject, camera.topic, image_type(camera), arrivals, self._deployment.rate_hz)
        if (message := arrivals.last) is None:
            return
        try:
            pixels = frame(decode(message), camera)
            self._pictures.append(self._deployment.model.picture(name, pixels))
        except MohError as error:
            yield Finding("error", subject, str(error), "correct the driver's format, or the camera in the robot file")
            return
        text = f"{message.format if camera.compressed else message.encoding}, {pixels.shape[1]}x{pixels.shape[0]}"
        if fault := self._observer.camera_fault(name, self._listened):
            cause, _, fix = fault.partition("; ")
            yield Finding("error", subject, f"{text}, {cause}", fix or "check its driver")
        else:
            yield Finding("ok", subject, text)

    def _joints(self) -> Iterator[Finding]:
        robot, joints, inputs = self._robot, self._observer.joints, self._joint_topics
        for topic, arrivals in inputs.items():
            yield self._topic("joints", topic, JointState, arrivals, self._deployment.rate_hz)
        published = [
            robot.prefix(topic) + name for topic, heard in inputs.items() if heard.last for name in heard.last.name
        ]
        if not published:
            return
        if fault := joints.fault(self._listened, robot.timeouts.joint_states):
            yield Finding(
                "error", "joints", fault, f"the robot file must use the driver's names: {', '.join(published)}"
            )
            return
        yield Finding("ok", "joints", f"all {len(joints.names)} are reported, and are read by name")
        try:
            Limits(robot).check_pose(joints.positions)
        except MohError as error:
            yield Finding("error", "joints", *str(error).split("; ", 1))

    def _controllers(self) -> Iterator[Finding]:
        robot = self._robot
        for name, check in self._checks.items():
            subject, group = f"controller {name}", robot.groups[name]
            others = {info.node_name for info in self.get_publishers_info_by_topic(check.topic)} - {"moh_streamer"}
            cycle_hz = max(arrivals.rate_hz for arrivals in self._joint_topics.values())
            if fault := check.poll():
                yield Finding("error", subject, *fault.split("; ", 1))
            elif others:
                text = f"{', '.join(sorted(others))} also publishes {check.topic}"
                yield Finding("error", subject, text, "stop that node")
            elif group.output == "forward_position" and not group.is_gripper and cycle_hz > 1.5 * robot.control_rate_hz:
                text = (
                    f"it cycles at about {cycle_hz:.0f} Hz, so the hardware gets each command as a step over the limits"
                )
                yield Finding(
                    "warning", subject, text, "use a trajectory controller, or set control_rate_hz to its rate"
                )
            else:
                yield Finding("ok", subject, f"{check.topic} takes {group.output} commands")

    def _state(self) -> Iterator[Finding]:
        space = self._deployment.space
        try:
            if space.not_ready_reason() and (description := self._description.load()):
                space.describe(description)
            state = space.state(self._observer.observe(self._listened).joints)
        except MohError as error:
            yield Finding("error", "state", f"the model would get no input: {error}", "fix the findings above")
            return
        model = self._deployment.model
        rows = zip(
            space.embodiment.state,
            state,
            model.normalize_state(state),
            model.typical_state,
            strict=True,
        )
        unusual = [
            f"{dimension.joint} {dimension.quantity} is {value:.4g}, and around {centre:.4g} in the training data"
            for dimension, value, normalized, centre in rows
            if abs(normalized) > UNUSUAL
        ]
        if unusual:
            fix = "move the arm to where demonstrations began, or correct sign, scale and offset in the robot file"
            yield Finding("warning", "state", "; ".join(unusual), fix)
        else:
            yield Finding("ok", "state", "within the model's statistics")

    def _backend(self, backend: str, precision: str) -> Finding:
        known, rate_hz = self._deployment.model.instructions, self._deployment.rate_hz
        inputs = self._deployment.blank_inputs(known[0] if known else "pick it up")
        try:
            policy = self._deployment.load(backend, precision).policy
        except MohError as error:
            return Finding("error", "back end", str(error), "choose another with --backend")
        times = [time.perf_counter()]
        while len(times) < 3 or (len(times) < 30 and times[-1] - times[0] < 2):
            policy.predict(*inputs)
            times.append(time.perf_counter())
        seconds, consensus = float(np.median(np.diff(times)[1:])), self._deployment.model.consensus
        setting = "fixed_steps" if consensus.fixed_steps else "min_steps"
        steps = seconds * rate_hz
        text = f"{policy.backend_name} takes {seconds * 1e3:.1f} ms, or {steps:.2f} steps at {rate_hz:g} Hz"
        if 2 * steps > getattr(consensus, setting):  # A chunk loses one latency of steps, and must last for another.
            fix = f"use a faster back end, or consensus.{setting}:={int(2 * steps) + 1}"
            return Finding("warning", "back end", f"{text}, so the arm may pause between chunks", fix)
        return Finding("ok", "back end", text)
