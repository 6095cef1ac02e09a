"""What people have said of a bag since it was recorded. It is kept beside the messages, which are never rewritten."""

import os
from datetime import datetime
from pathlib import Path

from pydantic import ValidationError

from moh_ros.data.bags.reader import bag_files, is_bag
from moh_ros.errors import MohError, UnknownNameError
from moh_ros.outcomes import VERDICTS, Verdict
from moh_ros.schema import Record

FILE = "labels.jsonl"


class Label(Record):
    label: Verdict
    time: str = ""  # ISO 8601.


def labels_file(bag: Path) -> Path:
    """In the bag's folder; for a storage file that is a bag by itself, next to it."""
    if bag.is_dir():
        return bag / FILE
    return bag.parent / FILE if is_bag(bag.absolute().parent) else bag.with_name(f"{bag.name}.{FILE}")


def read_label(bag: Path) -> str:
    """The latest label, `success` or `failure`; empty if there is none."""
    path = labels_file(bag)
    lines = path.read_bytes().strip().splitlines() if path.exists() else []
    try:
        return Label.model_validate_json(lines[-1]).label if lines else ""
    except ValidationError:
        raise MohError(f"the last line of {path} is no label; `moh label` sets a new one") from None


def add_label(bag: Path, label: str) -> None:
    """Appends `success` or `failure`, and returns once that is on disk. Earlier labels stay, as its history."""
    if label not in VERDICTS:
        raise UnknownNameError("label", label, VERDICTS)
    if not is_bag(bag):
        raise MohError(f"{bag} {'is not one bag' if bag.exists() else 'does not exist'}")
    bag_files(bag)  # Refuses one of a later format, whose labels may differ.
    time = datetime.now().astimezone().isoformat(timespec="seconds")
    line = Label.parse({"label": label, "time": time}, "label").model_dump_json()
    with labels_file(bag).open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        file.write(b"\n" * (file.read() not in (b"", b"\n")) + f"{line}\n".encode())
        file.flush()
        os.fsync(file.fileno())
