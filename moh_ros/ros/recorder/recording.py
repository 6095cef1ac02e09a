"""A folder of bags, written on a thread so that compression never delays a message's time of arrival."""

import os
import re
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

PRE_ROLL = 0.25  # Seconds before its start that a bag holds: the first chunk's inputs, and what overtook the status.
MAX_BACKLOG = 2**30  # Bytes.


def make_folder(record: str) -> Path:
    folder = Path(record).expanduser().absolute()
    if not record:
        raise MohError("no folder to record in; pass record:=DIR")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise MohError(f"cannot record in {folder}: {error.strerror}") from None
    if not os.access(folder, os.W_OK):
        raise MohError(f"cannot record in {folder}: it is not writable")
    return folder


class Recording:
    """At most one bag is open at a time. `fault` says what the latest bag lacks."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.fault = folder, ""
        self.bag: BagWriter | None = None
        self._recent: deque[tuple[float, Entry]] = deque()
        self._writer = ThreadPoolExecutor(1)
        self._queued = self._written = 0  # Each is counted by one thread.

    def open(self, robot: str, task: str, info: Mapping[str, Any]) -> Path:
        words = re.sub(r"[^a-z0-9]+", "_", task.lower())[:40].strip("_")
        stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{words}".rstrip("-")
        paths = (self.folder / (f"{stem}-{number}" if number > 1 else stem) for number in count(1))
        while self.bag is None:
            path = next(paths)
            try:
                self.bag = BagWriter(path, robot, task, info)
            except MohError:  # It exists.
                continue
            except OSError as error:
                self.fault = f"cannot record in {self.folder}: {error.strerror}"
                raise MohError(self.fault) from None
        self.fault = ""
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
            self.fault = f"{self.folder} is too slow, so frames are missing from the bag; use compressed images"
        else:
            self._queued += len(entry.data)
            self._writer.submit(self._write, self.bag, entry)

    def close(self, keep: bool = True) -> Path:
        """Returns once the bag is whole on disk, or gone."""
        if self.bag is None:
            raise MohError("nothing is being recorded")
        bag, self.bag = self.bag, None
        self._writer.submit(self._attempt, bag.close if keep else bag.discard).result()
        return bag.path

    def _write(self, bag: BagWriter, entry: Entry) -> None:
        self._attempt(lambda: bag.write_raw(*entry))
        self._written += len(entry.data)

    def _attempt(self, write: Callable[[], None]) -> None:
        try:
            write()
        except Exception as error:  # It would vanish with the thread's result. A full disk must not stop the arm.
            self.fault = f"cannot write to {self.folder}: {error}"
