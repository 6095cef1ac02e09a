"""How far the trials in a folder have got. The bags are the only record of it, so a kill can lose nothing else."""

import logging
import random
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from moh_ros.data.bags.reader import is_bag
from moh_ros.data.rollouts import BagResult, read_result
from moh_ros.errors import MohError
from moh_ros.outcomes import VERDICTS, Trial
from moh_ros.tasks import instruction
from moh_ros.trials.plan import TrialCondition

MAX_LEAD = 2  # Trials by which a condition may be ahead of its share, so that all meet the same drift of the scene.

_log = logging.getLogger(__name__)


class Attempt(NamedTuple):
    trial: Trial
    bag: Path
    result: BagResult


class TrialProgress:
    """`attempts` has the last one of each trial, by the trial's number. In a `simulated` scene, the judge labels."""

    def __init__(self, plan: Mapping[str, TrialCondition], folder: Path, simulated: bool) -> None:
        self._plan, self._folder, self._simulated = plan, folder, simulated
        self.attempts: dict[int, Attempt] = {}
        for bag in sorted(filter(is_bag, folder.iterdir())):
            try:
                self.add(bag)
            except MohError as error:
                _log.warning("Left out %s: %s", bag, error)
        self._due = self.remaining  # In this sitting.

    def add(self, bag: Path) -> Attempt | None:
        """Reads a bag, anew if it has been labelled. Gives None for one that is of no trial, or has lost its end."""
        result = read_result(bag)
        if result.trial is None:
            return None
        attempt = Attempt(result.trial, bag, result)
        earlier = self.attempts.get(result.trial.number, attempt)
        self.attempts[result.trial.number] = max(attempt, earlier, key=lambda each: each.trial.attempt)
        return attempt

    @property
    def remaining(self) -> Counter[str]:
        """The trials that each condition has yet to run."""
        done = Counter(attempt.trial.condition for attempt in self.attempts.values())
        return Counter({name: condition.trials for name, condition in self._plan.items()}) - done

    @property
    def unlabelled(self) -> list[Attempt]:
        return [attempt for _, attempt in sorted(self.attempts.items()) if self.needs_label(attempt)]

    def needs_label(self, attempt: Attempt) -> bool:
        """On hardware also after a fault, which may have come after the task was done."""
        result = attempt.result
        is_judged = result.outcome in VERDICTS or (self._simulated and result.succeeded is not None)
        return not (result.label or is_judged)

    def draw(self) -> Trial:
        """The next trial, at random. No order is stored where it could be seen."""
        left, due = self.remaining, self._due
        least_done = min(1 - left[name] / due[name] for name in left)
        names = [name for name in left if due[name] - left[name] - least_done * due[name] < MAX_LEAD - 1e-9]
        [name] = random.SystemRandom().choices(names, [left[name] for name in names])
        return Trial(condition=name, number=max(self.attempts, default=0) + 1, timeout=self._plan[name].timeout)

    def check_unchanged(self, name: str, policy: Mapping[str, Any]) -> None:
        """Refuses to pool unlike trials. `policy` is what moh/info says under the condition now."""
        condition = self._plan[name]
        now = _settings(instruction(condition.task), condition.timeout, policy)
        for trial, _, result in self.attempts.values():
            then = _settings(result.task, trial.timeout, result.info) if trial.condition == name else {}
            if changed := [key for key in then if then[key] != now.get(key)]:
                changes = "; ".join(f"{key} was {then[key]}, and is now {now.get(key)}" for key in changed)
                raise MohError(
                    f"condition {name} has changed since its trials in {self._folder}: {changes}. "
                    "Undo that, give the condition another name, or launch with another record:="
                )


def _settings(task: str, timeout: float, policy: Mapping[str, Any]) -> dict[str, Any]:
    consensus = {f"consensus.{name}": value for name, value in (policy.get("consensus") or {}).items()}
    return {"task": task, "timeout": timeout or "the launch's", "model": policy.get("model"), **consensus}
