"""The commands never get far from the arm, and begin again where they ended."""

from math import pi, tau

import numpy as np
import pytest

from moh_ros.control.messages import State
from moh_ros.control.robot import load_robot
from moh_ros.errors import MohError


def line(stride=0.075, relative=False, steps=10):
    def policy(rig, request):
        direction = np.array([1, 0, 0.5] + [0] * (len(rig.pose) - 3))
        begin = rig.pose if relative else rig.home + stride * request.step * direction
        return begin + np.outer(stride * np.arange(1, steps + 1), direction)

    return policy


def run(rig, seconds, hardware):
    """The poses (ticks, joints) of an arm that `hardware(pose, last command)` moves."""
    rig.servo, poses = 0, []
    for _ in range(round(seconds * 100)):
        rig.tick()
        poses.append(hardware(rig.pose, rig.sent[-1]))
        rig.pose = poses[-1].copy()
    return np.array(poses)


def at_most(speed):
    return lambda pose, command: pose + np.clip(command - pose, -speed / 100, speed / 100)


def blocked(pose, command):
    return pose


@pytest.mark.parametrize("speed", [0.65, 0.2])
def test_a_slowed_arm_slows_the_timeline_and_stops_where_it_is(make_rig, speed):
    rig = make_rig(line())
    poses = run(rig, 3, at_most(speed))
    assert rig.executor.state is State.RUNNING and poses[-1, 0] > 0.85 * 3 * speed
    # Three quarters of the following error, the lag that any arm is allowed, and the braking distance.
    assert (
        np.abs(np.array(rig.sent) - poses).max() < 0.15 + 0.1 * 1.5 + 1.5**2 / 30 and "slowed" in rig.executor.slowdown
    )
    rig.executor.fault("a camera")
    poses = run(rig, 2, at_most(speed))
    assert np.ptp(poses[30:], axis=0).max() < 0.01 and np.ptp(poses[:, 0]) < 0.3 * speed
    rig.assert_limits()


@pytest.mark.parametrize("name", ["sim", "ur5e", "so101"])
@pytest.mark.parametrize("policy", [line(0.04), line(0.02, True), line(0.02, True, 5)], ids=["absolute", "10", "5"])
@pytest.mark.parametrize("after", [0, 1])
def test_an_arm_that_does_not_move_is_a_fault_within_half_a_second(make_rig, name, policy, after):
    rig = make_rig(policy, robot=load_robot(name))
    rig.run(after)
    stood = rig.pose.copy()
    run(rig, 0.5, blocked)
    assert rig.executor.state is State.FAULT and f"{rig.robot.joint_names[0]} does not follow" in rig.executor.reason
    run(rig, 1.5, blocked)
    assert (
        rig.sent[-1] == pytest.approx(stood) and rig.executor.motion.stream is None
    )  # So it stays when it is released.
    rig.servo = 1
    rig.executor.home()
    rig.run(2)
    rig.assert_limits()


def test_relative_chunks_too_short_to_tell_add_up_to_a_fault(make_rig):
    rig = make_rig(line(0.004, True, 5))
    run(rig, 1.5, blocked)
    assert "does not follow" in rig.executor.reason


def test_one_blocked_joint_is_named(make_rig):
    rig = make_rig(line())
    run(rig, 0.6, lambda pose, command: np.where(np.arange(8) == 2, pose, command))
    assert "joint3 does not follow" in rig.executor.reason


def test_lag_sag_backlash_and_noise_are_no_fault(make_rig):
    def policy(rig, request):
        return rig.chunk(0.3 * np.clip(2 * np.sin((request.step + np.arange(10)) / 10), -1, 1) ** 3)

    rig, random, shaft = make_rig(policy, robot=load_robot("so101"), rate_hz=30), np.random.default_rng(0), 0

    def servo(pose, command):
        nonlocal shaft
        late = rig.sent[max(len(rig.sent) - 10, 0)]
        shaft = np.clip(shaft, late - 0.02, late + 0.02)
        return shaft - 0.04 * np.abs(late) + random.normal(0, 1e-3, 6)

    assert np.ptp(run(rig, 10, servo)[:, 0]) > 0.5 and not rig.executor.faults


def test_a_reading_that_wraps_is_a_fault_and_no_start_until_it_is_back(make_rig):
    rig = make_rig(line(0.04, True), robot=load_robot("ur5e"), start=False)
    rig.pose[0] = 2.8
    rig.executor.measure(rig.pose)
    rig.executor.start()
    run(rig, 2, lambda pose, command: np.where(command > pi, command - tau, command))
    assert "wrapped" in rig.executor.reason
    assert np.diff(rig.sent, axis=0)[:, 0].min() > -1e-9 and rig.sent[-1][0] < pi + 0.2
    for act in (rig.executor.start, rig.executor.home):
        with pytest.raises(MohError, match="a full turn from its last command"):
            act()
    rig.pose, rig.servo = rig.sent[-1], 1
    rig.executor.measure(rig.pose)
    rig.executor.home()
    rig.run(1)
    rig.assert_limits()


def test_after_stale_readings_home_begins_at_the_last_command(make_rig):
    rig = make_rig(line())
    rig.run(0.5)
    run(rig, 0.15, blocked)
    rig.input_fault = "joint1 has been silent"
    run(rig, 1, blocked)
    assert np.diff(rig.sent, axis=0)[:, 0].min() > -1e-9  # It does not go back to a reading that it cannot trust.
    rig.input_fault = None
    rig.executor.measure(rig.pose)
    with pytest.raises(MohError, match=r"joint1 is measured at .* but its controller holds"):
        rig.executor.home()
    rig.pose, rig.servo = rig.sent[-1], 1
    rig.executor.measure(rig.pose)
    rig.executor.home()
    rig.run(2)
    rig.assert_limits()


def test_a_sagging_arm_does_not_sink_with_each_start(make_rig):
    rig = make_rig(lambda rig, request: rig.chunk(np.zeros(5)))
    for _ in range(3):
        run(rig, 0.2, lambda pose, command: command - 0.03 * (np.arange(8) < 7))
        rig.executor.stop()
        run(rig, 0.5, blocked)
        rig.executor.start()
    assert np.ptp(rig.sent, axis=0).max() < 1e-12


def squeeze(rig, request):
    return rig.chunk(np.full(10, -0.04), joint=7)


@pytest.mark.parametrize("width", [0.02, 0.004], ids=["rigid", "yielding"])
@pytest.mark.parametrize("event", ["stop", "emergency_stop", "fault", "discard"])
def test_a_grip_holds(make_rig, event, width):
    rig = make_rig(squeeze)
    run(rig, 0.5, lambda pose, command: np.append(command[:7], max(command[7], 0.02)))
    first, executor, rig.policy = len(rig.sent), rig.executor, None
    arguments = {"fault": ["a camera"], "discard": [executor.rollout, "the task changed"]}
    getattr(executor, event)(*arguments.get(event, []))
    for act in (executor.reset, executor.stop, executor.home, executor.stop, executor.start):
        run(rig, 0.5, blocked)
        run(rig, 1, lambda pose, command: np.append(command[:7], max(command[7], width)))
        act()
    run(rig, 0.1, blocked)
    assert np.array(rig.sent[first:])[:, 7].max() < 1e-12 and executor.state is State.WAITING


@pytest.mark.parametrize(("pose", "width"), [("home", 0), ("release", 0.02)])
def test_an_empty_gripper_goes_home_and_a_pose_of_its_own_opens_a_full_one(make_rig, pose, width):
    sim = load_robot("sim")
    rig = make_rig(squeeze, robot=sim.model_copy(update={"poses": sim.poses | {"release": {"gripper": 0.04}}}))
    run(rig, 0.5, lambda pose, command: np.append(command[:7], max(command[7], width)))
    rig.executor.stop()
    rig.executor.home(pose)
    run(rig, 1.5, blocked)
    assert rig.sent[-1][7] == pytest.approx(0.04)


def test_a_gripper_that_someone_has_opened_starts_from_there(make_rig):
    rig = make_rig(squeeze)
    run(rig, 0.5, lambda pose, command: np.append(command[:7], 0.02))
    rig.executor.stop()
    run(rig, 0.5, blocked)
    rig.pose[7] = 0.035
    rig.executor.start()
    assert rig.tick()[7] == 0.035


def test_the_commands_do_not_go_back_to_a_reading_that_froze_in_motion(make_rig):
    rig = make_rig(line())
    rig.run(0.5)
    measure = rig.executor.measure
    rig.executor.measure = lambda *reading: measure(*reading, velocities=[1.5, 0, 0.75, 0, 0, 0, 0, 0])
    run(rig, 1.5, blocked)
    assert "its reading has frozen" in rig.executor.reason and np.diff(rig.sent, axis=0)[:, 0].min() > -1e-9


def test_no_stream_begins_on_an_arm_that_springs_back_from_a_push(make_rig):
    rig = make_rig(lambda rig, request: rig.chunk(np.zeros(5)))
    rig.run(0.2)
    run(rig, 1.5, lambda pose, command: command + 0.6 * (np.arange(8) == 0))
    assert rig.executor.state is State.FAULT
    for offset, velocity, refusal in ((0.4, -2, "its controller holds"), (-0.1, -2, "let it come to rest")):
        rig.executor.measure(rig.chunk([offset])[0], velocities=velocity * (np.arange(8) == 0))
        with pytest.raises(MohError, match=refusal):
            rig.executor.home()
    rig.pose = rig.chunk([0.15])[0]
    rig.executor.measure(rig.pose)
    rig.executor.home()
    run(rig, 0.5, lambda pose, command: command)
    assert np.ptp(rig.sent, axis=0).max() < 1e-12


@pytest.mark.parametrize(("seconds", "state"), [(0.34, State.RUNNING), (0.47, State.FAULT)])
def test_joint_states_that_a_new_node_holds_up_are_a_pause_and_longer_silence_a_fault(make_rig, seconds, state):
    rig = make_rig(line(0.03, True))
    rig.run(0.5)
    measure, stood, since = rig.executor.measure, rig.pose, rig.now
    rig.executor.measure = lambda *_: measure(stood, "silent" * (rig.now - since > 0.45), rig.now - since)
    assert np.ptp(rig.run(seconds)[-5:, 0]) == 0
    rig.executor.measure = measure
    rig.run(1)
    assert rig.executor.state is state and np.diff(rig.sent, axis=0)[:, 0].min() > -1e-9
    rig.assert_limits()


@pytest.mark.parametrize("seconds", [0.15, 1])
def test_a_controller_that_was_inactive_for_a_moment_holds_none_of_the_later_commands(make_rig, seconds):
    rig = make_rig(line(0.03))
    rig.run(0.5)
    rig.executor.motion.handover.forget(slice(0, 7))
    rig.executor.fault("it is inactive")
    run(rig, seconds, blocked)
    assert rig.sent[-1][0] > rig.pose[0] + 0.005
    rig.executor.start()
    assert rig.tick()[0] == rig.pose[0]
