"""What the user tells an import."""

from dataclasses import dataclass
from pathlib import Path

EMPTY_SLOT = "-"


@dataclass(frozen=True)
class ImportOptions:
    """None means: take it from the checkpoint's files or the preset, or else assume the usual, and say so."""

    tokenizer: Path | None = None
    cameras: tuple[str, ...] | None = None  # In the model's order; EMPTY_SLOT for one that was always masked.
    preset: str | None = None
    horizons: tuple[int, ...] | None = None
    state_in_prompt: bool | None = None
    delta_dims: tuple[int, ...] | None = None
    rope: str | None = None
    stats: Path | None = None
    lerobot: str | None = None
    rate: float | None = None
    action_space: str | None = None
    joints: tuple[str, ...] | None = None
    state_joints: tuple[str, ...] | None = None
    units: str | None = None  # Of an SO-100's or SO-101's training data.
