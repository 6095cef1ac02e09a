"""Runs the processes of a launch where `ros2 launch` is not installed."""

import ctypes
import json
import logging
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence

from moh_ros.ros.arguments import SIGNALS, ends_launch
from moh_ros.ros.bringup.plan import Process

GRACE = 10.0  # Seconds between asking a node to end and killing it.
_PR_SET_PDEATHSIG = 1

log = logging.getLogger(__name__)


def ros_arguments(parameters: Mapping[str, object], namespace: str = "") -> list[str]:
    """Parameters as a command line. Text is quoted, so that YAML leaves it as text."""
    pairs = [f"{name}:={json.dumps(value, ensure_ascii=False)}" for name, value in parameters.items()]
    remap = ["-r", f"__ns:=/{namespace.lstrip('/')}"] if namespace else []
    return ["--ros-args", *remap, *(word for pair in pairs for word in ("-p", pair))]


def run(processes: Sequence[Process]) -> int:
    """Run until a signal comes or a node ends the launch.

    Returns that node's exit status, or the recorder's if that is 0. After a signal, returns the first failure.
    """
    signals: list[int] = []
    for number in SIGNALS:
        signal.signal(number, lambda number, _: signals.append(number))
    running = {process.node: start(process) for process in processes}
    statuses: dict[str, int] = {}
    deadline = None
    while running:
        time.sleep(0.05)
        for node, child in list(running.items()):
            if (status := child.poll()) is not None:
                statuses[node] = status
                del running[node]
                if deadline is None and not signals and not ends_launch(node, status):
                    log.warning("%s died with status %d; the other nodes stay up", node, status)
        if deadline is None and (signals or any(ends_launch(*ended) for ended in statuses.items())):
            deadline = time.monotonic() + GRACE
            for child in running.values():
                child.terminate()
        elif deadline is not None and time.monotonic() > deadline:
            for child in running.values():
                child.kill()
    causes = [status for node, status in statuses.items() if ends_launch(node, status)]
    failures = [*causes, statuses.get("moh_recorder", 0)] if causes else statuses.values()
    status = next(filter(None, failures), 0)
    return status if status >= 0 else 128 - status


def start(process: Process) -> subprocess.Popen[bytes]:
    arguments = ros_arguments(process.parameters, process.namespace)
    command = [sys.executable, "-m", "moh_ros.ros.main", process.node, *arguments]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, preexec_fn=_end_with_parent)


def _end_with_parent() -> None:
    """Has Linux send this process SIGTERM when the launcher dies, so that no arm is left moving."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
