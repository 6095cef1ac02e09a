"""Spins a node: as a process of its own, or step by step for a script that drives the others."""

import gc
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any

import rclpy
from rcl_interfaces.srv import SetParameters
from rclpy.context import Context
from rclpy.executors import Executor, SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.signals import SignalHandlerOptions
from std_srvs.srv import Trigger

from moh_ros.errors import MohError
from moh_ros.ros.arguments import SIGNALS
from moh_ros.ros.node import MohNode


def make_executor(context: Context | None = None) -> Executor:
    """The events executor, which takes a fraction of the CPU, where rclpy has it."""
    try:
        from rclpy.experimental.events_executor import EventsExecutor
    except ImportError:
        return SingleThreadedExecutor(context=context)
    return EventsExecutor(context=context)


def spin(make_node: Callable[[], MohNode]) -> int:
    """Spin a node until it finishes, and return its exit status."""
    # rclpy's own handlers would end the context before the arm has been braked and the bag closed.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    node = make_node()
    if node.priority:
        _raise_priority(node)
    executor = make_executor()  # Its timer thread inherits the priority.
    _interrupt_on_signal(node, executor)
    gc.freeze()  # A full collection over the imported libraries would take several ticks.
    gc.enable()
    executor.add_node(node)
    try:
        while not node.finished.done():  # Without a timeout, Kilted's events executor loops and serves nothing.
            executor.spin_until_future_complete(node.finished, timeout_sec=3600.0)
        return node.finished.result() or 0
    finally:
        executor.shutdown()
        node.destroy_node()
        rclpy.try_shutdown()


def _raise_priority(node: MohNode) -> None:
    """DDS's threads come just under this one, which waits for the locks that they hold."""
    try:
        for thread in Path("/proc/self/task").iterdir():
            with suppress(ProcessLookupError):
                os.sched_setscheduler(int(thread.name), os.SCHED_FIFO, os.sched_param(node.priority - 1))
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(node.priority))
    except PermissionError:
        node.get_logger().info(f"busy cores can delay ticks; `ulimit -r` {node.priority} allows real-time priority")


def _interrupt_on_signal(node: MohNode, executor: Executor) -> None:
    """By way of a thread, since a handler may have interrupted the very code that holds the executor's locks."""
    signals: SimpleQueue[int] = SimpleQueue()
    for number in SIGNALS:
        signal.signal(number, lambda number, _: signals.put(number))
    Thread(target=lambda: signals.get() and executor.create_task(node.interrupt), daemon=True).start()
    node.closing.callback(signals.put, 0)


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
            # At each new timeout the classic executor begins its round anew, and serves little but timers.
            self.executor.spin_once(timeout_sec=min(left, 0.02))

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
