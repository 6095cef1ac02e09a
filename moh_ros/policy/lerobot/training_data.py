"""The rate, joints and units of the data that a LeRobot policy was trained on.

Its folder names none of them. They come from that dataset, which is known by its statistics, or from the user.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from huggingface_hub.constants import HF_HOME
from pydantic import PositiveFloat

from moh_ros.control import so_arm
from moh_ros.control.robot import Robot
from moh_ros.data.episodes import DataOptions, DataUnits
from moh_ros.data.lerobot.dimensions import VectorFeature, read_vectors
from moh_ros.data.lerobot.metadata import DatasetFeature, DatasetInfo, parquet_files, read_info, read_robot
from moh_ros.data.lerobot.units import Conversion, find_units
from moh_ros.errors import MohError
from moh_ros.policy.lerobot.folder import ACTION, STATE, PolicyFolder
from moh_ros.policy.manifest import read_json
from moh_ros.schema import Record, read_yaml

SETTINGS_FILE, DATASET_LINK = "moh.yaml", "dataset"


class BaselineSettings(Record):
    """`moh.yaml` in a policy's folder. The last three are as the options of `moh train`."""

    rate_hz: PositiveFloat | None = None
    joints: tuple[str, ...] | None = None
    state_joints: tuple[str, ...] | None = None
    units: DataUnits | None = None


class TrainingData(NamedTuple):
    info: DatasetInfo
    state: VectorFeature
    action: VectorFeature
    conversion: Conversion  # From its values to the robot's model units.


def describe_training_data(folder: PolicyFolder, robot: Robot) -> TrainingData:
    file = folder.path / SETTINGS_FILE
    settings = BaselineSettings.parse(read_yaml(file) or {}, file.name) if file.exists() else BaselineSettings()
    places = [root for root in dict.fromkeys(_places(folder.path)) if (root / "meta" / "info.json").is_file()]
    root = next((root for root in places if _has_same_statistics(root, folder)), None)
    if root is None and settings.rate_hz is None:
        other = f" ({places[0]} has other statistics)" if places else ""
        raise MohError(
            f"a LeRobot policy does not say its rate, joints and units, and the dataset that trained it is not here"
            f"{other}; link that dataset to {folder.path / DATASET_LINK}, or give rate_hz and joints in {file}"
        )
    info = read_info(root) if root else _stand_in(folder, settings)
    if settings.rate_hz not in (None, info.fps):
        raise MohError(f"{SETTINGS_FILE} has rate_hz {settings.rate_hz:g}, but {root} has {info.fps:g} frames a second")
    tables = parquet_files(root / "data") if root else []
    units = "model" if root and read_robot(root) else settings.units
    try:
        state, action = read_vectors(
            info, robot, DataOptions(joints=settings.joints, state_joints=settings.state_joints)
        )
        if not (units or tables) and set(so_arm.ARM) <= {so_arm.role(entry.joint) for entry in state.used}:
            raise MohError(f"LeRobot records this arm in several units under the same names; {so_arm.ASK_FOR_UNITS}")
        found = find_units(root or folder.path, tables, state, info, robot, units)
    except MohError as error:
        raise MohError(f"{error}. For a policy, such an option is a key in {file}") from None
    return TrainingData(info, state, action, found.conversion(np.empty((0, state.width))))


def _places(policy: Path) -> Iterator[Path]:
    """Where its dataset may be: linked by the user, where training found it, or in LeRobot's cache."""
    yield policy / DATASET_LINK
    with suppress(OSError, LookupError, TypeError, AttributeError):
        training: Any = read_json(policy / "train_config.json")
        dataset = training["dataset"]
        if root := dataset.get("root"):  # A relative one is from where training ran, which is usually above its output.
            yield from (start / Path(root).expanduser() for start in (Path.cwd(), *policy.resolve().parents))
        cache = Path(os.environ.get("HF_LEROBOT_HOME") or Path(HF_HOME) / "lerobot").expanduser()
        yield cache / dataset["repo_id"]
        yield from sorted((cache / "hub" / f"datasets--{dataset['repo_id'].replace('/', '--')}").glob("snapshots/*"))


def _has_same_statistics(root: Path, folder: PolicyFolder) -> bool:
    """Another dataset may have taken the path since, with another rate or order of joints."""
    try:
        statistics: Any = read_json(root / "meta" / "stats.json")
        theirs = np.array([statistics[STATE]["mean"], statistics[STATE]["std"]], float)
    except (OSError, LookupError, TypeError, ValueError):
        return False
    ours = np.array([folder.state.mean, folder.state.std])
    return theirs.shape == ours.shape and np.allclose(theirs, ours, rtol=1e-5, atol=1e-7)


def _stand_in(folder: PolicyFolder, settings: BaselineSettings) -> DatasetInfo:
    """The metadata that the absent dataset had, as far as the policy and the user tell."""
    names = folder.config.action_feature_names
    features = {
        STATE: DatasetFeature(dtype="float32", shape=folder.state.mean.shape, names=names),
        ACTION: DatasetFeature(dtype="float32", shape=folder.actions.mean.shape, names=names),
    }
    return DatasetInfo(codebase_version="v3.0", fps=settings.rate_hz, features=features)
