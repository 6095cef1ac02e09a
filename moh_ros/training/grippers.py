"""Finds the grippers among a model's actions, and the way that each opens, for the gripper rule."""

from pathlib import Path

import numpy as np

from moh_ros.errors import MohError
from moh_ros.policy.bundle import Bundle
from moh_ros.policy.consensus import Consensus
from moh_ros.policy.manifest import (
    MANIFEST_FILE,
    Manifest,
    find_bundle,
    narrow_dimensions,
    read_manifest,
    write_manifest,
)
from moh_ros.scratch import scratch_folder
from moh_ros.training.dataset import Dataset

_SQUEEZE = 0.05  # Of the command's deviation: the least mean gap between a gripper and its command that tells.


def find_grippers(manifest: Manifest, dataset: Dataset) -> dict[int, int]:
    """For the index of each gripper's action: 1 if a greater value opens it, or else -1.

    Drivers differ in that, so it is read from the grasps: an object holds a gripper more open than its command.
    A gripper that stands still or never squeezes tells nothing, and is left out.
    """
    if (body := manifest.embodiment) is None:
        return {}
    spread = dataset.actions.std(0, dtype=float)
    # An arm's actions are learnt relative to the state, and a gripper's as they are.
    skipped = {*dataset.layout.delta_dims, *manifest.delta_dims, *narrow_dimensions(spread)}
    signs = {}
    for index, action in enumerate(body.actions):
        if index not in skipped and action.quantity == "position" and action in body.state:
            gap = np.mean(dataset.states[:, body.state.index(action)] - dataset.actions[:, index], dtype=float)
            if abs(gap) > _SQUEEZE * spread[index]:
                signs[index] = 1 if gap > 0 else -1
    return signs


def with_consensus(manifest: Manifest, dataset: Dataset, init: Bundle | None) -> Manifest:
    """`manifest` with its grippers, and its default rule: that of `init`, or from scratch the gripper rule."""
    grippers = find_grippers(manifest, dataset)
    consensus = init.manifest.consensus if init else Consensus(rule="gripper")
    if not grippers:
        consensus = consensus.model_copy(update={"rule": "paper"})
    return manifest.model_copy(update={"grippers": grippers, "consensus": consensus})


def store_grippers(model: str | Path, dataset: Dataset) -> None:
    """Writes the grippers that `dataset` shows into the manifest of a bundle that exists, in one step."""
    folder, manifest = find_bundle(model), read_manifest(model)
    if not (grippers := find_grippers(manifest, dataset)):
        raise MohError(
            "no gripper squeezes in this data, so it does not tell which way one opens; "
            "record commands that press past the object"
        )
    with scratch_folder(folder) as draft:
        write_manifest(draft, manifest.model_copy(update={"grippers": grippers}))
        (draft / MANIFEST_FILE).replace(folder / MANIFEST_FILE)
