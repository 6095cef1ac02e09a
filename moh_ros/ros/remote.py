"""Drives the nodes from a script, one step after another."""

import os
import time
from collections.abc import Callable
from typing import Any

from rcl_interfaces.srv import SetParameters
from rclpy.node import Node
from rclpy.parameter import Parameter
from std_srvs.srv import Trigger

from moh_ros.errors import MohError
from moh_ros.ros.spin import make_executor


def keep_private(domain: str) -> None:
    """Keep this process and its children on this host, and in a domain that no robot uses."""
    os.environ.update(ROS_DOMAIN_ID=domain, ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST", ROS_STATIC_PEERS="")
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"


class Remote:
    """Spins `node` whenever it waits, and gives up on a wait after `patience` seconds."""

    def __init__(self, node: Node, patience: float = 30.0, executor: Any = None) -> None:
        self.node, self.patience = node, patience
        self.executor = executor or make_executor(node.context)
        self.executor.add_node(node)
        self._clients: dict[str, Any] = {}

    def until(self, condition: Callable[[], Any], what: str = "a condition") -> Any:
        """Wait for `condition()` to be true, and return it."""
        deadline = time.monotonic() + self.patience
        while not (result := condition()):
            if time.monotonic() > deadline:
                raise MohError(f"waited {self.patience:g} s for {what}")
            self.executor.spin_once(timeout_sec=0.02)
        return result

    def spin(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self.executor.spin_once(timeout_sec=left)

    def call(self, service: str, service_type: Any = Trigger, **request: Any) -> Any:
        if service not in self._clients:
            self._clients[service] = self.node.create_client(service_type, service)
        self.until(self._clients[service].service_is_ready, f"the discovery of {service}")
        answer = self._clients[service].call_async(service_type.Request(**request))
        self.until(answer.done, f"the answer of {service}")
        return answer.result()

    def set(self, node: str, name: str, value: Any) -> Any:
        """What `ros2 param set` does."""
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        return self.call(f"{node}/set_parameters", SetParameters, parameters=parameters).results[0]
