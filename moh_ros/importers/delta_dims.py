"""Tells from a checkpoint's statistics whether the state was subtracted from its actions."""

from collections.abc import Collection
from typing import Literal

import numpy as np

from moh_ros.embodiment import Embodiment
from moh_ros.errors import MohError
from moh_ros.importers.metadata import NormStatistics

Verdict = Literal["absolute", "relative", "like the state", "unclear"]


def infer_delta_dims(statistics: NormStatistics, embodiment: Embodiment) -> tuple[int, ...] | None:
    """The actions that are relative joint positions, or None if the statistics leave that open.

    An absolute position has the centre and spread of its joint's state. A relative one is centred on zero.
    """
    state, actions = statistics.state.scaling, statistics.actions.scaling
    verdicts: dict[int, Verdict] = {}
    for dim, action in enumerate(embodiment.actions):
        if action.quantity == "position":
            verdicts[dim] = "unclear"
            if action in embodiment.state:
                entry = embodiment.state.index(action)
                pair = state.centre[0][entry], state.scale[0][entry], actions.centre[0][dim], actions.scale[0][dim]
                verdicts[dim] = _judge(*pair)
    relative = tuple(dim for dim, verdict in verdicts.items() if verdict == "relative")
    found = list(verdicts.values())
    if not relative:  # An arm's joints are treated alike, so most of them speak for a gripper in other units.
        return () if 2 * found.count("unclear") < len(found) or not found else None
    return relative if 2 * len(relative) > len(found) and set(found) <= {"absolute", "relative"} else None


def _judge(state_centre: float, state_spread: float, centre: float, spread: float) -> Verdict:
    centred = abs(centre) < spread / 2
    if abs(state_centre) > max(state_spread, spread) / 2:  # Then the centres can be told apart.
        if abs(centre - state_centre) < abs(state_centre) / 3:
            return "absolute"
        return "relative" if abs(centre) < abs(state_centre) / 3 and (centred or spread < 0.01) else "unclear"
    if centred and spread < 0.7 * state_spread:
        return "relative"
    alike = abs(centre - state_centre) < 0.2 * state_spread and 0.9 < spread / state_spread < 1.25
    return "like the state" if alike else "unclear"


def check_offset_statistics(statistics: NormStatistics, delta_dims: Collection[int], preset: str) -> None:
    """For a robot whose own commands are offsets, as LIBERO's are: refuses statistics that do not fit `delta_dims`.

    Subtracting the state moves such an action's centre from zero to minus the state's, and adds the state's spread.
    """
    state, actions = statistics.state.scaling, statistics.actions.scaling
    for dim in range(min(state.dims, actions.dims)):
        origin, width = state.centre[0][dim], state.scale[0][dim]
        centre, spread = actions.centre[0][dim], actions.scale[0][dim]
        plain = abs(centre) < spread < width / 2
        subtracted = bool(np.allclose([centre, spread], [-origin, width], rtol=0.1))
        if abs(origin) > 2 * width and (plain if dim in delta_dims else subtracted):
            theirs, ours = ("without", "with") if plain else ("with", "without")
            raise MohError(
                f"{statistics.source} was computed {theirs} the state subtracted from the actions (action {dim} is "
                f"centred on {centre:.2f}, and the state on {origin:.2f}), but {preset} was trained {ours} that; name "
                f"other statistics with --stats, such as openpi's or those of `scripts/compute_norm_stats.py`, for the "
                f"configuration {'pi0' if plain else 'pi05'}_libero; or overrule the preset with --delta-dims"
            )
