"""Sends goals to moh_episodes, for `moh run` and `moh trials`."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from secrets import token_hex
from time import monotonic

import rclpy
from rclpy.node import Node
from std_msgs.msg import String

from moh_ros import protocol
from moh_ros.errors import MohError
from moh_ros.ros.arguments import SIGNALS
from moh_ros.ros.episodes.goals import REPEAT, Goal, GoalReply, GoalRequest, GoalResult
from moh_ros.ros.main import use_transport_profile
from moh_ros.ros.spin import Remote

DISCOVERY = 20.0  # Seconds to wait for a launch, which may have just begun.
SILENCE = 5.0  # Seconds without a reply, after which moh_episodes is taken for gone.


class GoalClient:
    """`launch` is the first reply of moh_episodes. `was_interrupted` is set once a signal has cancelled a goal."""

    def __init__(self, remote: Remote) -> None:
        self._remote, self.was_interrupted = remote, False
        self._requests = remote.node.create_publisher(String, protocol.GOAL, 10)
        self._replies: list[GoalReply] = []
        remote.node.create_subscription(
            String, protocol.GOAL_REPLY, lambda text: self._replies.append(GoalReply.model_validate_json(text.data)), 50
        )
        hello, deadline = GoalRequest(id=token_hex(8)), monotonic() + DISCOVERY
        while not (replies := self._exchange(hello)):
            if monotonic() > deadline:
                raise MohError(
                    f"no launch answers on {self._requests.topic_name}; start one, and give this command its "
                    "ROS_DOMAIN_ID and its --namespace"
                )
        self.launch = replies[0]

    def send(self, goal: Goal, on_progress: Callable[[GoalReply], str | None] = lambda _: None) -> GoalResult:
        """Blocks until the result. A signal cancels the goal, and so does a reason that `on_progress` returns."""
        request, heard = GoalRequest(id=token_hex(8), session=self.launch.session, goal=goal), monotonic()
        with _caught_signals() as signals:
            while monotonic() - heard < SILENCE:
                cancel = request.cancel
                for reply in self._exchange(request):
                    self.was_interrupted |= bool(signals)
                    if reply.session != request.session:  # Of a new launch, or of a second one.
                        continue
                    if reply.result:
                        return reply.result
                    heard, cancel = monotonic(), cancel or on_progress(reply) or ""
                request = request.model_copy(update={"cancel": cancel or ("interrupted" if signals else "")})
            self.was_interrupted |= bool(signals)
            with suppress(MohError):  # In case it hangs with the arm in motion.
                self._remote.call(protocol.STOP)
        raise MohError("moh_episodes no longer answers: the launch has ended, or the link to it is cut")

    def _exchange(self, request: GoalRequest) -> list[GoalReply]:
        self._replies.clear()
        self._requests.publish(String(data=request.model_dump_json()))
        self._remote.spin(REPEAT)
        return [reply for reply in self._replies if reply.id == request.id]


@contextmanager
def connect(namespace: str) -> Iterator[GoalClient]:
    """A client of the launch in `namespace`, in a process that has no other use for ROS."""
    use_transport_profile("moh_streamer")  # Without shared memory, in which a killed process would leave its segment.
    rclpy.init(args=[], signal_handler_options=rclpy.SignalHandlerOptions.NO)
    node = Node(f"moh_client_{token_hex(4)}", namespace=namespace, start_parameter_services=False)
    remote = Remote(node, patience=2.0)
    try:
        yield GoalClient(remote)
    finally:
        remote.executor.shutdown()
        node.destroy_node()
        rclpy.try_shutdown()


@contextmanager
def _caught_signals() -> Iterator[list[int]]:
    caught: list[int] = []
    handlers = {number: signal.signal(number, lambda number, _: caught.append(number)) for number in SIGNALS}
    try:
        yield caught
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
