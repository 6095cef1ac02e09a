"""The folder that gets the bags."""

import os
import re
import shutil
import tempfile
import time
from itertools import count
from pathlib import Path

from moh_ros.errors import MohError

_ROOM = 2**18  # Bytes. A disk that cannot take these is full.
_EMPTY_BYTES, _ABANDONED_S = 100, 10.0  # An MCAP file's header; and the age by which a live bag has more than that.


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
