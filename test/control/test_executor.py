"""The rules of execution, and the faults that other systems' users met."""

from dataclasses import replace

import numpy as np
import pytest

from moh_ros.control.messages import State
from moh_ros.control.robot import load_robot
from moh_ros.errors import MohError

STRIDE = 0.01  # Radians a step, so 0.002 a tick.


def ramp(steps=12):
    """Each action is its own step number, in strides."""
    return lambda rig, request: rig.chunk(STRIDE * (request.step + 1 + np.arange(steps)))


def onward(rig, request):
    """Goes on from the measured pose, as a model with relative actions does."""
    return rig.pose + np.outer(np.arange(1, 13), [STRIDE, 0, 0, 0, 0, 0, 0, 0])


def moving(commands):
    """The first joint's change in each tick, from when it has got under way."""
    changes = np.diff(commands[:, 0])
    return changes[np.flatnonzero(changes)[0] + 10 :]


@pytest.mark.parametrize("latency", [0, 0.05, 0.15, 0.25])
def test_a_hidden_latency_executes_each_step_once_and_never_pauses(make_rig, latency):
    rig = make_rig(ramp(), latency)
    assert moving(rig.run(5)) == pytest.approx(STRIDE / 5, rel=0.01)
    assert rig.executor.chunks >= 5 and not rig.executor.scheduler.advice


@pytest.mark.parametrize("name", ["fr3", "ur5e", "so101", "aloha"])
def test_a_ramp_is_smooth_and_on_time_under_each_robots_limits(make_rig, name):
    rig = make_rig(ramp(), robot=load_robot(name), rate_hz=30)
    commands = rig.run(3)
    assert np.diff(commands[100:, 0]) == pytest.approx(STRIDE * 0.3, rel=0.03)
    rig.assert_limits()


def test_the_arm_is_at_the_step_that_a_request_names(make_rig):
    errors = []

    def policy(rig, request):
        errors.append(rig.pose[0] - 0.05 * request.step)
        return rig.chunk(0.05 * (request.step + 1 + np.arange(10)))

    make_rig(policy).run(2)
    assert np.abs(errors[2:]).max() < 0.005  # At 1 rad/s, the limiter alone would trail by 0.03.


def test_a_latency_that_cannot_be_hidden_observes_at_rest_and_skips_nothing(make_rig):
    rig = make_rig(ramp(6), latency=0.25)
    changes = moving(rig.run(4))
    assert [request.step for request in rig.requests[:5]] == pytest.approx([0, 6, 12, 18, 24])
    assert changes.min() >= -1e-12 and changes.max() < STRIDE / 3
    assert "consensus.min_steps to 10" in rig.executor.scheduler.advice


def test_a_slow_first_inference_starts_at_action_zero_and_is_forgotten(make_rig):
    rig = make_rig(ramp(), latency=0.7)
    rig.run(0.1)
    rig.latency = 0.03
    first = rig.run(0.66)
    assert first[-1, 0] == pytest.approx(STRIDE, abs=STRIDE / 4)
    rig.run(1)
    assert rig.executor.scheduler.latency == pytest.approx(0.03)
    assert np.diff(rig.run(2)[:, 0]) == pytest.approx(STRIDE / 5, rel=0.01)


@pytest.mark.parametrize("steps", [5, 12])
def test_joins_far_from_zero_neither_reverse_nor_dip_on_a_lagging_arm(make_rig, steps):
    rig = make_rig(lambda rig, request: onward(rig, request)[:steps], servo=0.3, start=False)
    rig.pose[0] = 2.0
    rig.executor.start()
    changes = moving(rig.run(3))
    assert changes.min() > 0.7 * STRIDE / 5 and changes.max() < 1.1 * STRIDE / 5


def test_a_chunk_that_is_far_behind_is_waited_for(make_rig):
    rig = make_rig(ramp(), latency=0.1)
    rig.run(0.3)
    rig.policy = lambda rig, request: ramp()(rig, replace(request, step=request.step - 8))
    assert np.diff(rig.run(1.5)[:, 0]).min() >= -1e-12


def test_the_arm_holds_on_the_last_agreed_step(make_rig):
    rig = make_rig(lambda rig, request: None if rig.requests else rig.chunk(0.08 * np.arange(1, 6)))
    commands = rig.run(1)
    assert commands[:, 0].max() == pytest.approx(0.4) and commands[-1, 0] == pytest.approx(0.4)


@pytest.mark.parametrize("delay", [0, 3])
def test_a_half_radian_step_keeps_every_limit(make_rig, delay):
    rig = make_rig(lambda rig, request: rig.chunk(-0.5 * (request.step + np.arange(10) >= delay), joint=1))
    commands = rig.run(1.5)
    assert (commands[0] == rig.home).all() and commands[-1, 1] == pytest.approx(rig.home[1] - 0.5)
    rig.assert_limits()


def test_the_gripper_waits_for_an_arm_that_is_slowed_by_its_limits(make_rig):
    rig = make_rig(start=True)
    values = rig.chunk([0.7, 0.7, 0.7, 0.7])
    values[2:, 7] = 0
    rig.policy = lambda rig, request: None if rig.requests else values
    commands = rig.run(1.5)
    assert commands[np.argmax(commands[:, 7] < 0.02), 0] > 0.65


def test_velocity_actions_are_integrated_from_the_command(make_rig):
    def policy(rig, request):
        return np.tile([0.2, 0, 0, 0, 0, 0, 0, 0.01], (8, 1))

    rig = make_rig(policy, servo=0.2, rate_hz=15)
    rig.is_velocity = np.arange(8) < 7
    commands = rig.run(3)
    assert moving(commands) == pytest.approx(0.002, rel=0.01)
    assert commands[-1, 1:] == pytest.approx([*rig.home[1:7], 0.01])


def test_any_order_of_joints_gives_the_same_motion(make_rig):
    plain, shuffled = make_rig(ramp()), make_rig(ramp())
    order = [3, 7, 0, 5, 1, 6, 2, 4]
    names = tuple(np.array(plain.robot.joint_names)[order])
    shuffled.steps = lambda request, values: replace(
        plain.steps(request, values), joint_names=names, values=values[:, order]
    )
    assert (plain.run(2) == shuffled.run(2)).all()


def test_the_speed_scale_slows_the_timeline_at_once(make_rig):
    rig = make_rig(ramp())
    rig.run(1)
    rig.executor.motion.speed = 0.25
    assert np.diff(rig.run(4)[10:, 0]) == pytest.approx(STRIDE / 20, rel=0.02)
    rig.assert_limits()


def test_after_a_stop_the_first_command_is_the_new_pose_and_no_old_chunk_runs(make_rig):
    rig = make_rig(ramp(), latency=0.2)
    rig.run(0.7)
    late, rig.policy, rig.in_flight = rig.in_flight[1], None, None
    rig.executor.stop()
    braking = rig.run(1)
    assert np.ptp(braking[:, 0]) < STRIDE and rig.tick() is None
    rig.assert_limits()
    moved = rig.pose = rig.home - [0.6, 0, 0, 0, 0, 0, 0, 0.01]
    rig.executor.start()
    assert (rig.tick() == moved).all()
    assert not rig.executor.submit(late, rig.now)
    assert (rig.run(0.5) == moved).all()


def test_a_new_task_voids_the_steps_and_the_chunk_in_flight(make_rig):
    rig = make_rig(ramp(), latency=0.2)
    rig.run(0.7)
    assert rig.in_flight
    rig.policy = lambda rig, request: np.tile(rig.pose, (10, 1))
    rig.executor.discard(rig.executor.rollout, "the task changed")
    assert np.ptp(rig.run(1)[:, 0]) < STRIDE
    assert (rig.executor.state, rig.executor.faults) == (State.RUNNING, 0)


def spoiled(row, joint, value):
    def policy(rig, request):
        values = rig.chunk(np.full(10, 0.3), joint=2)
        values[row:, joint] = value
        return values

    return policy


FAULTS = {
    "joint1 is 95, out of its range": lambda rig: setattr(rig, "policy", spoiled(9, 0, 95.0)),
    "gripper is 1, out of its range": lambda rig: setattr(rig, "policy", spoiled(9, 7, 1.0)),
    "action 9 is not finite: joint4": lambda rig: setattr(rig, "policy", spoiled(9, 3, np.nan)),
    "joint5 would jump by 2": lambda rig: setattr(rig, "policy", spoiled(9, 4, 2.0)),
    "the chunk has shape": lambda rig: setattr(rig, "policy", lambda *_: np.zeros((0, 8))),
    "no chunk from the policy within 2 s": lambda rig: setattr(rig, "policy", None),
    "timeouts.observation": lambda rig: setattr(rig, "latency", 1.2),
    "joint2 has been silent": lambda rig: setattr(rig, "input_fault", "joint2 has been silent"),
    "the position of joint6 is not finite": lambda rig: rig.pose.put(5, np.nan),
    "joint1 does not follow": lambda rig: setattr(rig, "servo", 0),
    "camera wrist": lambda rig: rig.executor.hold(rig.executor.rollout, "camera wrist is stale", rig.now),
    "interrupted for 5": lambda rig: setattr(rig, "now", rig.now + 5),
    "interrupted for -": lambda rig: setattr(rig, "now", rig.now - 5),
}


@pytest.mark.parametrize("reason", FAULTS)
def test_a_fault_is_a_limited_stop_with_a_reason_that_only_start_ends(make_rig, reason):
    rig = make_rig(ramp())
    rig.run(0.3)
    FAULTS[reason](rig)
    commands = rig.run(4)
    assert rig.executor.state is State.FAULT and reason in rig.executor.reason
    assert (commands[:, 2] == 0).all()  # Not even the good rows of a bad chunk.
    rig.assert_limits()
    rig.policy, rig.latency, rig.input_fault, rig.servo, rig.pose = ramp(), 0.05, None, 1, rig.home
    assert len(rig.run(1)) == 0
    rig.executor.start()
    assert rig.run(1)[-1, 0] > 10 * STRIDE


@pytest.mark.parametrize(("wait_for_policy", "state"), [(False, State.FAULT), (True, State.RUNNING)])
def test_a_late_policy_moves_hardware_only_after_an_autostart(make_rig, wait_for_policy, state):
    rig = make_rig(start=False)
    rig.executor.start(wait_for_policy)
    rig.run(10)
    rig.policy = ramp()
    rig.run(1)
    assert rig.executor.state is state


def test_a_small_excess_is_clamped(make_rig):
    rig = make_rig(spoiled(0, 7, -0.005))
    assert rig.run(1)[-1, 7] == pytest.approx(0) and rig.executor.state is State.RUNNING


def test_start_refuses_a_pose_far_out_of_range(make_rig):
    rig = make_rig(start=False)
    rig.executor.measure(np.full(8, 0.3) * (np.arange(8) == 3))
    with pytest.raises(MohError, match=r"joint4 is 0\.3, out of its range"):
        rig.executor.start()
    assert rig.executor.tick(0) is None


@pytest.mark.parametrize("act", ["home", "start"])
def test_an_arm_that_rests_a_little_outside_its_range_moves_back_in(make_rig, act):
    rig = make_rig(onward, start=False)
    rig.pose[3] = 0.15
    rig.executor.measure(rig.pose)
    getattr(rig.executor, act)()
    elbow = rig.run(1.5)[:, 3]
    assert elbow[0] == elbow.max() == 0.15 and elbow[-1] < -0.0697 and not rig.executor.faults
    assert np.abs(np.diff(elbow)).max() * 100 < 1.05 * 2.175 * rig.robot.safety.home_speed


@pytest.mark.parametrize("distance", [0.3, 0.7])
def test_a_first_chunk_far_from_the_arm_is_approached_at_home_speed(make_rig, distance):
    rig = make_rig(lambda rig, request: rig.chunk(np.full(10, distance)), robot=load_robot("ur5e"))
    commands = rig.run(6)[:, 0]
    assert commands[-1] == pytest.approx(distance) and np.diff(commands).max() * 100 < 1.05 * 0.2


@pytest.mark.parametrize("name", ["sim", "so101"])
@pytest.mark.parametrize(("steps", "lag"), [(5, 10), (3, 15), (12, 10)])
def test_a_relative_policy_never_reverses_an_arm_that_lags(make_rig, name, steps, lag):
    def policy(rig, request):
        return rig.pose + np.outer(0.4 / 30 * np.arange(1, steps + 1), np.arange(len(rig.pose)) == 0)

    rig = make_rig(policy, latency=0.1, robot=load_robot(name), rate_hz=30, servo=0)
    for _ in range(400):
        rig.tick()
        rig.pose = rig.sent[max(len(rig.sent) - 1 - lag, 0)]
    commands = np.array(rig.sent)[:, 0]
    assert np.diff(commands).min() > -1e-9 and commands[-1] > 0.15 and not rig.executor.faults


def test_an_emergency_stop_is_latched(make_rig):
    rig = make_rig(ramp())
    rig.run(0.5)
    rig.executor.emergency_stop()
    assert np.ptp(rig.run(1)[:, 0]) < STRIDE
    rig.executor.stop()
    for act in (rig.executor.start, rig.executor.home):
        with pytest.raises(MohError, match="latched"):
            act()
    rig.executor.reset()
    assert rig.executor.state is State.STOPPED and len(rig.run(1)) == 0


def test_home_is_a_slow_straight_line(make_rig):
    rig = make_rig(start=False)
    begin = rig.pose = rig.home + np.array([1, 0.5, 0, 0, 0, 0, -1, 0])
    with pytest.raises(MohError, match="valid: home"):
        rig.executor.home("rest")
    rig.executor.home()
    commands = rig.run(3)
    assert (commands[0] == begin).all() and commands[-1] == pytest.approx(rig.home)
    assert rig.executor.state is State.STOPPED
    assert np.abs(np.diff(commands[:, 0])).max() * 100 < 1.05 * 2.175 * rig.robot.safety.home_speed
    assert commands[:, 1] - rig.home[1] == pytest.approx(commands[:, 0] / 2, abs=0.005)
    rig.assert_limits()


def test_a_dry_run_does_not_expect_the_arm_to_follow(make_rig):
    rig = make_rig(ramp(), servo=0, dry_run=True)
    assert rig.run(4)[-1, 0] > 0.7 and rig.executor.state is State.RUNNING


def test_a_policy_that_gets_nowhere_is_reported(make_rig):
    rig = make_rig(lambda rig, request: rig.chunk(0.01 * np.sin(request.step + np.arange(10))))
    rig.run(9)
    assert not rig.executor.warning
    rig.run(2)
    assert "no progress" in rig.executor.warning
    rig.policy = onward
    rig.run(2)
    assert not rig.executor.warning
