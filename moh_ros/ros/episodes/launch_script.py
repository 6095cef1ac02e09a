"""The episodes that no client has asked for. It imports no ROS."""

import logging
from math import inf

from moh_ros import protocol
from moh_ros.control.messages import State
from moh_ros.ros.arguments import REFUSED
from moh_ros.ros.episodes.referee import EndRules, Referee
from moh_ros.ros.episodes.script import PATIENCE, Script, Waiting
from moh_ros.tasks import TIME_LIMIT

_log = logging.getLogger(__name__)


class LaunchScript(Script):
    """A simulated scene lays its own table, judges and films, so episodes follow each other unattended, and a person's
    stop only pauses one.

    On hardware an episode is a rollout that someone else has started, and without `timeout` or `episodes` no service
    is ever called. Only with both `autostart` and `episodes` does the arm go home and start the next by itself.
    """

    is_automatic = False  # Whether it starts the next episode.

    def run(self, is_first: bool) -> Waiting:
        """Until the launch has had its episodes. After a client's goal, the scene stays as it is until a start."""
        settings, state, rules = self.settings, self.state, self._rules()
        repeats = settings.autostart is not False if self.has_scene else bool(settings.autostart and settings.episodes)
        self.is_automatic = is_first and self.has_scene and repeats  # On hardware, the streamer starts the first.
        if is_first and self.has_scene:
            yield from self._set_scene()
        while not self.is_complete:
            yield from self._start()
            ending = yield from self.play(rules)
            if rules == EndRules():
                continue
            self.is_automatic = repeats and (self.has_scene or ending.outcome not in ("fault", "cancelled"))
            yield from self.stop()
            if not self.is_complete and (self.has_scene or self.is_automatic):
                yield from self._go_home()
            if not self.is_complete and self.has_scene and not state.status.state.in_rollout:
                yield from self._set_scene()
        tally = self.tally
        unjudged = tally.played - tally.successes - tally.failures
        note = f", and {unjudged} were not judged" if unjudged else ""
        _log.info("%d of %d episodes succeeded%s", tally.successes, tally.played, note)
        self.cell.finish(int(tally.successes < tally.played if self.has_scene else tally.failures > 0))

    @property
    def is_complete(self) -> bool:
        return 0 < self.settings.episodes <= self.tally.played

    def follow(self, referee: Referee) -> str:
        self.activity = f"episode {self.tally.played + 1}{'' if self.state.status.state.in_rollout else ', stopped'}"
        return ""

    def give_up(self) -> None:
        if self.settings.episodes:
            _log.error("giving up after %g s: %s", PATIENCE, self.activity)
            self.cell.finish(1)

    def _rules(self) -> EndRules:
        timeout = self.settings.timeout
        if self.has_scene:
            return EndRules(timeout or inf, inf if timeout else TIME_LIMIT, stop_pauses=True)
        return self.task_rules() if timeout or self.settings.episodes else EndRules()

    def _set_scene(self) -> Waiting:
        settings, played = self.settings, self.tally.played
        yield from self.call(protocol.SIM_RESET)
        verdict = (yield from self.cell.ask(protocol.SIM_SUCCEEDED)).message
        if settings.episodes and not played and verdict.startswith(protocol.NOT_JUDGED):
            _log.error("error: %s", verdict)
            self.cell.finish(REFUSED)
            yield from self.sleep(inf)
        yield from self.sleep(protocol.PRE_ROLL + 0.05)  # So that the bag shows this layout alone.
        if played and self.is_automatic and not self.state.is_home:  # The gripper had kept its grip.
            yield from self._go_home()
        yield from self.wait_for("moh_policy")
        if settings.record and not played:
            yield from self.wait_for("moh_recorder")

    def _go_home(self) -> Waiting:
        """If a person stops the arm on the way, it stays until they start it. So does hardware after a fault."""
        state = self.state
        yield from self.home()
        while self.has_scene and state.status.state is State.FAULT and not state.was_stopped:
            yield from self.home()
        self.is_automatic &= state.status.state is State.STOPPED

    def _start(self) -> Waiting:
        state = self.state
        state.has_started = state.status.state.in_rollout
        self.is_automatic &= not state.was_stopped
        if self.is_automatic:
            yield from self.call(protocol.START, lambda: state.has_started or state.was_stopped)
        was_started = self.is_automatic and (state.has_started or not state.was_stopped)
        yield from self.until(f"waiting for {protocol.START}", lambda: state.has_started)
        state.was_stopped &= was_started  # A person's start outdates the stops before it.
