"""Whatever happens, commands keep the limits and the agreed steps. MOH_SOAK_TICKS=1000000 makes the last test long."""

import os
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moh_ros.control.messages import State
from moh_ros.control.robot import Robot, load_robot
from moh_ros.errors import MohError

ROBOTS = [load_robot(name) for name in ("sim", "fr3", "ur5e", "so101", "aloha")]
EVENTS = [*["wait"] * 4, *["start"] * 3, "latency", "speed", "rate", "drop", "jump", "stale"]
EVENTS += ["stop", "emergency", "home", "task", "hold"]


class Storm:
    """Random chunks under random events, checked at every tick. The arm follows exactly, so nothing excuses a jump."""

    def __init__(self, make_rig, robot, control_rate_hz, seed):
        data = robot.model_dump() | {"control_rate_hz": control_rate_hz, "safety": {"max_step": 20}}
        self.random = np.random.default_rng(seed)
        self.rig = make_rig(self.policy, robot=Robot.parse(data, "test"))
        self.executor, self.limits = self.rig.executor, self.rig.executor.motion.limits
        self.low = self.high = self.rig.home
        self.answered, self.quiet = [], 0
        self.submit, self.executor.submit = self.executor.submit, self.note
        self.clear_path, self.executor.motion.clear_path = self.executor.motion.clear_path, self.note_moved
        self.braking = (2 * self.limits.velocity / self.limits.acceleration).max() + 0.1

    def policy(self, rig, request):
        random, limits = self.random, self.limits
        shape = (random.integers(1, 20), len(rig.pose))
        walk = np.cumsum(random.normal(size=shape) + random.normal(size=shape[1]), axis=0)
        values = limits.clip(rig.pose + walk * limits.span * random.choice([0, 1e-9, 1e-4, 3e-3, 0.02, 0.3]))
        if random.random() < 0.03:
            values[random.integers(shape[0]), random.integers(shape[1])] = random.choice([np.nan, np.inf, -95])
        return values

    def note(self, steps, now):
        is_open = self.executor.request and self.executor.request.serial == steps.request.serial
        taken = self.submit(steps, now)
        assert is_open or not taken
        if taken:
            self.widen(steps.values)
        self.answered = [*self.answered[-5:], steps]

    def note_moved(self, path, rate_hz):
        """A step that the guard has moved out counts as agreed."""
        cleared = self.clear_path(path, rate_hz)
        if (moved := (cleared != path[: len(cleared)]).any(axis=1)).any():
            self.widen(cleared[moved])
        return cleared

    def widen(self, values):
        self.low, self.high = np.minimum(self.low, values.min(axis=0)), np.maximum(self.high, values.max(axis=0))

    def happen(self, event):
        rig, executor, random = self.rig, self.executor, self.random
        if event == "start":
            executor.reset()
        if event == "home":
            self.widen(rig.home[None])
        if event == "stale" and self.answered:
            old = self.answered[random.integers(len(self.answered))]
            assert not self.submit(replace(old, values=self.limits.lower[None]), rig.now)
        actions = {
            "start": executor.start,
            "stop": executor.stop,
            "emergency": executor.emergency_stop,
            "home": executor.home,
            "task": lambda: executor.discard(executor.rollout, "task"),
            "hold": lambda: executor.hold(executor.rollout, "camera", rig.now),
            "latency": lambda: setattr(rig, "latency", random.choice([0, 0.01, 0.05, 0.15, 0.4, 1.1])),
            "speed": lambda: setattr(executor, "speed", random.choice([1, 1, 0.5, 0.05])),
            "rate": lambda: setattr(rig, "rate_hz", random.choice([10, 15, 30, 50])),
            "drop": lambda: setattr(rig, "in_flight", None),
            "jump": lambda: setattr(rig, "now", rig.now + random.choice([-3, -0.001, 0.1, 60])),
        }
        with suppress(MohError):
            actions.get(event, lambda: None)()

    def run(self, ticks):
        for _ in range(ticks):
            before = self.rig.pose
            command = self.rig.tick()
            if command is None:
                continue
            assert (command >= self.low - 1e-7).all() and (command <= self.high + 1e-7).all()
            self.quiet = 0 if self.executor.state in (State.RUNNING, State.HOMING) else self.quiet + 1
            if self.quiet * self.executor.period > self.braking:
                assert np.abs(command - before).max() < 1e-12
            if self.executor.motion.at_rest and self.executor.state is not State.HOMING:
                self.low = self.high = command  # Steps from before are no excuse for what comes after.


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(
    robot=st.sampled_from(ROBOTS),
    control_rate_hz=st.sampled_from([50, 100, 500]),
    seed=st.integers(0, 2**32),
    script=st.lists(st.tuples(st.integers(1, 80), st.sampled_from(EVENTS)), min_size=10, max_size=25),
)
def test_commands_keep_the_limits_and_the_agreed_steps(make_rig, robot, control_rate_hz, seed, script):
    storm = Storm(make_rig, robot, control_rate_hz, seed)
    for ticks, event in script:
        storm.run(ticks)
        storm.happen(event)
    storm.rig.assert_limits()


@pytest.mark.parametrize("robot", ROBOTS, ids=lambda robot: robot.name)
def test_a_long_storm(make_rig, robot):
    storm = Storm(make_rig, robot, 100, seed=1)
    while len(storm.rig.sent) < int(os.environ.get("MOH_SOAK_TICKS", 20_000)) / len(ROBOTS):
        storm.run(storm.random.integers(1, 100))
        storm.happen(storm.random.choice(EVENTS))
    assert storm.executor.chunks > 5
    storm.rig.assert_limits()
