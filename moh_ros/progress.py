"""Long work under a progress bar: in this process, or side by side in one for each core."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

from rich.console import Console
from rich.progress import track as rich_track

T = TypeVar("T")
Result = TypeVar("Result")

_MIN_JOBS = 3  # For each worker, or starting it takes longer than it saves.


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Yield `items` under a bar with the time left, on standard error so that `--json` output stays clean."""
    return rich_track(items, description, total=total, console=Console(stderr=True))


def _prepare_worker() -> None:
    """One thread for arithmetic, and no life after the parent's."""
    os.environ["OMP_NUM_THREADS"] = "1"
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)

    def follow_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


def run_all(
    work: Callable[[T], Result], jobs: Sequence[T], description: str, workers: int = 0, fork: bool = False
) -> list[Result]:
    """The results in the order of `jobs`. With `workers` = 0, every core that this process may use takes part.

    A `fork` spares each worker the imports, but neither OpenGL nor CUDA survives it.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = workers or min(cores, len(jobs) // _MIN_JOBS)
    if workers <= 1:
        return list(track(map(work, jobs), description, len(jobs)))
    context = multiprocessing.get_context("fork" if fork and sys.platform == "linux" else "spawn")
    pool = ProcessPoolExecutor(workers, context, _prepare_worker)
    try:
        return list(track(pool.map(work, jobs), description, len(jobs)))
    finally:
        pool.shutdown(cancel_futures=True)
