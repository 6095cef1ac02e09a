"""Runs one node as a process."""

import gc
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from threading import Thread

import rclpy
from rclpy.context import Context
from rclpy.executors import Executor, SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions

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
