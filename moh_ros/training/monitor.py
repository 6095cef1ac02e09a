"""What a run shows of itself: a bar with the time left, a line at each validation, and TensorBoard curves."""

import time
from collections.abc import Mapping
from pathlib import Path

from rich.console import Console
from rich.progress import Progress, TextColumn
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter


class Monitor:
    """Only the `main` process shows anything. Curves that a killed run drew past `first_step` are withdrawn."""

    def __init__(self, folder: Path, first_step: int, main: bool) -> None:
        columns = (*Progress.get_default_columns(), TextColumn("{task.fields[status]}"))
        self._bar = Progress(*columns, console=Console(stderr=True), disable=not main, refresh_per_second=2)
        self._task = self._bar.add_task("Training", total=1.0, status="")
        self._events = EventFileWriter(str(folder.resolve()), flush_secs=10) if main else None
        self._add(Event(step=first_step + 1, session_log=SessionLog(status=SessionLog.START)))

    def __enter__(self) -> "Monitor":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()
        if self._events:
            self._events.close()

    def record(self, step: int, progress: float, scalars: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._add(Event(step=step, summary=Summary(value=values)))
        self._bar.update(self._task, completed=progress, status=f"step {step}, loss {scalars['train/total']:.4f}")

    def print(self, line: str) -> None:
        if self._events:
            self._bar.console.print(line, markup=False, highlight=False, soft_wrap=True)

    def _add(self, event: Event) -> None:
        if self._events:
            event.wall_time = time.time()
            self._events.add_event(event)
