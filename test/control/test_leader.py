"""A person takes the arm over with a leader that is somewhere else, is slow and noisy, and fails as real ones do."""

import numpy as np
import pytest

from moh_ros.control.leader import Leader
from moh_ros.control.messages import GuardAction, State
from moh_ros.control.robot import Robot, load_robot
from moh_ros.errors import MohError
from moh_ros.sim.kinematics import DOWN, joints_at, pose_at

SIM = load_robot("sim")
FREE = Robot.parse(SIM.model_dump() | {"safety": {"guard": False}}, "test")
ELSEWHERE = SIM.pose("home") + np.array([0.9, 0.4, -0.5, 0.3, 0.6, -0.7, 1.0, 0])
TICK = np.append(np.full(7, 2 * np.pi / 4096), 1e-4)  # Of a hobby servo's encoder.


class Person:
    """Publishes `pose` at 33 Hz, in whole encoder ticks, unless `is_silent`."""

    def __init__(self, rig, pose=ELSEWHERE):
        self.rig, self.pose, self.is_silent, self.follower = rig, pose.copy(), False, rig.executor
        self._sent_at, tick = -1.0, rig.tick

        def publish_and_tick():
            if rig.now - self._sent_at > 0.025 and not self.is_silent:
                self._sent_at = rig.now
                self.follower.leader.measure(np.round(self.pose / TICK) * TICK, rig.now)
            return tick()

        rig.tick = publish_and_tick

    def take_over(self):
        self.follower.take_over()
        self.rig.run(0.5)
        return self.rig.pose.copy()

    def move(self, joint, by, seconds):
        for _ in range(steps := round(seconds / 0.02)):
            self.pose[joint] += by / steps
            self.rig.run(0.02)


def turn(rig, request):
    """A policy that turns the first joint at 0.6 rad/s, with the gripper shut."""
    chunk = np.tile(np.append(rig.pose[:7], 0), (10, 1))
    chunk[:, 0] += 0.03 * np.arange(1, 11)
    return chunk


@pytest.fixture
def person(make_rig):
    person = Person(make_rig(turn, robot=FREE))
    person.rig.run(0.6)
    return person


@pytest.mark.parametrize("robot", ["sim", "sim_trajectory"])
def test_the_arm_brakes_follows_from_where_it_is_and_goes_back_to_the_policy(make_controller_rig, robot):
    rig = make_controller_rig(turn, robot=robot, rate=500 if robot == "sim_trajectory" else 100)
    person, follower = Person(rig), rig.executor
    rig.run(0.8)
    rollout, before, late = follower.rollout, rig.pose.copy(), rig.steps(rig.requests[-1], turn(rig, None))
    held = person.take_over()
    assert not follower.submit(late, rig.now) and follower.request is None
    assert 0 < held[0] - before[0] < 0.08 and held[1:] == pytest.approx(before[1:])
    person.move(2, 0.5, 1)
    rig.run(0.4)
    assert rig.pose - held == pytest.approx(0.5 * np.eye(8)[2], abs=0.002)
    follower.hold(rollout, "a stale camera", rig.now)
    follower.discard(rollout, "the task changed")
    assert follower.state is State.TAKEOVER

    follower.hand_back()
    person.move(2, -0.5, 1)
    assert (follower.state, follower.rollout, follower.faults) == (State.RUNNING, rollout, 0)
    assert rig.pose[0] > held[0] + 0.3 and rig.pose[2] == pytest.approx(held[2] + 0.5, abs=0.002)
    rig.assert_limits(None if robot == "sim_trajectory" else np.array(rig.sent)[:, :7])


@pytest.mark.parametrize(("robot", "most"), [("sim", 0.06), ("sim_trajectory", 0.1)])
def test_the_hardware_trails_the_leader_by_little(make_controller_rig, robot, most):
    person = Person(rig := make_controller_rig(turn, robot=robot))
    rig.run(0.3)
    start, began, lags = person.take_over()[0], rig.now, []
    while rig.now < began + 1:
        person.pose[0] = ELSEWHERE[0] + 0.5 * (rig.now - began)
        rig.tick()
        lags.append(rig.now - began - (rig.pose[0] - start) / 0.5)
    assert np.mean(lags[50:]) < most and np.diff(np.array(rig.sent)[-50:, 0]).min() > 0


def test_a_grip_holds_until_the_leader_has_come_to_it(person):
    person.take_over()
    person.move(7, -0.03, 0.3)
    person.move(7, 0.03, 0.3)
    assert person.rig.pose[7] < 1e-9 and "gripper stays as it is" in person.follower.reason
    person.move(7, -0.037, 0.3)  # Its own end stop is a little short of the arm's.
    person.move(7, 0.002, 0.2)
    assert np.array(person.rig.sent)[-150:, 7].max() < 1e-9 and not person.follower.reason
    person.move(7, 0.035, 0.3)
    assert person.rig.run(0.3)[-1, 7] == pytest.approx(0.04, abs=1e-4)


@pytest.mark.parametrize("glitch", [np.nan, 0.0, ELSEWHERE + 2 * np.pi * np.eye(8)[4]], ids=["nan", "zeros", "wrap"])
@pytest.mark.parametrize("seconds", [0.04, 1.0])
def test_a_glitch_moves_nothing(person, glitch, seconds):
    held, rig = person.take_over(), person.rig
    person.pose[:] = glitch
    commands = rig.run(seconds)
    person.pose[:] = ELSEWHERE
    commands = np.vstack([commands, rig.run(0.3)])
    assert np.abs(commands - held)[:, :7].max() < 1e-9
    assert np.ndim(glitch) == 0 or np.ptp(commands[:, 7]) == 0
    person.move(1, 0.2, 0.4)
    assert rig.run(0.3)[-1, 1] == pytest.approx(held[1] + 0.2, abs=0.002)


def test_a_stutter_is_made_up_a_silence_is_not_and_a_long_one_is_a_fault(person):
    held, rig, follower = person.take_over(), person.rig, person.follower
    for silence, travel in ((0.12, 0.1), (1.0, 0.1)):
        person.is_silent = True
        person.move(1, 0.1, silence)
        assert ("no leader on moh/leader" in follower.reason) == (silence > 0.2)
        person.is_silent = False
        assert rig.run(0.5)[-1, 1] == pytest.approx(held[1] + travel, abs=0.002)
    person.is_silent = True
    rig.run(2.1)
    assert follower.state is State.FAULT and "no leader" in follower.reason
    rig.assert_limits()


def test_without_a_leader_the_button_still_stops_the_policy(make_rig):
    rig = make_rig(turn, robot=FREE)
    rig.run(0.5)
    with pytest.raises(MohError, match="no leader on moh/leader: nothing has been received"):
        rig.executor.take_over()
    assert rig.executor.state is State.FAULT and np.ptp(rig.run(0.3)[-10:], axis=0).max() == 0


def test_motion_that_is_too_fast_is_not_stored_up(person):
    held, rig = person.take_over(), person.rig
    person.follower.motion.speed = 0.2
    person.move(0, -2, 1)
    commands = rig.run(1)
    assert 0.4 < held[0] - commands[-1, 0] < 0.6 and np.ptp(commands[50:, 0]) < 1e-3
    rig.assert_limits()


@pytest.mark.parametrize("end", ["stop", "emergency_stop"])
def test_nothing_follows_the_leader_after_a_stop(person, end):
    person.take_over()
    person.move(1, 0.3, 0.3)
    getattr(person.follower, end)()
    person.follower.hand_back()
    stopped = person.rig.run(0.2)[-1]
    person.move(1, 0.3, 0.5)
    assert person.rig.pose == pytest.approx(stopped) and not person.follower.state.is_active
    if end == "emergency_stop":
        with pytest.raises(MohError, match="latched"):
            person.follower.take_over()


def test_an_arm_that_does_not_follow_is_a_fault(person):
    person.take_over()
    person.rig.servo = 0
    person.move(1, 0.5, 1)
    assert person.follower.state is State.FAULT and "joint2 does not follow" in person.follower.reason


def test_the_hand_slides_along_the_table_into_which_it_is_led(make_rig):
    def hand(step):
        return joints_at([0.45, 0.001 * step, 0.06 - 0.0015 * step, DOWN, 0, 0.04])

    rig = make_rig(start=False)
    rig.pose = hand(0)
    person = Person(rig, hand(0))
    rig.run(0.05)
    person.take_over()
    for step in range(150):
        person.pose = hand(step)
        rig.tick()
    rig.run(0.3)
    poses, events = np.array([pose_at(command) for command in rig.sent]), rig.executor.motion.guard_events
    assert 0.011 < poses[:, 2].min() < 0.025 and poses[-1, 1] > 0.1  # The fingers end 9 mm below that point.
    assert GuardAction.MOVED in {event.action for event in events} and len(events) < 30
    for step in range(149, 109, -1):
        person.pose = hand(step)
        rig.tick()
    assert pose_at(rig.run(0.3)[-1])[2] > 0.04 and rig.executor.state is State.TELEOP
    rig.assert_limits()


def test_outside_a_rollout_nothing_else_gets_the_arm_until_it_is_handed_back(make_rig):
    rig = make_rig(turn, robot=FREE, start=False)
    person, follower = Person(rig), rig.executor
    rig.pose[0] = 1
    rig.run(0.05)
    follower.home()
    rig.run(0.4)
    held = person.take_over()
    assert follower.state is State.TELEOP and follower.status.stops and held[0] > 0.5
    for move in (follower.start, follower.home):
        with pytest.raises(MohError, match="a person leads the arm"):
            move()
    follower.hand_back()
    rig.run(0.5)
    assert follower.state is State.STOPPED and rig.tick() is None


def test_only_the_persons_motion_brings_a_converging_arm_to_the_leader(make_rig):
    rig = make_rig(robot=Robot.parse(FREE.model_dump() | {"leader": {"converge": True}}, "test"), start=False)
    person = Person(rig, rig.home + 0.3 * np.eye(8)[0])
    rig.run(0.05)
    person.take_over()
    for sign in (1, -1) * 20:
        person.move(0, 0.005 * sign, 0.04)
    assert rig.run(0.2)[-1] == pytest.approx(rig.home, abs=1e-6)
    for by in (0.8, -0.8):
        before = len(rig.sent)
        person.move(0, by, 1)
        rig.run(0.3)
        assert (np.diff(np.array(rig.sent)[before:, 0]) * by >= -1e-9).all()
    assert rig.pose[0] == pytest.approx(person.pose[0], abs=0.002)


@pytest.mark.parametrize(("robot", "ends"), [("aloha", (0.6197, 1.6214)), ("aloha_ros2_control", (0.044, 0.0579))])
def test_alohas_leader_grippers_span_the_followers(robot, ends):
    leader = Leader(robot := load_robot(robot))
    readings = {"left_gripper": -0.0552, "right_gripper": 0.8298}
    leader.measure([readings.get(name, 0.5) for name in leader.names], 0)
    assert leader.positions[robot.grippers] == pytest.approx(ends, abs=1e-4)
    assert (leader.positions[~robot.grippers] == 0.5).all()


def test_the_arm_cannot_be_its_own_leader():
    with pytest.raises(MohError, match="leader: topic joint_states is given twice"):
        Robot.parse(SIM.model_dump() | {"leader": {"joint_states": ["joint_states"]}}, "test")
