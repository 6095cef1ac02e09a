"""Folders for unfinished work, which do not outlive a killed process for long."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_LOCKING_S = 10.0  # An empty folder this young may be one whose process has yet to lock it.


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """A new folder in `parent`, by default the system's temporary one, that is deleted at the end.

    Those that killed processes left there are deleted first.
    """
    parent, prefix = (parent, ".partial-") if parent else (Path(tempfile.gettempdir()), "moh-partial-")
    for old in parent.glob(f"{prefix}*"):
        with suppress(OSError), locked(old):
            if any(old.iterdir()) or time.time() - old.stat().st_mtime > _LOCKING_S:
                shutil.rmtree(old)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=parent) as name, locked(Path(name), wait=True):
        yield Path(name)


@contextmanager
def locked(folder: Path, wait: bool = False) -> Iterator[None]:
    """Holds `folder` until the end, or the death of this process. Raises `BlockingIOError` if another one holds it."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
