"""Asks other nodes' services without ever waiting for them."""

from collections.abc import Sequence
from typing import Any

from rclpy.node import Node

PATIENCE = 8  # Polls before a request counts as lost.


class Query:
    """A few requests to one service. `answers` are the latest, one a request, or None while there are none."""

    def __init__(self, node: Node, service_type: Any, service: str, requests: Sequence[Any]) -> None:
        self._client: Any = node.create_client(service_type, service)
        self._requests, self._pending, self._waited = requests, list[Any](), 0
        self.answers: list[Any] | None = None

    @property
    def is_served(self) -> bool:
        return self._client.service_is_ready()

    def poll(self, refresh: bool) -> list[Any] | None:
        """The latest answers. Asks if there are none, or again with `refresh`."""
        self._waited += 1
        if not self.is_served:
            self.answers = None
        elif (refresh or self.answers is None) and (not self._pending or self._waited > PATIENCE):
            for call in self._pending:
                self._client.remove_pending_request(call)
            self._pending, self._waited = [self._client.call_async(request) for request in self._requests], 0
            for call in self._pending:
                call.add_done_callback(self._collect)
        return self.answers

    def _collect(self, _: Any) -> None:
        if self._pending and all(call.done() for call in self._pending):
            self.answers, self._pending = [call.result() for call in self._pending], []
