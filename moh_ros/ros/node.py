"""What every node has: diagnostics, timers on the steady clock, and an orderly end."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from inspect import Signature
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.publisher import Publisher, PublisherEventCallbacks
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription, SubscriptionEventCallbacks
from rclpy.task import Future
from rclpy.timer import Timer
from std_srvs.srv import Trigger

from moh_ros.errors import MohError

OK, WARN, ERROR = DiagnosticStatus.OK, DiagnosticStatus.WARN, DiagnosticStatus.ERROR

LATEST = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
"""For subscribers: matches publishers of either reliability, and never queues."""

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
"""For both ends: a subscriber that comes late still gets the last message."""

LATCHED_QUEUE = QoSProfile(depth=50, durability=DurabilityPolicy.TRANSIENT_LOCAL)
"""For a subscriber to a latched topic that must see every change."""


@dataclass(frozen=True)
class Health:
    """A node's entry on /diagnostics."""

    level: bytes
    message: str
    values: Mapping[str, object] = field(default_factory=dict)


def key_values(values: Mapping[str, object]) -> list[KeyValue]:
    return [
        KeyValue(key=key, value=f"{value:.6g}" if isinstance(value, float) else str(value))
        for key, value in values.items()
    ]


def take_all(subscription: Subscription) -> list[tuple[Any, Any]]:
    """The messages that wait for a subscription, each with its info, without an executor's round for each."""
    take: Callable[[], Any] = partial(subscription.handle.take_message, subscription.msg_type, subscription.raw)
    return list(iter(take, None))


def age_ns(info: Any) -> int:
    """How long a message has waited since DDS received it; 0 where the RMW does not say."""
    return max(time.time_ns() - info["received_timestamp"], 0) if info["received_timestamp"] else 0


def _no_callback(_: object) -> None:
    """Marks the subscription of a mailbox."""


class MohNode(Node):
    """A node that reports its `health` twice a second, and runs until it calls `finish`."""

    priority = 0  # The real-time priority that its process takes, where it may.

    def __init__(self, name: str, **options: Any) -> None:
        # Undeclared names are let through to `Parameters`, which refuses them with the list of valid ones.
        super().__init__(name, allow_undeclared_parameters=True, **options)
        self.finished: Future[int] = Future()  # Of the exit status.
        self.uses_sim_time = bool(self.get_parameter("use_sim_time").value)
        self.closing = ExitStack()  # What to release when the node is destroyed.
        self._steady_clock = Clock(clock_type=ClockType.STEADY_TIME)
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._periodic_checks: list[Callable[[], object]] = []
        self.create_steady_timer(0.5, self.publish_health)
        self.create_steady_timer(0.25, lambda: [check() for check in self._periodic_checks])

    # rclpy would add handlers that log each QoS mismatch. Where it matters we subscribe both ways, so they mislead,
    # and Humble's executor goes through all of them for every message.
    def create_publisher(self, *arguments: Any, **options: Any) -> Publisher:
        quiet = PublisherEventCallbacks(use_default_callbacks=False)
        return super().create_publisher(*arguments, **{"event_callbacks": quiet, **options})

    def create_subscription(self, *arguments: Any, **options: Any) -> Subscription:
        quiet = SubscriptionEventCallbacks(use_default_callbacks=False)
        return super().create_subscription(*arguments, **{"event_callbacks": quiet, **options})

    def create_steady_timer(self, seconds: float, callback: Callable[[], object]) -> Timer:
        """A timer that keeps running while simulated time is zero, paused or jumping."""
        call: Any = partial(callback)
        call.__signature__ = Signature()  # rclpy inspects it at every call.
        return self.create_timer(seconds, call, clock=self._steady_clock)

    def add_periodic_check(self, check: Callable[[], object]) -> None:
        """Call `check` four times a second, from a timer that all checks share."""
        self._periodic_checks.append(check)

    def mailbox(self, message_type: type, topic: str, qos: QoSProfile, raw: bool = False) -> Subscription:
        """A subscription that wakes no executor. Its messages wait for `take_all`."""
        return self.create_subscription(message_type, topic, _no_callback, qos, raw=raw)

    @property
    def subscriptions(self) -> Iterator[Subscription]:
        """Those that an executor serves."""
        return (subscription for subscription in super().subscriptions if subscription.callback is not _no_callback)

    def create_trigger_service(self, service: str, act: Callable[[], str]) -> None:
        """A `Trigger` service that answers with the text that `act` returns, or fails with its `MohError`."""

        def answer(_: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
            try:
                response.message, response.success = act(), True
            except MohError as error:
                response.message = str(error)
            return response

        self.create_service(Trigger, service, answer)

    def health(self) -> Health:
        return Health(OK, "running")

    def publish_health(self) -> None:
        health = self.health()
        status = DiagnosticStatus(
            level=health.level,
            name=self.get_fully_qualified_name().lstrip("/"),
            message=health.message,
            hardware_id="moh",
            values=key_values(health.values),
        )
        message = DiagnosticArray(status=[status])
        message.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics.publish(message)

    def interrupt(self) -> None:
        """Called once, between callbacks, on SIGINT or SIGTERM. The node keeps spinning until it calls `finish`."""
        self.finish()

    def finish(self, status: int = 0) -> None:
        """End the process with `status` once the current callback returns."""
        if not self.finished.done():
            self.finished.set_result(status)

    def destroy_node(self) -> None:
        self.closing.close()
        super().destroy_node()
