"""moh_episodes: wires the `EpisodeLoop` to the streamer, the policy, the recorder and the scene."""

from collections.abc import Callable, Generator
from contextlib import suppress
from time import monotonic
from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus
from sensor_msgs.msg import JointState
from std_msgs.msg import Header, String
from std_srvs.srv import Trigger

from moh_ros import protocol
from moh_ros.control.robot import load_robot
from moh_ros.errors import MohError
from moh_ros.ros.episodes.loop import Answer, EpisodeLoop
from moh_ros.ros.graph import listens, recorder_is_ready, simulator_alone
from moh_ros.ros.node import LATCHED, LATCHED_QUEUE, LATEST, OK, Health, MohNode, take_all
from moh_ros.ros.parameters import Parameters
from moh_ros.ros.settings import EpisodeSettings

PERIOD = 0.05
INTERRUPTED = 130
MOTIONS = (protocol.START, protocol.HOME)
SERVICES = (*MOTIONS, protocol.STOP, protocol.SIM_RESET, protocol.SIM_SUCCEEDED, protocol.SIM_FILM)


class EpisodesNode(MohNode):
    def __init__(self, **options: Any) -> None:
        super().__init__("moh_episodes", **options)
        self._settings = Parameters(self, EpisodeSettings).value
        self._robot, self._speed = load_robot(self._settings.robot), 1.0
        self._loop = loop = EpisodeLoop(self, self._settings, has_scene=self._robot.simulated)
        self._commanded: dict[str, float] = {}
        self._triggers: dict[str, Any] = {name: self.create_client(Trigger, name) for name in SERVICES}
        self._outcome = self.create_publisher(String, protocol.OUTCOME, 10)
        self._requests = self.mailbox(Header, protocol.REQUEST, LATEST)
        self._commands = self.mailbox(JointState, protocol.COMMAND, LATEST)
        self.create_subscription(String, protocol.TASK_TOPIC, lambda message: loop.set_task(message.data), LATCHED)
        self.create_subscription(DiagnosticStatus, protocol.STATUS, self._on_status, LATCHED_QUEUE)
        self.create_steady_timer(PERIOD, loop.advance)

    def _on_status(self, message: DiagnosticStatus) -> None:
        self._loop.set_status(protocol.decode_status(message))

    def ask(self, service: str, is_moot: Callable[[], bool] = lambda: False) -> Generator[None, None, Answer]:
        """Call a `Trigger` service once. Yields until the answer comes, or is of no more use."""
        client, deadline = self._triggers[service], monotonic() + 2  # Discovery can lose a first answer.
        # The streamer that would answer may be a real arm's.
        if not client.service_is_ready() or (
            service in MOTIONS and not simulator_alone(self, self._robot.joint_states)
        ):
            yield
            return Answer(False, "waiting for the service, and for moh_sim to be the only arm")
        call = client.call_async(Trigger.Request())
        while not call.done() and monotonic() < deadline and not is_moot():
            yield
        client.remove_pending_request(call)
        return Answer(call.result().success, call.result().message) if call.done() else Answer(False, "no answer")

    def is_up(self, node: str) -> bool:
        return node in self.get_node_names()

    def is_ready(self, node: str) -> bool:
        return recorder_is_ready(self) if node == "moh_recorder" else listens(self, node, protocol.REQUEST)

    def is_home(self, with_grippers: bool) -> bool:
        """Whether the last command was the robot's home pose."""
        for message, _ in take_all(self._commands):
            self._commanded = dict(zip(message.name, message.position, strict=False))
        home, joints = self._robot.poses["home"], zip(self._robot.joint_names, self._robot.grippers, strict=True)
        names = [name for name, is_gripper in joints if name in home and (with_grippers or not is_gripper)]
        return all(name in self._commanded and abs(self._commanded[name] - home[name]) < 0.01 for name in names)

    def read_speed(self) -> float:
        for message, _ in take_all(self._requests):
            with suppress(MohError):
                self._speed = protocol.decode_request(message).speed
        return self._speed

    def publish_outcome(self, outcome: str) -> None:
        self._outcome.publish(String(data=outcome))

    def health(self) -> Health:
        loop = self._loop
        values = {"episodes": loop.played, "successes": loop.successes, "seconds": loop.seconds}
        return Health(OK, loop.activity, {**values, "outcome": loop.outcome, "ending": loop.ending})

    def interrupt(self) -> None:
        self.finish(INTERRUPTED if self._settings.episodes else 0)
