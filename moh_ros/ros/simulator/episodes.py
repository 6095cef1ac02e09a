"""What a person beside the simulated arm would do: lay the table, start, judge, stop, and send the arm home."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from std_msgs.msg import Header, String
from std_srvs.srv import Trigger

from moh_ros.control.messages import State, Status
from moh_ros.data.bags.format import TASK_TOPIC
from moh_ros.errors import MohError
from moh_ros.ros import protocol, topics
from moh_ros.ros.graph import listens
from moh_ros.ros.node import LATCHED, LATCHED_QUEUE, LATEST, MohNode
from moh_ros.ros.recorder.readiness import recorder_is_ready
from moh_ros.ros.recorder.recording import PRE_ROLL
from moh_ros.ros.simulator.settings import SimSettings
from moh_ros.sim.kinematics import JOINTS
from moh_ros.sim.success import TASKS, TIME_LIMIT
from moh_ros.sim.video import write_video
from moh_ros.sim.world import World
from moh_ros.tasks import task_key

PERIOD = 0.05
PATIENCE = 60.0  # Seconds that a run of N episodes waits for a node that has gone.
Script = Iterator[None]


class Episodes:
    """The script is a generator that advances once a `PERIOD`, so the physics never waits for it."""

    def __init__(self, node: MohNode, world: World, settings: SimSettings, home: Mapping[str, float]) -> None:
        self._node, self._world, self._settings, self._home = node, world, settings, home
        self.status, self.activity = Status(State.STOPPED), "starting"
        self.played = self.successes = 0
        self._started = False
        self._task, self._speed, self._elapsed = task_key(settings.task), 1.0, 0.0
        self._outcome = node.create_publisher(String, topics.OUTCOME, 10)
        self._clients: dict[str, Any] = {
            name: node.create_client(Trigger, name) for name in (protocol.START, protocol.STOP, protocol.HOME)
        }
        node.create_subscription(DiagnosticStatus, protocol.STATUS, self._on_status, LATCHED_QUEUE)
        node.create_subscription(Header, protocol.REQUEST, self._on_request, LATEST)
        node.create_subscription(String, TASK_TOPIC, self._on_task, LATCHED)
        script = self._script()
        self.timer = node.every(PERIOD, lambda: next(script, None))

    def _on_status(self, message: DiagnosticStatus) -> None:
        self.status = protocol.decode_status(message)
        self._started |= self.status.state.in_rollout  # The user may stop it again before the script looks.

    def _on_request(self, message: Header) -> None:
        with suppress(MohError):
            self._speed = protocol.decode_request(message).speed

    def _on_task(self, message: String) -> None:
        if task_key(message.data) != self._task:
            self._task, self._elapsed = task_key(message.data), 0.0

    def _script(self) -> Script:
        settings, automatic = self._settings, self._settings.autostart
        for episode in count():
            self._world.reset(self._task if self._task in TASKS else TASKS[0], settings.seed, episode, joints=None)
            yield from [None] * round(PRE_ROLL / PERIOD + 1)  # So that the bag shows this layout alone.
            if episode and automatic and not self._is_home(JOINTS):  # It has kept its grip on the last layout's object.
                yield from self._go_home()
            yield from self._start(automatic)
            snapshots: list[np.ndarray] | None = [] if settings.video and not episode else None
            yield from self._play(snapshots)
            yield from self._call(protocol.STOP)
            yield from self._until("waiting for the arm to rest", self.is_resting)
            if snapshots:
                yield from self._write_video(snapshots)
            if self.played == settings.episodes:
                self._node.get_logger().info(f"{self.successes} of {self.played} episodes succeeded")
                self._node.finish(int(self.successes < self.played))
                return
            yield from self._go_home()
            automatic = settings.autostart and self.status.state is State.STOPPED and self._is_home(JOINTS[:-1])

    def _go_home(self) -> Script:
        """Until it gets there, or the user stops it."""
        while True:
            yield from self._call(protocol.HOME)
            yield from [None] * 2  # The status may come after the answer.
            yield from self._until("homing", self.is_resting)
            if self.status.state is not State.FAULT:
                return

    def _start(self, automatic: bool) -> Script:
        node, recorded = self._node, bool(self._settings.record) and not self.played
        yield from self._until(
            "waiting for moh_policy", lambda: listens(node, "moh_policy", protocol.REQUEST), "moh_policy"
        )
        yield from self._until(
            "waiting for moh_recorder",
            lambda: not recorded or recorder_is_ready(node),
            "moh_recorder",
        )
        self._started = self.status.state.in_rollout
        if automatic:
            yield from self._call(protocol.START, done=lambda: self._started)
        yield from self._until(f"waiting for {protocol.START}", lambda: self._started)

    def _play(self, snapshots: list[np.ndarray] | None) -> Script:
        """A fault fails the episode. Its clock follows the speed scale, and stands while the user has stopped it."""
        self._elapsed, success = 0.0, False
        while not success and self._elapsed < TIME_LIMIT and self.status.state is not State.FAULT:
            yield
            stopped = self.status.state in (State.STOPPED, State.HOMING, State.EMERGENCY_STOP)
            self.activity = f"episode {self.played + 1}{', stopped' if stopped else ''}"
            if not stopped and self.status.state is not State.FAULT:
                self._elapsed += PERIOD * self._speed
                if snapshots is not None:
                    snapshots.append(self._world.snapshot())
                if self._task in TASKS:
                    self._world.task = self._task
                    success = self._world.succeeded()
        self.played, self.successes = self.played + 1, self.successes + success
        outcome = "success" if success else "failure" if self._task in TASKS else "not judged"
        self._outcome.publish(String(data=outcome))
        cause = f": {self.status.reason}" if self.status.state is State.FAULT else ""
        self._node.get_logger().info(
            f"episode {self.played}, {self._task}: {outcome} after {self._elapsed:.1f} s{cause}"
        )
        yield  # So that the outcome is in the bag.

    def _write_video(self, snapshots: list[np.ndarray]) -> Script:
        path = Path(self._settings.video).expanduser().absolute()
        self._node.get_logger().info("drawing the video")
        job = ThreadPoolExecutor(1).submit(write_video, snapshots, path, 1 / PERIOD)
        yield from self._until("drawing the video", job.done)
        job.result()
        self._node.get_logger().info(f"video: {path}")

    def _call(self, service: str, done: Callable[[], bool] = lambda: False) -> Script:
        """Ask until the streamer agrees."""
        client, began = self._clients[service], time.monotonic()
        while not done():
            yield from self._until(f"waiting for {service}", client.service_is_ready)
            answer, asked = client.call_async(Trigger.Request()), time.monotonic()
            while not answer.done() and time.monotonic() - asked < 2:  # Discovery can lose a first answer.
                yield
            if answer.done() and answer.result().success:
                return
            client.remove_pending_request(answer)
            self.activity = f"{service}: {answer.result().message if answer.done() else 'no answer'}"
            self._check_patience(began)
            yield

    def _until(self, activity: str, condition: Callable[[], bool], needed: str = "moh_streamer") -> Script:
        seen = time.monotonic()
        while not condition():
            self.activity = activity
            seen = time.monotonic() if needed in self._node.get_node_names() else seen
            self._check_patience(seen)
            yield

    def _check_patience(self, since: float) -> None:
        if self._settings.episodes and time.monotonic() - since > PATIENCE:
            self._node.get_logger().error(f"giving up after {PATIENCE:g} s: {self.activity}")
            self._node.finish(1)

    def is_resting(self) -> bool:
        return not (self.status.state.in_rollout or self.status.state is State.HOMING or self.status.braking)

    def _is_home(self, joints: Sequence[str]) -> bool:
        """It is not if the user stopped it on the way, and then it stays until the user starts it."""
        commanded = dict(zip(JOINTS, self._world.commanded, strict=True))
        return all(abs(commanded[joint] - self._home[joint]) < 0.01 for joint in joints if joint in self._home)
