"""moh_episodes: wires the `EpisodeLoop` to its clients, the streamer, the policy, the recorder and the scene."""

import json
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue
from pydantic import ValidationError
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.parameter import Parameter
from sensor_msgs.msg import JointState
from std_msgs.msg import Header, String
from std_srvs.srv import Trigger

from moh_ros import protocol
from moh_ros.control.robot import load_robot
from moh_ros.errors import MohError
from moh_ros.outcomes import VERDICTS, Ending
from moh_ros.ros.episodes.action import RunTaskServer
from moh_ros.ros.episodes.cell import ANSWER_TIME, Answer, Asking, CellState
from moh_ros.ros.episodes.goals import GoalRequest, GoalServer, PolicyValue
from moh_ros.ros.episodes.loop import EpisodeLoop
from moh_ros.ros.episodes.script import after
from moh_ros.ros.graph import listens, recorder_is_ready, simulator_alone
from moh_ros.ros.node import LATCHED, LATCHED_QUEUE, LATEST, OK, Health, MohNode, take_all
from moh_ros.ros.parameters import Parameters
from moh_ros.ros.settings import EpisodeSettings
from moh_ros.tasks import instruction

PERIOD = 0.05
MOTIONS = (protocol.START, protocol.HOME)
SERVICES = (*MOTIONS, protocol.STOP, protocol.SIM_RESET, protocol.SIM_SUCCEEDED, protocol.SIM_FILM)
NO_ANSWER = Answer(False, "no answer", has_come=False)


class EpisodesNode(MohNode):
    def __init__(self, **options: Any) -> None:
        super().__init__("moh_episodes", **options)
        settings = Parameters(self, EpisodeSettings).value
        self._robot = robot = load_robot(settings.robot)
        self._state = state = CellState(robot, instruction(settings.task))
        self._loop = EpisodeLoop(self, state, settings)
        record = settings.record and str(Path(settings.record).expanduser().absolute())
        self._goals = GoalServer(self._loop.submit, robot.simulated, record)
        self._action = RunTaskServer(self, self._loop.submit)
        self._echoes: list[str] = []  # Own messages on moh/outcome that have yet to come back.

        self._triggers: dict[str, Any] = {name: self.create_client(Trigger, name) for name in SERVICES}
        self._policy: Any = self.create_client(SetParametersAtomically, "moh_policy/set_parameters_atomically")
        self._result = self.create_publisher(String, protocol.RESULT, 10)
        self._outcome = self.create_publisher(String, protocol.OUTCOME, 10)
        self._replies = self.create_publisher(String, protocol.GOAL_REPLY, 50)
        self._requests = self.mailbox(Header, protocol.REQUEST, LATEST)
        self._commands = self.mailbox(JointState, protocol.COMMAND, LATEST)
        self.create_subscription(String, protocol.GOAL, self._on_goal, 50)
        self.create_subscription(String, protocol.OUTCOME, self._on_outcome, 10)
        self.create_subscription(String, protocol.TASK_TOPIC, lambda text: setattr(state, "task", text.data), LATCHED)
        self.create_subscription(String, protocol.INFO_TOPIC, self._on_info, LATCHED)
        self.create_subscription(KeyValue, protocol.BAG, lambda bag: setattr(state, "bags", {bag.key: bag.value}), 10)
        self.create_subscription(DiagnosticStatus, protocol.STATUS, self._on_status, LATCHED_QUEUE)
        self.create_steady_timer(PERIOD, self._advance)

    def _advance(self) -> None:
        now = monotonic()
        for message, _ in take_all(self._commands):
            self._state.set_command(dict(zip(message.name, message.position, strict=False)), now)
        for message, _ in take_all(self._requests):
            with suppress(MohError):
                self._state.request = protocol.decode_request(message)
        self._goals.cancel_abandoned(now)
        self._loop.advance()
        self._action.report()

    def _on_status(self, message: DiagnosticStatus) -> None:
        self._state.set_status(protocol.decode_status(message), monotonic())
        self._advance()

    def _on_goal(self, message: String) -> None:
        try:
            reply = self._goals.answer(GoalRequest.model_validate_json(message.data), monotonic())
        except ValidationError as error:
            self.get_logger().warning(f"{protocol.GOAL}: {error}", throttle_duration_sec=5.0)
        else:
            self._replies.publish(String(data=reply.model_dump_json()))

    def _on_outcome(self, message: String) -> None:
        if message.data in self._echoes:
            self._echoes.remove(message.data)
        elif (verdict := message.data.strip().lower()) in VERDICTS:
            self._state.judgement = verdict

    def _on_info(self, message: String) -> None:
        with suppress(ValueError, TypeError):
            self._state.info = {**json.loads(message.data)}

    def ask(self, service: str, is_moot: Callable[[], bool] = lambda: False) -> Asking:
        """Call a `Trigger` service once."""
        # The streamer that would answer may be a real arm's.
        if service in MOTIONS and self._robot.simulated and not simulator_alone(self, self._robot.joint_states):
            yield
            return Answer(False, "waiting for moh_sim to be the only arm", has_come=False)
        is_overdue = after(ANSWER_TIME)
        response = yield from _call(self._triggers[service], Trigger.Request(), lambda: is_overdue() or is_moot())
        return Answer(response.success, response.message) if response else NO_ANSWER

    def set_policy(self, parameters: Mapping[str, PolicyValue], is_moot: Callable[[], bool]) -> Asking:
        """Set all of moh_policy's `parameters`, or none. None unsets one."""
        messages = [Parameter(name, value=value).to_parameter_msg() for name, value in parameters.items()]
        response = yield from _call(self._policy, SetParametersAtomically.Request(parameters=messages), is_moot)
        return Answer(response.result.successful, response.result.reason) if response else NO_ANSWER

    def is_up(self, node: str) -> bool:
        return (node, self.get_namespace()) in self.get_node_names_and_namespaces()

    def is_ready(self, node: str) -> bool:
        return recorder_is_ready(self) if node == "moh_recorder" else listens(self, node, protocol.REQUEST)

    def publish_ending(self, ending: Ending, verdict: str) -> None:
        self._echoes.append(verdict)
        self._result.publish(String(data=ending.model_dump_json()))
        self._outcome.publish(String(data=verdict))

    def health(self) -> Health:
        tally, script = self._loop.tally, self._loop.script
        seconds = (script.referee or tally).seconds
        values = {"episodes": tally.played, "successes": tally.successes, "seconds": seconds, "outcome": tally.verdict}
        return Health(OK, script.activity, {**values, "ending": tally.reason, "action": self._action.note})

    def interrupt(self) -> None:
        self._loop.shut_down()


def _call(client: Any, request: Any, is_moot: Callable[[], bool]) -> Generator[None, None, Any]:
    """Yields until the response comes, and gives it; None if the service is not there, or it is of no more use."""
    if not client.service_is_ready():
        yield
        return None
    call = client.call_async(request)
    try:
        while not (call.done() or is_moot()):
            yield
    finally:
        client.remove_pending_request(call)
    return call.result() if call.done() else None
