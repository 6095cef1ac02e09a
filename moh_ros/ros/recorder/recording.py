"""A folder of bags, written on a thread so that compression never delays a message's time of arrival."""

import logging
import os
import re
import shutil
import tempfile
import time
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from typing import Any

from moh_ros.data.bags.reader import Entry
from moh_ros.data.bags.writer import BagWriter
from moh_ros.errors import MohError
from moh_ros.protocol import PRE_ROLL

MAX_BACKLOG = 2**30  # Bytes.

_log = logging.getLogger(__name__)

_ROOM = 2**18  # Bytes. A disk that cannot take these is full.
_EMPTY_BYTES, _ABANDONED_S = 100, 10.0  # An MCAP file's header; and the age by which a live bag has more than that.


class Recording:
    """At most one bag is open at a time.

    `fault` says what went wrong with the latest bag, and is logged at once. `has_failed` is whether any had one.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.fault, self.has_failed = folder, "", False
        self.bag: BagWriter | None = None
        self._recent: deque[tuple[float, Entry]] = deque()
        self._writer = ThreadPoolExecutor(1)
        self._queued = self._written = 0  # Each is counted by one thread.
        self._is_broken = False

    def open(self, robot: str, task: str, info: Mapping[str, Any]) -> Path:
        self.fault, self._is_broken = "", False
        try:
            self.bag = BagWriter(new_bag_path(make_folder(self.folder), task), robot, task, info)
        except MohError as error:
            self._fail(str(error))
        except OSError as error:
            self._fail(f"cannot record in {self.folder}: {error.strerror}")
        if self.bag is None:
            raise MohError(self.fault)
        while self._recent:
            self.add(self._recent.popleft()[1])
        return self.bag.path

    def add(self, entry: Entry) -> None:
        if self.bag is None:
            now = time.monotonic()
            self._recent.append((now, entry))
            while self._recent[0][0] < now - PRE_ROLL:
                self._recent.popleft()
        elif self._queued - self._written > MAX_BACKLOG and "Image" in entry.msgtype:
            self._fail(f"{self.folder} is too slow, so frames are missing from the bag; use compressed images")
        else:
            self._queued += len(entry.data)
            self._writer.submit(self._write, self.bag, entry)

    def close(self, keep: bool = True) -> Path:
        """Returns once the bag is whole on disk, or discarded. Raises if it was to be kept, and is not whole."""
        if self.bag is None:
            raise MohError("nothing is being recorded")
        bag, self.bag = self.bag, None
        self._writer.submit(self._finish if keep else BagWriter.discard, bag).result()
        if keep and self.fault:
            left = f"What was written is in {bag.path}" if bag.path.exists() else "Nothing of it is left"
            raise MohError(f"the recording failed: {self.fault}. {left}")
        return bag.path

    def _write(self, bag: BagWriter, entry: Entry) -> None:
        self._attempt(bag, lambda: bag.write_raw(*entry))
        self._written += len(entry.data)

    def _finish(self, bag: BagWriter) -> None:
        """A bag with a fault stays unclosed, by which training knows it."""
        self._attempt(bag, bag.flush if self.fault else bag.close)
        if self.fault:
            bag.abandon()

    def _attempt(self, bag: BagWriter, write: Callable[[], None]) -> None:
        """Nothing is written after a failure, since it would follow half a record."""
        try:
            if not self._is_broken:
                write()
        except Exception as error:  # It would vanish with the thread's result. A full disk must not stop the arm.
            self._is_broken = True
            cause = getattr(error, "strerror", None) or error
            self._fail(f"cannot write to {bag.path}: {cause if bag.path.exists() else 'it was deleted or moved'}")

    def _fail(self, fault: str) -> None:
        if fault != self.fault:
            _log.error("error: %s", fault)
        self.fault, self.has_failed = fault, True


def make_folder(record: str | Path) -> Path:
    """The folder, made if need be, and tried by writing to it."""
    if not record:
        raise MohError("no folder to record in; pass record:=DIR")
    folder = Path(record).expanduser().absolute()
    try:
        for path in (folder, *folder.parents):
            if path.is_symlink() and not path.exists():
                raise MohError(f"cannot record in {folder}: {path} is a link to {path.readlink()}, which is not there")
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(bytes(_ROOM))
    except OSError as error:
        raise MohError(f"cannot record in {folder}: {error.strerror}") from None
    return folder


def new_bag_path(folder: Path, task: str) -> Path:
    """`TIME-TASK`, with a number if that is taken."""
    words = re.sub(r"[^a-z0-9]+", "_", task.lower())[:40].strip("_")
    stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{words}".rstrip("-")
    paths = (folder / (f"{stem}-{number}" if number > 1 else stem) for number in count(1))
    return next(path for path in paths if not os.path.lexists(path))


def clear_empty_bags(folder: Path) -> None:
    """Deletes what a recorder left that was killed before it had written a message."""
    for file in folder.glob(f"{'[0-9]' * 8}-{'[0-9]' * 6}*/*.mcap"):
        if file.stem == file.parent.name and file.is_file() and list(file.parent.iterdir()) == [file]:
            details = file.stat()
            if details.st_size <= _EMPTY_BYTES and time.time() - details.st_mtime > _ABANDONED_S:
                shutil.rmtree(file.parent, ignore_errors=True)
