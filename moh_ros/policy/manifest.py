"""A bundle's manifest: everything about a model but its weights and tokenizer. Needs no torch."""

import json
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, NonNegativeInt, model_validator

from moh_ros.embodiment import Embodiment
from moh_ros.errors import MohError
from moh_ros.model.config import ConvStemConfig, ModelConfig
from moh_ros.policy.action_spaces import named_space
from moh_ros.policy.consensus import Consensus
from moh_ros.resources import resolve
from moh_ros.schema import Record

MANIFEST_FILE = "manifest.json"
TOKENIZER_FILE = "tokenizer.model"
FORMAT_VERSION = 1

Resize = Literal["antialiased", "lerobot", "lerobot_0.4"]
_MIN_SPREAD = 0.002  # In any unit: about one count of a hobby servo's encoder, in radians.
_MIN_SPREAD_SHARE = 0.01  # Of the livelier dimensions' spread, which tells the size of the unit.


class Scaling(Record):
    """normalised = (value - centre) / scale, with one row for all steps or one for each step.

    A negative scale is that of a joint which the model was trained to see turn the other way.
    """

    centre: tuple[tuple[float, ...], ...] = Field(min_length=1)
    scale: tuple[tuple[float, ...], ...] = Field(min_length=1)

    @classmethod
    def of(cls, centre: NDArray[np.floating], scale: NDArray[np.floating], source: str = "statistics") -> "Scaling":
        """From arrays of shape (D,) or (H, D)."""
        if (narrowest := np.min(scale)) <= 0:
            raise MohError(f"{source}: scales must be greater than 0, and one is {narrowest:g}")
        rows = {"centre": np.atleast_2d(centre).tolist(), "scale": np.atleast_2d(scale).tolist()}
        return cls.parse(rows, source)

    @classmethod
    def identity(cls, dims: int) -> "Scaling":
        return cls.of(np.zeros(dims), np.ones(dims))

    @model_validator(mode="after")
    def _check_shape(self) -> "Scaling":
        if len(self.centre) != len(self.scale) or len({len(row) for row in self.centre + self.scale}) != 1:
            raise ValueError("centre and scale need the same shape")
        if not np.all(self.scale):
            raise ValueError("no scale may be 0")
        return self

    @property
    def dims(self) -> int:
        return len(self.centre[0])


def narrow_dimensions(spread: ArrayLike) -> tuple[int, ...]:
    """The indices of the dimensions with almost no spread, in which a small offset normalises to a huge value.

    `spread` is each dimension's standard deviation or half range in the data's units, as in `Scaling.scale`: of shape
    (D,), or (H, D) with a row for each step of a chunk, of which the widest counts.
    """
    widest = np.atleast_2d(np.abs(spread)).max(0)
    lively = np.quantile(widest, 0.75, method="higher")
    return tuple(np.flatnonzero(widest < max(_MIN_SPREAD, _MIN_SPREAD_SHARE * lively)).tolist())


class TextPrompt(Record):
    """Free text, through the bundle's SentencePiece tokenizer."""

    kind: Literal["text"] = "text"
    with_state: bool = False
    state_entries: int = Field(0, ge=0, le=1024, description="Zeros pad the prompt's state to this length.")
    verbatim: bool = Field(
        False, description="Without a state: the text is not cleaned, and its newline is part of it."
    )


class TaskPrompt(Record):
    """A closed list of instructions, one token each."""

    kind: Literal["tasks"] = "tasks"
    instructions: tuple[str, ...] = Field(min_length=1)


class Serving(Record):
    """What openpi's server knows of a checkpoint for its clients' sake."""

    prompt: str | None = Field(default=None, description="For clients that send none.")
    reset_pose: tuple[float, ...] | None = None


class Manifest(Record):
    """New fields need defaults that keep the meaning of the bundles that exist."""

    format_version: Literal[1] = 1
    model: ModelConfig
    cameras: tuple[str, ...] = Field(min_length=1, max_length=8)
    prompt: TextPrompt | TaskPrompt = Field(discriminator="kind")
    state: Scaling
    actions: Scaling
    delta_dims: tuple[NonNegativeInt, ...] = Field((), description="Actions relative to the same state entry.")
    relative_rotations: bool = Field(False, description="6D rotations are learnt as turns from the observed ones.")
    state_limits: dict[NonNegativeInt, tuple[float, float]] = Field(
        default_factory=dict, description="For state entries that hardly varied: the range that they are clipped to."
    )
    embodiment: Embodiment | None = None
    resize: Resize = "antialiased"
    joint_space: Literal["robot", "pi_aloha"] = Field("robot", description="The convention of the statistics.")
    serving: Serving = Serving()
    grippers: dict[NonNegativeInt, Literal[1, -1]] = Field(
        default_factory=dict, description="The actions that are grippers, each with the sign in which it opens."
    )
    consensus: Consensus = Field(Consensus(), description="The settings that it runs with, unless others are given.")

    @model_validator(mode="after")
    def _check_parts_fit(self) -> "Manifest":
        model, state, actions = self.model, self.state.dims, self.actions.dims
        if len(set(self.cameras)) < len(self.cameras) or not all(self.cameras):
            raise ValueError(f"cameras need distinct names, not {list(self.cameras)}")
        if isinstance(model.vision, ConvStemConfig) and model.vision.cameras != len(self.cameras):
            raise ValueError(f"the vision encoder takes {model.vision.cameras} cameras, not {len(self.cameras)}")
        if isinstance(self.prompt, TaskPrompt) and len(self.prompt.instructions) > model.vocabulary:
            raise ValueError(f"the model has tokens for only {model.vocabulary} instructions")
        if max(state, actions) > model.action_dim:
            raise ValueError(f"{state} state and {actions} action dimensions must each fit in {model.action_dim}")
        if len(self.state.centre) != 1 or len(self.actions.centre) not in (1, model.chunk_steps):
            raise ValueError(f"statistics need one row or, for actions, one for each of {model.chunk_steps} steps")
        if len(set(self.delta_dims)) < len(self.delta_dims) or max(self.delta_dims, default=-1) >= min(state, actions):
            raise ValueError(f"delta_dims must be distinct and from 0 to {min(state, actions) - 1}")
        if any(dim >= state or low > high for dim, (low, high) in self.state_limits.items()):
            raise ValueError(f"state_limits need entries from 0 to {state - 1}, each with its lower limit first")
        if any(dim >= actions or dim in self.delta_dims for dim in self.grippers):
            raise ValueError(f"grippers must be from 0 to {actions - 1}, and none of delta_dims")
        named_space(self.joint_space, state, actions)
        return self

    @model_validator(mode="after")
    def _check_embodiment(self) -> "Manifest":
        if (body := self.embodiment) is None:
            return self
        if (len(body.state), len(body.actions)) != (self.state.dims, self.actions.dims):
            raise ValueError(
                f"{len(body.state)} state and {len(body.actions)} action dimensions are named, "
                f"but the statistics have {self.state.dims} and {self.actions.dims}"
            )
        for dim in self.delta_dims:
            if body.state[dim] != body.actions[dim] and body.deltas == "none":
                raise ValueError(f"delta dimension {dim} adds an action ({body.actions[dim]}) to {body.state[dim]}")
        return self

    def consensus_with(self, given: Consensus) -> Consensus:
        """The settings in force: the bundle's own where none are `given`. Refuses those that it cannot meet."""
        return given.over(self.consensus, self.model.horizons, bool(self.grippers))


def find_bundle(model: str | Path) -> Path:
    """The folder of a shipped model's name, or of a path."""
    folder = resolve("model", model, "models")
    if not (folder / MANIFEST_FILE).is_file():
        raise MohError(f"{folder} has no {MANIFEST_FILE}, so it is no model bundle; `moh import` makes one")
    return folder


def is_lerobot(folder: Path) -> bool:
    """Whether `folder` holds a policy that LeRobot saved."""
    config = read_json(folder / "config.json") if (folder / "config.json").is_file() else None
    return isinstance(config, dict) and "input_features" in config


def read_manifest(model: str | Path) -> Manifest:
    path = find_bundle(model) / MANIFEST_FILE
    fields = read_json(path)
    if isinstance(fields, dict) and (version := fields.get("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise MohError(
            f"{path} has format version {version!r}, and this release reads {FORMAT_VERSION}; update moh_ros"
        )
    return Manifest.parse(fields, path)


def write_manifest(folder: Path, manifest: Manifest) -> None:
    (folder / MANIFEST_FILE).write_text(json.dumps(manifest.model_dump(mode="json"), indent=1) + "\n")


def read_json(path: Path) -> object:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise MohError(f"{path} is not valid JSON: {error}") from None
