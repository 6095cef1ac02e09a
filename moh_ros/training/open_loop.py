"""Checks a model without a robot: how far its chunks are from what the demonstrations did next."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from rich.table import Table
from rich.text import Text

from moh_ros.control.robot import load_robot
from moh_ros.data.discovery import find_sources, first_layout
from moh_ros.data.episodes import DataLayout, DataOptions
from moh_ros.errors import MohError
from moh_ros.policy.manifest import read_manifest
from moh_ros.policy.policy import Policy, load_policy
from moh_ros.policy.runner import Chunk
from moh_ros.progress import track
from moh_ros.scratch import scratch_folder
from moh_ros.tasks import instruction
from moh_ros.training.dataset import CacheFormat, Dataset, evenly_spaced, load_dataset
from moh_ros.training.initialization import outlying_dimensions

MAX_CHUNKS = 1000
_EXAMPLE_CHUNKS = 20
_log = logging.getLogger(__name__)

_COLUMNS = 4


@dataclass(frozen=True)
class OpenLoopReport:
    """Mean absolute errors (H, D) in the model's units; NaN at a step that no episode is long enough for."""

    joints: list[str]
    error: np.ndarray
    still_error: np.ndarray  # That of repeating the last command, for scale.
    episodes: int
    chunks: int

    def as_json(self) -> dict[str, Any]:
        def by_joint(errors: np.ndarray) -> dict[str, list[float]]:
            return dict(zip(self.joints, errors[~np.isnan(errors[:, 0])].T.tolist(), strict=True))

        errors = {"error": by_joint(self.error), "still_error": by_joint(self.still_error)}
        return {"episodes": self.episodes, "chunks": self.chunks, "mean_error": np.nanmean(self.error), **errors}

    def table(self) -> Table:
        steps = sorted({step for step in (1, 5, 10, 15, len(self.error)) if step <= len(self.error)})
        title = f"Mean absolute error of {self.chunks} chunks from {self.episodes} episodes, in the model's units"
        table = Table("joint", *(f"step {step}" for step in steps), "all", "standing still", title=title)
        for joint, error, still in zip(self.joints, self.error.T, self.still_error.T, strict=True):
            values = [*error[np.array(steps) - 1], np.nanmean(error), np.nanmean(still)]
            table.add_row(Text(joint), *(f"{value:.4f}" for value in values))
        return table


@contextmanager
def recorded_episodes(
    model: str | Path, data: Sequence[Path], robot: str | None, task: str | None, options: DataOptions | None
) -> Iterator[tuple[Dataset, Callable[[str], Policy]]]:
    """Yields `data` as the model sees it, and a function from a back end's name to the policy for its cameras."""
    manifest = read_manifest(model)
    options = (options or DataOptions()).for_model(manifest.embodiment)
    sources = find_sources(data, load_robot(robot) if robot else None, task and instruction(task), options)
    masked = [name for name in first_layout(sources, manifest.embodiment).masked if name in manifest.cameras]
    with scratch_folder() as cache:
        layout = DataLayout(tuple(name for name in manifest.cameras if name not in masked), manifest.embodiment)
        dataset = load_dataset(sources, CacheFormat(layout, manifest.model.vision.image_size, manifest.resize), cache)
        ours, theirs = (dataset.states.shape[1], dataset.actions.shape[1]), (manifest.state.dims, manifest.actions.dims)
        if ours != theirs:
            raise MohError(f"the data has {ours} state and action dimensions, and the model {theirs}")
        if outlying := outlying_dimensions(manifest, dataset):
            _log.warning("The data lies far outside the model's statistics in %s; check its units", outlying)
        yield dataset, partial(load_policy, model, masked=masked, seed=0)


def evaluate(
    model: str | Path,
    data: Sequence[Path],
    plots: Path | None = None,
    robot: str | None = None,
    task: str | None = None,
    backend: str = "auto",
    options: DataOptions | None = None,
) -> OpenLoopReport:
    """Predicts from up to `MAX_CHUNKS` observations, spread evenly. Draws two pictures in the folder `plots`."""
    with recorded_episodes(model, data, robot, task, options) as (dataset, load):
        policy = load(backend)
        manifest = policy.manifest
        steps = evenly_spaced(len(dataset), MAX_CHUNKS)
        truth, recorded = dataset.chunks(steps, manifest.model.chunk_steps)
        held = dataset.actions[np.maximum(steps - 1, dataset.starts[dataset.episodes_of(steps)]), None]
        counts = np.where(recorded.any(0), recorded.sum(0), np.nan)[:, None]
        error, still_error = (
            (np.abs(guess - truth) * recorded[..., None]).sum(0) / counts
            for guess in (_actions(policy, dataset, steps), held)
        )
        names = [action.joint for action in manifest.embodiment.actions] if manifest.embodiment else None
        joints = names or [f"action {index}" for index in range(manifest.actions.dims)]
        report = OpenLoopReport(joints, error, still_error, len(dataset.names), len(steps))
        if plots is not None:
            starts = np.arange(0, dataset.starts[1], max(1, dataset.starts[1] // _EXAMPLE_CHUNKS))
            plots.mkdir(parents=True, exist_ok=True)
            plot_errors(plots / "error_by_step.png", joints, error, still_error)
            example = dataset.actions[: dataset.starts[1]]
            plot_episode(plots / "first_episode.png", joints, example, starts, _actions(policy, dataset, starts))
    return report


def predict(policy: Policy, dataset: Dataset, steps: np.ndarray) -> list[Chunk]:
    """What `policy` gives at each of the dataset's `steps`."""
    outputs = (policy.backend.run(dataset.encode(policy.processor, step)) for step in track(steps, "Predicting"))
    return list(map(policy.processor.decode, outputs, dataset.states[steps]))


def _actions(policy: Policy, dataset: Dataset, steps: np.ndarray) -> np.ndarray:
    return np.array([chunk.actions for chunk in predict(policy, dataset, steps)])


def plot_errors(path: Path, joints: Sequence[str], error: np.ndarray, still_error: np.ndarray) -> None:
    steps = np.arange(1, len(error) + 1)
    with _panels(path, joints, "step of the chunk", "mean absolute error") as panels:
        for joint, panel in enumerate(panels):
            panel.plot(steps, error[:, joint], label="model")
            panel.plot(steps, still_error[:, joint], color="grey", linestyle="--", label="standing still")
            panel.set_ylim(bottom=0)


def plot_episode(
    path: Path, joints: Sequence[str], actions: np.ndarray, starts: np.ndarray, chunks: np.ndarray
) -> None:
    """`chunks` (N, H, D), predicted at the steps `starts`, over an episode's `actions` (T, D)."""
    steps = starts + np.arange(chunks.shape[1])[:, None]
    with _panels(path, joints, "step of the episode", "action") as panels:
        for joint, panel in enumerate(panels):
            panel.plot(actions[:, joint], color="black", label="demonstration")
            panel.plot(steps, chunks[..., joint].T, color="C0", alpha=0.6, linewidth=1)[0].set_label("predicted chunks")


@contextmanager
def _panels(path: Path, joints: Sequence[str], across: str, up: str) -> Iterator[list[Any]]:
    """Yields the axes of a picture, one panel a joint, and then saves it."""
    from matplotlib.figure import Figure

    columns = min(_COLUMNS, len(joints))
    rows = -(-len(joints) // columns)
    figure = Figure((3.2 * columns, 2.4 * rows + 0.6), layout="constrained")
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(len(joints))]
    for joint, panel in zip(joints, panels, strict=True):
        panel.set_title(joint, parse_math=False)
    yield panels
    figure.supxlabel(across)
    figure.supylabel(up)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=110)
