"""Where exports, engines and reference outputs are kept. All of it can be made again."""

import hashlib
import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import torch

from moh_ros.model.model import MohModel
from moh_ros.resources import user_cache
from moh_ros.scratch import scratch_folder

REVISION = 1  # Raise it when a change to the code makes stored files wrong.
HASHED_BYTES = 256 << 10  # Of each tensor: training changes all of one, and gigabytes would take seconds.


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def weights_digest(model: MohModel) -> str:
    """Tells a model's weights from others. FP8 calibrations store it, so it must stay the same in every release."""
    digest = hashlib.sha256()
    for _, tensor in sorted(model.state_dict().items()):
        digest.update(tensor.flatten().view(torch.uint8)[:HASHED_BYTES].cpu().numpy().data)
    return digest.hexdigest()


class Cache:
    """A bundle's `cache` folder or, where that cannot be written, the user's."""

    def __init__(self, bundle: Path, model: MohModel) -> None:
        self._model = model
        self._own = bundle / "cache"
        self._users = user_cache()

    @cached_property
    def _weights(self) -> str:
        return _digest(self._model.config.model_dump_json(), weights_digest(self._model))

    def find(self, kind: str, key: object) -> Path | None:
        """The folder that `get` made for the same weights, `kind` and `key`."""
        name = self._name(kind, key)
        return next((root / name for root in (self._own, self._users) if (root / name).is_dir()), None)

    def get(self, kind: str, key: object, build: Callable[[Path], None]) -> Path:
        """That folder. If it is missing, `build` fills a new one, which appears whole or not at all."""
        if found := self.find(kind, key):
            return found
        root = self._own if os.access(self._own if self._own.exists() else self._own.parent, os.W_OK) else self._users
        root.mkdir(parents=True, exist_ok=True)
        entry = root / self._name(kind, key)
        with scratch_folder(root) as scratch:
            (draft := scratch / entry.name).mkdir()
            build(draft)
            try:
                draft.rename(entry)
            except OSError:
                if not entry.is_dir():  # Else another process built it meanwhile.
                    raise
        return entry

    def _name(self, kind: str, key: object) -> str:
        return f"{kind}-{_digest(REVISION, self._weights, key)}"
