"""Writes a report's files: whole or not at all, and only over those of an earlier report."""

import os
from collections.abc import Mapping
from pathlib import Path

from moh_ros.errors import MohError

PAGE_START = "<!doctype html>\n<!-- moh report -->"


def check_free(starts: Mapping[Path, str]) -> None:
    """Refuses a path that exists, unless it is a file that begins with the text given for it."""
    for path, start in starts.items():
        if path.is_file():
            with path.open("rb") as file:
                if file.read(len(start.encode())) == start.encode():
                    continue
        if path.exists():
            raise MohError(f"{path} exists and is no report, so it is not overwritten; give another --out")


def write_file(path: Path, text: str) -> None:
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".moh-report-{os.urandom(8).hex()}")
    try:
        draft.write_bytes(text.encode(errors="replace"))
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
