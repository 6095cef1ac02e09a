"""An executor between a lagging arm and a scripted policy, on a made-up clock."""

from collections import deque
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from rclpy.serialization import deserialize_message
from trajectory_msgs.msg import JointTrajectory

from moh_ros.control.executor import ChunkFollower
from moh_ros.control.messages import ActionChunk
from moh_ros.control.robot import load_robot
from moh_ros.control.trajectory import ControllerReport, TrajectoryFeed
from moh_ros.errors import MohError
from moh_ros.ros.streamer.cadence import Cadence
from moh_ros.ros.streamer.trajectory_output import SplineEncoder
from moh_ros.sim.controller import SimController

SIM = load_robot("sim")


class Rig:
    """`policy(rig, request)` gives a chunk's values, or None to stay silent. They arrive `latency` seconds later."""

    def __init__(self, policy=None, latency=0.05, robot=SIM, rate_hz=20, servo=1.0, start=True, **options):
        self.robot, self.executor = robot, ChunkFollower(robot, **options)
        self.policy, self.latency, self.rate_hz, self.servo = policy, latency, rate_hz, servo
        self.home = robot.pose("home")
        self.pose, self.input_fault, self.is_velocity = self.home.copy(), None, None
        self.now, self.sent, self.requests, self.in_flight = 0.0, [], [], None
        self.executor.measure(self.pose)
        if start:
            self.executor.start()

    def chunk(self, values, joint=0):
        """The home pose, with `values` added to one joint."""
        chunk = np.tile(self.home, (len(values), 1))
        chunk[:, joint] += values
        return chunk

    def steps(self, request, values):
        return ActionChunk(request, self.robot.joint_names, values, self.rate_hz, self.is_velocity)

    def tick(self):
        self.now += self.executor.period
        self.executor.measure(self.pose, self.input_fault)
        command = self.executor.tick(self.now)
        if command is not None:
            self.sent.append(command)
            self.pose = self.pose + self.servo * (command - self.pose)
        self.answer()
        return command

    def answer(self):
        request = self.executor.request
        if request and not self.in_flight and self.policy and (values := self.policy(self, request)) is not None:
            self.requests.append(request)
            self.in_flight = (self.now + self.latency, self.steps(request, values))
        if self.in_flight and self.now >= self.in_flight[0] - 1e-9:
            steps, self.in_flight = self.in_flight[1], None
            self.executor.submit(steps, self.now)

    def run(self, seconds):
        """The commands (ticks, joints) of the next `seconds`."""
        first = len(self.sent)
        for _ in range(round(seconds / self.executor.period)):
            self.tick()
        return np.array(self.sent[first:])

    def assert_limits(self, commands=None):
        """Position, velocity, acceleration and jerk, as differences of the commands, from rest before the first."""
        commands = np.array(self.sent if commands is None else commands)
        assert np.isfinite(commands).all()
        assert (commands >= self.robot.limit("min")).all() and (commands <= self.robot.limit("max")).all()
        commands = np.concatenate([commands[[0, 0, 0]], commands])
        for order, kind in enumerate(["velocity", "acceleration", "jerk"], start=1):
            peak = np.abs(np.diff(commands, order, axis=0)).max(axis=0) / self.executor.period**order
            assert (peak <= self.robot.limit(kind) * (1 + 1e-4)).all(), (kind, peak)


class ControllerRig(Rig):
    """The arm behind a stand-in controller, with late ticks, late messages and a clock of its own.

    `cycles` has what the hardware got in each cycle, and `hardware(rig, command)` gives the pose that it then reads.
    """

    EPOCH_NS = 1_700_000_000 * 10**9

    def __init__(self, policy, rate=500, distribution="jazzy", robot="sim_trajectory", reports=True, **options):
        robot = load_robot(robot) if isinstance(robot, str) else robot
        super().__init__(policy, robot=robot, start=False, read_setpoints=self.read_setpoints, **options)
        self.group = robot.groups["arm"]
        self.arm, self.cycle_ns, self.reports = robot.columns(self.group), 10**9 // rate, reports
        self.controller = SimController(
            list(self.group.joints), self.pose[self.arm], self.cycle_ns, distribution, False
        )
        self.encoder = SplineEncoder(self.controller.joints)
        self.feed = TrajectoryFeed(self.executor, self.group, self.prepare, lambda: self.now_ns)
        self.cadence, self.random = Cadence(self.executor.period), np.random.default_rng(0)
        self.hardware, self.before_sending = lambda rig, command: command, lambda: None
        self.now_ns, self.next_cycle_ns, self.offset_ns = 0, 123_456, self.EPOCH_NS
        self.cycles, self.mail, self.state, self.is_linked = [], deque(), None, True
        self.held_up, self.held_up_until, self.deaf_until = None, 0.0, 0.0
        self.run(0.05)
        self.executor.start()

    def read_setpoints(self):
        setpoints, held = np.full(len(self.pose), np.nan), self.feed.read_setpoint()
        if held is not None:
            setpoints[self.arm] = held
            return setpoints

    def prepare(self, spline):
        message = deserialize_message(self.encoder.encode(spline), JointTrajectory)
        self.before_sending()
        return lambda: self.post(partial(self.controller.follow, message))

    def post(self, deliver):
        if self.is_linked:
            self.mail.append((self.now_ns + self.random.integers(200_000, 3_000_000), deliver))

    def wait(self, seconds):
        """The controller goes on without the streamer."""
        self.now_ns += round(seconds * 1e9)
        self.now = self.now_ns / 1e9
        while (cycle_ns := self.next_cycle_ns) <= self.now_ns:
            controller, time_ns = self.controller, cycle_ns + self.offset_ns
            while self.mail and max(self.mail[0][0], self.deaf_until * 1e9) <= cycle_ns:
                with suppress(MohError):
                    self.mail.popleft()[1](time_ns)
            self.cycles.append(controller.update(time_ns, self.pose[self.arm]))
            self.pose[self.arm] = self.hardware(self, self.cycles[-1])
            self.state, self.next_cycle_ns = (time_ns, cycle_ns), cycle_ns + self.cycle_ns

    def tick(self):
        executor, controller, period_ns = self.executor, self.controller, self.cadence.period_ns
        self.wait((period_ns - self.now_ns % period_ns + self.random.integers(period_ns // 5)) / 1e9)
        (stamp_ns, arrival_ns), state = self.state, (controller.command[0], controller.elapsed_ns / 1e9)
        if self.now < self.held_up_until:
            self.held_up = self.held_up or (stamp_ns, state)
        else:
            if self.held_up:  # As after a stall of Fast DDS, the state that was on its way comes first.
                (stamp_ns, state), self.held_up = self.held_up, None
            self.feed.clock.note(stamp_ns, arrival_ns)
            if self.reports and controller.active and self.group.output == "joint_trajectory":
                self.feed.note_report(ControllerReport(self.feed.clock.to_ours(stamp_ns), *state))
                executor.motion.scaling = self.feed.scaling = controller.scaling
        executor.measure(self.pose, self.input_fault or ("paused" if executor.motion.scaling == 0 else None))
        if (periods := self.cadence.advance(self.now_ns)) and (command := executor.tick(self.now, periods)) is not None:
            self.sent.append(command)
            self.pose[self.arm.stop :] = command[self.arm.stop :]
            if self.group.output == "joint_trajectory":
                self.feed.send(self.cadence.tick_ns)
            else:
                self.post(lambda _: controller.forward(command[self.arm]))
        self.answer()

    def run(self, seconds):
        """What the hardware gets (cycles, arm joints) in the next `seconds`."""
        first, end = len(self.cycles), self.now + seconds
        while self.now < end:
            self.tick()
        return np.array(self.cycles[first:])

    def over_limit(self, kind, cycles=None):
        """(cycles,) the worst joint's velocity or acceleration in each cycle, as a multiple of its limit."""
        order = ["velocity", "acceleration", "jerk"].index(kind) + 1
        changes = np.diff(self.cycles if cycles is None else cycles, order, axis=0) * (1e9 / self.cycle_ns) ** order
        return (np.abs(changes) / self.robot.limit(kind)[self.arm]).max(axis=1)

    def assert_limits(self, cycles=None):
        for kind in ("velocity", "acceleration"):
            assert self.over_limit(kind, cycles).max() <= 1.001, kind


@pytest.fixture(scope="session")
def make_controller_rig():
    return ControllerRig


@pytest.fixture(scope="session")
def make_rig():
    return Rig
