"""What the hardware gets, cycle by cycle, from stand-ins with the real controllers' flaws."""

import os
from contextlib import suppress

import numpy as np
import pytest

from moh_ros.control.messages import State
from moh_ros.control.robot import Robot, load_robot
from moh_ros.errors import MohError

CONTROLLERS = pytest.mark.parametrize("distribution", ["jazzy", "humble"])
RATES = pytest.mark.parametrize("rate", [100, 500, 1000])


def swing(rig, request):
    """Swings of two joints that need all the velocity and acceleration that there is."""
    steps = request.step + 1 + np.arange(10)
    values = rig.chunk(np.minimum(steps / 3, 1) * np.sin(steps / 6))
    values[:, 1] += 0.15 * np.abs(steps % 8 - 4) / 4 - 0.15
    return values


def onward(rig, request):
    """At 1.5 rad/s from the measured pose, with joint 3 in step at half that."""
    return rig.pose + np.outer(0.075 * np.arange(1, 11), [1, 0, 0.5, 0, 0, 0, 0, 0])


def far_back(make_controller_rig, *arguments, **options):
    """A rig under way at 1.5 rad/s, with room ahead."""
    rig = make_controller_rig(onward, *arguments, **options)
    rig.pose[0] = -2.5
    rig.controller.hold(rig.pose[rig.arm])
    rig.cycles.clear()
    rig.run(0.6)
    assert rig.over_limit("velocity")[-1] == pytest.approx(1.5 / 2.175, rel=0.3)
    return rig


def seconds_to_rest(rig, cycles):
    return (np.flatnonzero(np.abs(np.diff(cycles, axis=0)).max(axis=1) > 1e-9)[-1] + 1) * rig.cycle_ns / 1e9


@CONTROLLERS
@RATES
def test_the_hardware_gets_commands_within_the_limits_in_every_cycle(make_controller_rig, distribution, rate):
    rig = make_controller_rig(swing, rate, distribution, reports=rate != 500)
    cycles = rig.run(2)
    assert rig.executor.state is State.RUNNING and np.ptp(cycles[:, 0]) > 1.5
    assert rig.over_limit("velocity").max() > 0.99 and rig.over_limit("acceleration").max() > 0.99
    rig.assert_limits()
    assert rig.over_limit("jerk").max() <= 1.01


@pytest.mark.parametrize("control_rate_hz", [20, 50, 250, 1000])
def test_so_it_does_at_any_control_rate(make_controller_rig, control_rate_hz):
    data = load_robot("sim_trajectory").model_dump() | {"control_rate_hz": control_rate_hz}
    rig = make_controller_rig(swing, robot=Robot.parse(data, "test"))
    assert np.ptp(rig.run(1.5)[:, 0]) > 0.9
    rig.policy = onward
    rig.wait(0.15)
    rig.run(0.8)
    rig.executor.stop()
    rig.run(1)
    assert not rig.executor.faults and rig.executor.motion.stream is None
    rig.assert_limits()


@CONTROLLERS
@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_stop_takes_the_look_ahead_and_the_braking_time(make_controller_rig, distribution, how):
    rig = far_back(make_controller_rig, 500, distribution)
    first, speed = len(rig.cycles), np.diff(rig.cycles[-2:], axis=0)[0, 0] * 500
    rig.executor.stop()
    rig.run(0.6) if how == "stop" else rig.wait(0.6)
    assert seconds_to_rest(rig, rig.cycles[first:]) < 0.05 + speed / 15 + 0.03
    rig.assert_limits()


@CONTROLLERS
@pytest.mark.parametrize(("rate", "reports"), [(100, True), (500, False), (1000, True)])
@pytest.mark.parametrize("seconds", [0.02, 0.05, 0.15, 0.6])
def test_a_frozen_streamer_neither_reverses_nor_jerks(make_controller_rig, distribution, rate, reports, seconds):
    rig = far_back(make_controller_rig, rate, distribution, reports=reports)
    rig.wait(seconds)
    cycles = rig.run(0.8)
    assert np.diff(rig.cycles, axis=0)[:, 0].min() > -1e-9
    assert rig.over_limit("velocity").max() <= 1.001
    assert np.quantile(rig.over_limit("acceleration"), 0.995 if seconds == 0.02 else 1) <= 1.001
    if seconds > 0.5:
        assert "interrupted" in rig.executor.reason and rig.executor.state is State.FAULT
    else:
        assert rig.executor.state is State.RUNNING and cycles[-1, 0] > cycles[0, 0] + 0.5


@pytest.mark.parametrize("reports", [True, False])
def test_a_message_that_froze_on_its_way_out_is_not_sent(make_controller_rig, reports):
    rig = far_back(make_controller_rig, reports=reports)

    def freeze():
        rig.before_sending = lambda: None
        rig.wait(0.08)

    rig.before_sending = freeze
    rig.run(1)
    assert rig.executor.state is State.RUNNING and np.diff(rig.cycles, axis=0)[:, 0].min() > -1e-9
    rig.assert_limits()


def test_a_state_that_was_held_up_is_not_taken_for_the_present_one(make_controller_rig):
    rig = far_back(make_controller_rig)
    rig.held_up_until = rig.now + 0.34
    assert np.ptp(rig.run(1)[-200:, 0]) > 0.3 and not rig.executor.faults
    rig.assert_limits()


@pytest.mark.parametrize(("seconds", "step"), [(0.12, 0.04 * 1.5), (0.34, 0)])
def test_messages_to_a_stalled_manager_end_before_they_can_add_up_to_a_large_step(make_controller_rig, seconds, step):
    rig = far_back(make_controller_rig)
    rig.held_up_until = rig.deaf_until = rig.now + seconds
    steps = np.abs(np.diff(rig.run(1)[:, 0]))
    assert not rig.executor.faults and steps.max() <= step + 2.175 / 500 and steps[-1] > 0


def test_a_controller_that_has_missed_messages_is_left_to_stop(make_controller_rig):
    rig = far_back(make_controller_rig)
    rig.is_linked = False
    rig.run(0.12)
    rig.is_linked = True
    assert np.ptp(rig.run(1)[:, 0]) > 0.5 and not rig.executor.faults
    rig.assert_limits()
    rig.is_linked = False
    rig.run(1.5)
    assert rig.executor.state is State.FAULT and "arm_controller" in rig.executor.reason


@CONTROLLERS
@pytest.mark.parametrize("reports", [True, False])
def test_a_controller_that_is_inactive_for_a_while_is_a_fault_and_no_motion(make_controller_rig, distribution, reports):
    rig = far_back(make_controller_rig, 500, distribution, reports=reports)
    rig.controller.set_active(False)
    rig.cycles.clear()
    rig.run(0.5)
    assert rig.executor.state is not State.RUNNING
    rig.input_fault = "inactive" if reports else None  # As the streamer says of one that publishes no state.
    rig.run(3.5)
    rig.controller.set_active(True)
    rig.input_fault = None
    rig.run(1)
    assert rig.executor.state is State.FAULT and np.ptp(rig.cycles, axis=0).max() == 0
    rig.executor.home()
    assert rig.run(4)[-1] == pytest.approx(rig.home[:7])
    rig.assert_limits()


@RATES
@pytest.mark.parametrize("scaling", [0.5, 0.1])
def test_speed_scaling_gives_the_same_path_more_slowly(make_controller_rig, rate, scaling):
    rig = far_back(make_controller_rig, rate)
    rig.controller.scaling = scaling
    rig.run(0.02)
    cycles = rig.run(0.8 / scaling)
    assert not rig.executor.faults and cycles[-1, 0] - cycles[0, 0] > 0.5
    assert np.diff(cycles[:, 0]).min() > -1e-9
    assert cycles[:, 2] - cycles[-1, 2] == pytest.approx((cycles[:, 0] - cycles[-1, 0]) / 2, abs=0.05)
    assert rig.over_limit("velocity", cycles).max() <= scaling * 1.001
    rig.assert_limits(cycles)
    rig.controller.scaling = 1.0
    rig.run(0.02)
    cycles = rig.run(1.2)
    assert rig.over_limit("velocity", cycles)[-1] > 0.5 and not rig.executor.faults
    rig.assert_limits(cycles)


@pytest.mark.parametrize(("scaling", "seconds"), [(0.5, 0.15), (0.1, 0.45)])
def test_a_stop_cuts_a_scaled_segment_short(make_controller_rig, scaling, seconds):
    rig = far_back(make_controller_rig)
    rig.controller.scaling = scaling
    while rig.executor.motion.stream.revision < 2:
        rig.tick()
    rig.run(0.25 / scaling)
    assert rig.over_limit("velocity")[-1] > 0.6 * scaling
    rig.executor.emergency_stop()
    cycles = rig.run(2)
    assert seconds_to_rest(rig, cycles) < seconds and rig.executor.motion.stream is None
    assert rig.over_limit("velocity", cycles).max() <= 1.1


@pytest.mark.parametrize(("before", "is_heard"), [(1.0, True), (0.5, True), (0.5, False)])
def test_a_paused_controller_is_a_fault_and_stays_when_it_resumes(make_controller_rig, before, is_heard):
    rig = far_back(make_controller_rig)
    rig.controller.scaling = before
    rig.run(0.9)
    if not is_heard:  # Only a UR's broadcaster tells of the pause.
        rig.held_up_until = rig.now + 0.5
        rig.run(0.15)
        rig.executor.motion.scaling = rig.feed.scaling = 0.0
    rig.controller.scaling = 0.0
    rig.run(0.02)
    rig.cycles.clear()
    rig.run(1)
    assert rig.executor.state is State.FAULT and rig.executor.motion.stream is None
    rig.controller.scaling = 1.0
    rig.run(1)
    assert np.ptp(rig.cycles, axis=0).max() < 1e-9


def test_a_slow_home_under_scaling_arrives(make_controller_rig):
    rig = far_back(make_controller_rig, 100)
    rig.executor.stop()
    rig.run(0.5)
    rig.controller.scaling = 0.5
    rig.executor.home()
    assert rig.run(7)[-1] == pytest.approx(rig.home[:7]) and rig.executor.state is State.STOPPED
    rig.assert_limits()


def test_a_clock_that_drifts_is_followed_and_one_that_jumps_is_a_fault(make_controller_rig):
    rig = make_controller_rig(swing, 100)
    for _ in range(400):
        rig.offset_ns += 10_000  # 100 ppm.
        rig.run(0.1)
    assert rig.executor.state is State.RUNNING and abs(rig.feed.clock.offset_ns - rig.offset_ns) < 2.2e6
    rig.offset_ns += 10**9
    rig.run(0.1)
    assert "the clock of arm_controller has moved by 1.00" in rig.executor.reason


def test_a_sagging_arm_starts_from_what_its_controller_holds(make_controller_rig):
    rig = make_controller_rig(swing)
    rig.hardware = lambda rig, command: command - 0.03
    rig.executor.stop()
    rig.run(0.5)
    rig.executor.motion.handover.forget(rig.arm)
    rig.executor.start()
    rig.run(0.5)
    rig.assert_limits()


def test_a_forward_controller_at_its_own_rate_keeps_the_velocity_limit_through_a_stall(make_controller_rig):
    rig = far_back(make_controller_rig, 100, robot="sim")
    rig.assert_limits()
    for seconds in (0.05, 0.15):
        rig.wait(seconds)
        first = len(rig.cycles)
        rig.run(0.4)
        rig.assert_limits(rig.cycles[first:])
    assert rig.executor.state is State.RUNNING and np.diff(rig.cycles, axis=0)[:, 0].min() > -1e-9


@pytest.mark.parametrize("seed", range(int(os.environ.get("MOH_STORMS", 6))))
def test_the_hardware_gets_no_jump_whatever_happens(make_controller_rig, seed):
    """Stalls, a blocked or slow arm and an inactive controller, between any calls. Once stopped, the arm stays."""
    random = np.random.default_rng(seed)

    def wander(rig, request):
        stride = random.normal(0, 0.04, 8) * (np.arange(8) < 7)
        return rig.executor.motion.limits.clip(rig.pose + np.outer(np.arange(1, random.integers(3, 14)), stride))

    def restart_controller():
        rig.controller.set_active(False)
        rig.cycles.clear()  # That is an abrupt stop.
        rig.run(random.uniform(0.15, 1))
        rig.controller.set_active(True)

    def stop():
        executor.stop()
        rig.run(1.5)
        assert executor.motion.stream is None and np.ptp(rig.run(0.2), axis=0).max() == 0

    rig = make_controller_rig(wander, 200, random.choice(["jazzy", "humble"]))
    executor = rig.executor
    events = [
        *[executor.start] * 4,
        *[lambda: setattr(rig, "hardware", lambda rig, command: command)] * 2,
        executor.home,
        stop,
        restart_controller,
        lambda: executor.fault("a camera"),
        lambda: executor.discard(executor.rollout, "a new task"),
        lambda: rig.wait(random.choice([0.04, 0.1, 0.7])),
        lambda: setattr(executor.motion, "speed", random.choice([1, 0.3])),
        lambda: setattr(rig, "hardware", lambda rig, command: rig.pose[:7]),
        lambda: setattr(rig, "hardware", lambda rig, command: command.clip(rig.pose[:7] - 1e-3, rig.pose[:7] + 1e-3)),
    ]
    for _ in range(30):
        with suppress(MohError):
            random.choice(events)()
        rig.run(random.uniform(0.03, 0.6))
        rig.assert_limits()
    assert executor.chunks
