"""Checkpoints that appear whole or not at all, and that only the run which wrote them resumes."""

import json
import pickle
import shutil
import warnings
from pathlib import Path
from typing import Any

from accelerate import PartialState
from torch import Tensor

from moh_ros.errors import MohError

_RECORD = "run.json"


def latest_checkpoint(folder: Path) -> tuple[Path, dict[str, Any]] | None:
    """Its folder, and its record: `step`, `seconds` and the run's `identity`."""
    if (latest := max(folder.glob("step-*"), default=None)) is None:
        return None
    try:
        return latest, json.loads((latest / _RECORD).read_bytes())
    except (OSError, ValueError):
        raise _damaged(latest) from None


def _damaged(folder: Path) -> MohError:
    return MohError(f"the checkpoint {folder} is damaged; restore it, or delete it to train from the start")


class Checkpoints:
    """`identity` is all that decides the run's course, as JSON values."""

    def __init__(self, folder: Path, identity: dict[str, Any], processes: PartialState) -> None:
        self._folder, self._identity, self._processes = folder, json.loads(json.dumps(identity)), processes

    def resume(self, state: dict[str, Tensor]) -> tuple[int, float]:
        """Reads the latest checkpoint into `state`. Returns the steps and seconds done, zero if there is none."""
        if self._processes.is_main_process:
            shutil.rmtree(self._folder / "partial", ignore_errors=True)
        if (latest := latest_checkpoint(self._folder)) is None:
            return 0, 0.0
        folder, record = latest
        if changed := [key for key, value in self._identity.items() if record["identity"].get(key) != value]:
            raise MohError(
                f"{folder} is from a run with other {', '.join(changed)}; "
                "repeat that run's command to resume it, or choose another --out"
            )
        from torch.distributed.checkpoint import CheckpointException

        try:
            self._transfer("load", state, folder)
        except (CheckpointException, EOFError, OSError, pickle.UnpicklingError):
            raise _damaged(folder) from None
        return record["step"], record["seconds"]

    def save(self, state: dict[str, Tensor], step: int, seconds: float) -> None:
        draft = self._folder / "partial"
        self._transfer("save", state, draft)
        if self._processes.is_main_process:
            record = {"format_version": 1, "step": step, "seconds": seconds, "identity": self._identity}
            (draft / _RECORD).write_text(json.dumps(record, indent=1))
            older = list(self._folder.glob("step-*"))
            draft.rename(self._folder / f"step-{step:09}")
            for folder in older:
                shutil.rmtree(folder)
        self._processes.wait_for_everyone()

    def remove(self) -> None:
        for folder in [*self._folder.glob("step-*"), self._folder / "partial"]:
            shutil.rmtree(folder, ignore_errors=True)

    def _transfer(self, direction: str, state: dict[str, Tensor], folder: Path) -> None:
        from torch.distributed import checkpoint  # Slow to import, and a short run never needs it.

        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # That there is only one process.
            getattr(checkpoint, direction)(state, checkpoint_id=folder, no_dist=self._processes.num_processes == 1)
