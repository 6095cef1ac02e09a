"""Where exports, engines and reference outputs are kept. All of it can be made again."""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from moh_ros.errors import MohError
from moh_ros.model.model import MohModel
from moh_ros.resources import user_cache
from moh_ros.scratch import scratch_folder

_BLOCK = 4096  # Bytes. Each block is summed as 64-bit words, and only the sums are hashed.
HASHED_BYTES = 256 << 10  # Of each tensor, for `weights_digest`.
CHECKSUMS_FILE = "checksums.json"

log = logging.getLogger(__name__)


def checksum(arrays: Iterable[NDArray[np.uint8]]) -> str:
    """A digest of flat `arrays`, about as fast as memory can be read. It guards against accidents, not forgery."""
    digest = hashlib.sha256()
    for data in arrays:
        # A small array is hashed as it is, so that the order within its blocks counts too.
        whole = len(data) // _BLOCK * _BLOCK if len(data) > 256 * _BLOCK else 0
        digest.update(data[:whole].view(np.uint64).reshape(-1, _BLOCK // 8).sum(1).data)
        digest.update(data[whole:].data)
    return digest.hexdigest()


_PACKAGE = Path(__file__).parents[1]
# Of the code that makes the entries. It is read now, so that it is the code that this process runs.
CODE_DIGEST = checksum(
    np.fromfile(path, np.uint8) for part in ("model", "backends") for path in sorted((_PACKAGE / part).rglob("*.py"))
)


def map_file(path: Path) -> NDArray[np.uint8]:
    return np.memmap(path, np.uint8, "r") if path.stat().st_size else np.empty(0, np.uint8)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def weights_digest(model: MohModel) -> str:
    """Tells a model's weights from others. FP8 calibrations store it, so it must stay the same in every release."""
    digest = hashlib.sha256()
    for data in _weight_bytes(model):
        digest.update(data[:HASHED_BYTES].data)
    return digest.hexdigest()


def _weight_bytes(model: MohModel) -> Iterator[NDArray[np.uint8]]:
    return (tensor.flatten().view(torch.uint8).cpu().numpy() for _, tensor in sorted(model.state_dict().items()))


def _file_checksums(entry: Path) -> dict[str, str]:
    return {path.name: checksum([map_file(path)]) for path in entry.iterdir() if path.name != CHECKSUMS_FILE}


def _is_intact(entry: Path) -> bool:
    try:
        return json.loads((entry / CHECKSUMS_FILE).read_bytes()).items() <= _file_checksums(entry).items()
    except (OSError, ValueError, AttributeError):
        return False


class ArtifactCache:
    """A bundle's `cache` folder or, where that cannot be written, the user's."""

    def __init__(self, bundle: Path, model: MohModel) -> None:
        self._model = model
        self._own = bundle / "cache"
        self._users = user_cache()

    @cached_property
    def _weights(self) -> str:
        return checksum(_weight_bytes(self._model))

    def find(self, kind: str, key: object) -> Path | None:
        """The folder that `get` made for the same code, model, `kind` and `key`. A damaged one is removed."""
        name = self._name(kind, key)
        for entry in (root / name for root in (self._own, self._users) if (root / name).is_dir()):
            if _is_intact(entry):
                return entry
            log.warning("%s is damaged, and will be made again", entry)
            shutil.rmtree(entry, ignore_errors=True)
        return None

    def get(self, kind: str, key: object, build: Callable[[Path], object]) -> Path:
        """The folder that `find` gives. If missing, `build` fills a new one, which appears whole or not at all."""
        if found := self.find(kind, key):
            return found
        writable = os.access(self._own if self._own.exists() else self._own.parent, os.W_OK)
        # A damaged entry is still there if it is another user's.
        root = self._own if writable and not (self._own / self._name(kind, key)).exists() else self._users
        root.mkdir(parents=True, exist_ok=True)
        entry = root / self._name(kind, key)
        with scratch_folder(root) as scratch:
            (draft := scratch / entry.name).mkdir()
            build(draft)
            if checksum(_weight_bytes(self._model)) != self._weights:
                raise MohError(f"the weights in {self._own.parent} changed while they were in use; start again")
            (draft / CHECKSUMS_FILE).write_text(json.dumps(_file_checksums(draft)))
            try:
                draft.rename(entry)
            except OSError:
                if not _is_intact(entry):  # Else another process built it meanwhile.
                    raise
        return entry

    def _name(self, kind: str, key: object) -> str:
        return f"{kind}-{_digest(CODE_DIGEST, self._model.config.model_dump_json(), self._weights, key)}"
