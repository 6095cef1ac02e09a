"""Tells gigabytes of data from a changed or damaged copy, about as fast as memory can be read."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_BLOCK = 4096  # Bytes. Each block is summed as 64-bit words, and only the sums are hashed.


def checksum(arrays: Iterable[NDArray[np.uint8]]) -> str:
    """Of all the bytes of flat `arrays`. It guards against accidents, not against a forger."""
    digest = hashlib.sha256()
    for data in arrays:
        # A small array is hashed as it is, so that the order within its blocks counts too.
        whole = len(data) // _BLOCK * _BLOCK if len(data) > 256 * _BLOCK else 0
        digest.update(data[:whole].view(np.uint64).reshape(-1, _BLOCK // 8).sum(1).data)
        digest.update(data[whole:].data)
    return digest.hexdigest()


def map_file(path: Path) -> NDArray[np.uint8]:
    return np.memmap(path, np.uint8, "r") if path.stat().st_size else np.empty(0, np.uint8)
