"""One sitting of `moh trials`. Nothing that it prints during the trials tells their conditions."""

import fcntl
import os
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Protocol

from moh_ros.data.labels import add_label
from moh_ros.errors import MohError
from moh_ros.outcomes import VERDICTS, Trial
from moh_ros.ros.episodes.goals import BUSY, LEASE, Goal, GoalReply, GoalResult
from moh_ros.trials.plan import POLICY_PARAMETERS, TrialCondition
from moh_ros.trials.progress import Attempt, TrialProgress
from moh_ros.trials.terminal import ask, has_pressed_enter


class GoalSender(Protocol):
    launch: GoalReply
    was_interrupted: bool

    def send(self, goal: Goal, on_progress: Callable[[GoalReply], str | None] = ...) -> GoalResult: ...


def run_trials(plan: Mapping[str, TrialCondition], client: GoalSender) -> Path:
    """Runs what is left of the plan, and gives the folder of its bags. Ctrl-C raises `KeyboardInterrupt`."""
    if not client.launch.record:
        raise MohError("the launch records nothing; start it with record:=DIR")
    folder = Path(client.launch.record)
    if not folder.is_dir():  # In a launch that has just begun, this waits for the recorder to make it.
        client.send(Goal(run=False))
    if not folder.is_dir():
        raise MohError(f"the launch records in {folder}, which is not here; run this on the recorder's computer")
    lock = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise MohError(f"another `moh trials` is running in {folder}") from None
        TrialSession(plan, client, folder).run()
    finally:
        os.close(lock)
    return folder


class TrialSession:
    def __init__(self, plan: Mapping[str, TrialCondition], client: GoalSender, folder: Path) -> None:
        self._plan, self._client, self._folder = plan, client, folder
        self._is_attended = not client.launch.simulated
        self._longest_load = 0.0
        self._check_conditions()

    def run(self) -> None:
        progress = self._progress
        print(f"{len(progress.attempts)} of {self._total} trials are in {self._folder}", flush=True)
        for attempt in progress.unlabelled:
            print(f"\nTrial {attempt.trial.number} has no label. Its bag is {attempt.bag}")
            self._settle(attempt)
        while progress.remaining:
            self._settle(self._attempt(progress.draw()))
        self._send(Goal(run=False, settings=dict.fromkeys(("task", *POLICY_PARAMETERS))))  # As the launch had them.

    @property
    def _total(self) -> int:
        return len(self._progress.attempts) + self._progress.remaining.total()

    def _check_conditions(self) -> None:
        """A model that does not load should show now, and not in the middle of the day."""
        print("Checking the conditions", flush=True)
        policies, deadline = {}, time.monotonic() + 5 * LEASE
        for name, condition in self._plan.items():
            while (result := self._send(condition.goal())).reason == BUSY and time.monotonic() < deadline:
                pass  # A killed sitting's last trial is being stopped, and its bag closed.
            if not result.is_good:
                raise MohError(f"cannot prepare condition {name}: {result.reason}")
            policies[name] = result.policy
        self._progress = TrialProgress(self._plan, self._folder, self._client.launch.simulated)
        for name, policy in policies.items():
            self._progress.check_unchanged(name, policy)

    def _attempt(self, trial: Trial) -> Attempt:
        print(f"\nTrial {trial.number} of {self._total}: {self._plan[trial.condition].task}", flush=True)
        while not (result := self._try(trial)).rollout:
            if not sys.stdin.isatty():
                raise MohError(f"trial {trial.number} did not start: {result.reason}")
            ask(f"It did not start: {result.reason}. Enter tries again, and may move the arm:")
        if not (attempt := result.bag and self._progress.add(Path(result.bag))):
            raise MohError(f"trial {trial.number} was not recorded to its end ({result.summary}); see the launch's log")
        return attempt

    def _try(self, trial: Trial) -> GoalResult:
        """Gives the result of the trial, or of the step before it that has failed."""
        condition = self._plan[trial.condition]
        if self._is_attended:
            if condition.home and not (result := self._send(Goal(run=False, home=True))).is_good:
                return result
            print("Reset the scene.", flush=True)
            began = time.monotonic()
            if not (result := self._send(condition.goal())).is_good:
                return result
            # A shorter wait would tell that the model has stayed the same.
            self._longest_load = max(self._longest_load, time.monotonic() - began)
            time.sleep(max(0.0, began + self._longest_load - time.monotonic()))
            ask("Enter starts the arm, and Enter again stops it:")
        return self._send(condition.goal(trial))

    def _settle(self, attempt: Attempt) -> None:
        """Has a trial labelled, or else repeated until it is."""
        while True:
            result, trial = attempt.result, attempt.trial
            print(f"{result.outcome} after {result.seconds:.1f} s: {result.reason}", flush=True)
            if not self._progress.needs_label(attempt):
                return
            repeat = ["repeat"] if trial.condition in self._plan else []
            question = f"[s]uccess or [f]ailure{', or [r]epeat it' * len(repeat)}? Then the arm may go home:"
            if (answer := ask(question, [*VERDICTS, *repeat])) in VERDICTS:
                add_label(attempt.bag, answer)
                self._progress.add(attempt.bag)
                return
            attempt = self._attempt(trial.model_copy(update={"attempt": trial.attempt + 1}))

    def _send(self, goal: Goal) -> GoalResult:
        moves = goal.run or goal.home
        result = self._client.send(goal, lambda _: "stopped by the operator" if moves and has_pressed_enter() else None)
        if self._client.was_interrupted:
            raise KeyboardInterrupt
        return result
