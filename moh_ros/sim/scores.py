"""What is kept of a simulated episode, and the figures over many."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from moh_ros.intervals import paired_interval, wilson
from moh_ros.sim.video import Frame
from moh_ros.sim.world import TICK

Score = dict[str, Any]  # As `moh eval --json` prints it.

NEAR = 0.5  # Seconds. A chunk ends just before a grasp within this, and is in free motion beyond it.
_SHUT = 0.02  # Metres of a finger's command: half open.


@dataclass
class Outcome:
    success: bool = False
    seconds: float = 0.0
    still_seconds: float = 0.0  # From the first chunk on.
    fault: str = ""  # The reason of the fault that ended it.
    chunks: list[tuple[float, float, int]] = field(default_factory=list)  # Seconds of each one's start and end; steps.
    gripper: list[float] = field(default_factory=list)  # Seconds at which it shut, opened, shut again and so on.
    frames: list[Frame] = field(default_factory=list)

    def note_gripper(self, now: float, command: float) -> None:
        if (command < _SHUT) != len(self.gripper) % 2:
            self.gripper.append(now)

    def steps_before_grasps(self) -> list[int]:
        return [steps for _, end, steps in self.chunks if any(0 <= shut - end <= NEAR for shut in self.gripper[::2])]

    def steps_in_free_motion(self) -> list[int]:
        moves = np.array(self.gripper)
        return [steps for start, end, steps in self.chunks if ((moves < start - NEAR) | (moves > end + NEAR)).all()]


def score(outcomes: Sequence[Outcome], tasks: Sequence[str]) -> Score:
    """Takes each task's first episode, then each one's second, and so on."""
    scores, faults = {}, list[str]()
    for index, task in enumerate(tasks):
        runs = outcomes[index :: len(tasks)]
        failed = [episode for episode, outcome in enumerate(runs) if not outcome.success]
        scores[task] = {"successes": len(runs) - len(failed), "episodes": len(runs), "failed": failed}
        faults += [f"{task} {episode}: {outcome.fault}" for episode, outcome in enumerate(runs) if outcome.fault]
    successes, seconds = sum(each.success for each in outcomes), sum(each.seconds for each in outcomes)
    return {
        "tasks": scores,
        "success_rate": round(successes / len(outcomes), 4),
        "interval": [round(end, 4) for end in wilson(successes, len(outcomes))],
        "mean_inferences": _mean([len(each.chunks) for each in outcomes]),
        "mean_steps": _mean([steps for each in outcomes for *_, steps in each.chunks]),
        "mean_steps_before_grasp": _mean([steps for each in outcomes for steps in each.steps_before_grasps()]),
        "mean_steps_in_free_motion": _mean([steps for each in outcomes for steps in each.steps_in_free_motion()]),
        "mean_seconds": round(seconds / len(outcomes), 2),
        "standing_still": round(sum(each.still_seconds for each in outcomes) / max(seconds, TICK), 4),
        "faults": len(faults),
        "fault_reasons": faults,
    }


def successes(*scores: Score) -> list[bool]:
    """Whether each episode succeeded, in an order that pairs the scores of the same layouts."""
    tasks = [task for each in scores for task in each["tasks"].values()]
    return [bool(done) for task in tasks for done in ~np.isin(range(task["episodes"]), task["failed"])]


def difference(first: Sequence[bool], second: Sequence[bool]) -> dict[str, Any]:
    """The success rate of `first` minus that of `second` on the same layouts, and its paired 95% interval."""
    interval = [round(end, 4) for end in paired_interval(first, second)]
    return {"difference": round((sum(first) - sum(second)) / len(first), 4), "interval": interval}


def _mean(values: Sequence[float]) -> float:
    return round(sum(values) / max(len(values), 1), 2)
