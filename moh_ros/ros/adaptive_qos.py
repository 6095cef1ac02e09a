"""A subscription that is as reliable as its publishers are."""

from collections.abc import Callable
from functools import partial
from typing import Any

from rclpy.qos import QoSProfile, ReliabilityPolicy

from moh_ros.ros.node import MohNode, take_all


class AdaptiveQosSubscription:
    """Reliable while every publisher is, and else best effort.

    A reliable subscriber never hears a best-effort publisher, and a best-effort one loses most large frames of a
    driver that runs with Fast DDS's defaults. At a switch, the old subscription serves until the new one has
    had a message.
    """

    def __init__(
        self,
        node: MohNode,
        message_type: type,
        topic: str,
        callback: Callable[[Any], None],
        depth: int = 1,
        raw: bool = False,
    ) -> None:
        self._node, self._callback = node, callback
        self._create = partial(node.create_subscription, message_type, topic, raw=raw)
        self._depth, self._serving = depth, 0
        self._subscriptions: dict[int, Any] = {}
        self._last: Any = None
        self._subscribe(0, ReliabilityPolicy.BEST_EFFORT)
        self.topic: str = self._subscriptions[0].topic_name
        node.add_periodic_check(self._match)

    def _subscribe(self, number: int, reliability: ReliabilityPolicy) -> None:
        qos = QoSProfile(depth=self._depth, reliability=reliability)
        self._subscriptions[number] = self._create(lambda message: self._receive(number, message), qos)

    def _receive(self, number: int, first: Any) -> None:
        """Humble's executor takes one message a round, and so falls behind a 1 kHz topic."""
        subscription = self._subscriptions.get(number)  # The events executor may still serve one that is gone.
        waiting = take_all(subscription) if subscription and self._depth > 1 else []
        for message in (first, *(message for message, _ in waiting)):
            self._deliver(number, message)

    def _deliver(self, number: int, message: Any) -> None:
        if number < self._serving:
            return
        repeated = number > self._serving and message == self._last
        self._serving, self._last = number, message
        if not repeated:
            self._callback(message)

    def _match(self) -> None:
        newest = max(self._subscriptions)
        for number in set(self._subscriptions) - {self._serving, newest}:
            self._node.destroy_subscription(self._subscriptions.pop(number))
        publishers = self._node.get_publishers_info_by_topic(self.topic)
        reliable = all(publisher.qos_profile.reliability == ReliabilityPolicy.RELIABLE for publisher in publishers)
        wanted = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
        if publishers and wanted != self._subscriptions[newest].qos_profile.reliability:
            self._subscribe(newest + 1, wanted)
