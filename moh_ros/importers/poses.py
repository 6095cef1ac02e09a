"""What a Cartesian checkpoint's dimensions mean: a convention gives that, and its statistics bear it out."""

from collections.abc import Sequence

import numpy as np

from moh_ros.convention import ANGLE_FORMS, load_convention, pose_entries
from moh_ros.embodiment import Embodiment, pose_columns
from moh_ros.errors import MohError
from moh_ros.importers.metadata import ImportOptions, NormStatistics

_UNBROKEN = 0.75  # The share of an entry's whole span, under which its values cannot have jumped from end to end.


def read_pose_embodiment(name: str, options: ImportOptions, own_names: Sequence[str]) -> Embodiment:
    """By the convention `name`. The options go before it, and it before the checkpoint's `own_names` of its actions."""
    if options.action_space not in (None, "cartesian") or options.units:
        raise MohError("--convention is for --action-space cartesian, and says the units itself")
    file = load_convention(name)
    rate, actions = options.rate or file.rate_hz, options.joints or file.actions or own_names
    if not (rate and actions):
        raise MohError(f"{name} has no `{'actions' if rate else 'rate_hz'}`; give {'--joints' if rate else '--rate'}")

    def dimensions(names: Sequence[str]) -> list[dict[str, str]]:
        poses, parts = pose_entries(names), [name.partition(":") for name in names]
        return [
            {"joint": poses.get(index, joint), "quantity": "cartesian" if index in poses else quantity or "position"}
            for index, (joint, _, quantity) in enumerate(parts)
        ]

    fields = {"state": dimensions(options.state_joints or file.state or actions), "actions": dimensions(actions)}
    return Embodiment.parse(fields | {"rate_hz": rate, "convention": file.convention}, f"convention {name}")


def centre_rotations(embodiment: Embodiment, statistics: NormStatistics) -> Embodiment:
    """Fills in a convention's `centre`, so that a state's rotation lies on the side of ±π that the model has seen."""
    if (convention := embodiment.convention) is None or convention.centre:
        return embodiment
    low, high, centre = statistics.state.low, statistics.state.high, {}
    for pose in pose_columns(embodiment.state).values():
        span = (360 if convention.degrees else 2 * np.pi) if pose.form in ANGLE_FORMS else 2
        for dim in pose.rotation if len(pose.rotation) < 6 else ():
            if high[dim] - low[dim] < _UNBROKEN * span:
                centre[embodiment.state[dim].joint] = float(low[dim] + high[dim]) / 2
    return embodiment.model_copy(update={"convention": convention.model_copy(update={"centre": centre})})


def find_misfits(embodiment: Embodiment, statistics: NormStatistics) -> list[str]:
    """The state's entries whose statistics do not fit the convention, as when a preset is used for other data."""
    if (convention := embodiment.convention) is None:
        return []
    ranges = {name: sorted((span.shut, span.open)) for name, span in convention.grippers.items()}
    ranges |= {name: [value - 1, value + 1] for name, value in convention.centre.items() if not convention.degrees}
    return [
        dimension.joint
        for dimension, centre in zip(embodiment.state, statistics.state.scaling.centre[0], strict=True)
        if (ends := ranges.get(dimension.joint)) and not ends[0] <= centre <= ends[1]
    ]
