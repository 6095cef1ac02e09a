"""The guard on the simulated arm's description, with heights from the simulator's closed-form kinematics."""

import numpy as np
import pytest

from moh_ros.control.guard import load_guard
from moh_ros.control.messages import GuardAction, State
from moh_ros.control.robot import Robot, load_robot
from moh_ros.sim.kinematics import DOWN, joints_at, pose_at

SIM = load_robot("sim")
TIP = 0.009  # From the point between the fingers to their ends.


def changed(base=SIM, **keys):
    return Robot.parse(base.model_dump() | keys, "test")


def hand(height, y=0.0, pitch=DOWN, roll=0.0, opening=0.04):
    """With its fingertips at `height`, when it points down."""
    return joints_at([0.45, y, height + TIP, pitch, roll, opening])


def heights(commands):
    return np.array([pose_at(np.resize(command, 8))[2] for command in commands]) - TIP


def play(rig, start, steps):
    """Have the rig's policy go through `steps`, ten a chunk."""
    steps = np.array(steps)
    rig.pose = start.copy()
    rig.policy = lambda rig, request: steps[np.minimum(int(request.step + 1e-6) + np.arange(10), len(steps) - 1)]
    return rig


def actions(rig):
    return {event.action for event in rig.executor.motion.guard_events}


def test_a_pen_is_picked_off_the_table_as_without_the_guard(make_rig):
    down = 0.005 + 0.1 * (1 + np.cos(np.linspace(0, np.pi, 30))) / 2
    steps = [*map(hand, down), *[hand(0.005, opening=0)] * 10, *(hand(height, opening=0) for height in down[::-1])]
    guarded, free = (
        play(make_rig(robot=robot), steps[0], steps).run(4) for robot in (SIM, changed(safety={"guard": False}))
    )
    assert heights(guarded).min() == pytest.approx(0.005, abs=2e-4)
    assert np.abs(heights(guarded) - heights(free)).max() < 0.003


def test_steps_that_graze_are_moved_out_and_go_on(make_rig):
    steps = [hand(max(0.03 - 0.004 * step, -0.01), y=0.004 * step) for step in range(50)]
    rig = play(make_rig(), steps[0], steps)
    commands = rig.run(3.5)
    assert heights(commands).min() > 0.002 and heights(commands)[-1] < 0.006
    assert pose_at(commands[-1])[1] == pytest.approx(0.196, abs=0.005)
    assert actions(rig) == {GuardAction.MOVED} and rig.executor.status.reason == ""
    rig.assert_limits()


def test_a_dive_ends_the_chunk_by_name_and_the_rollout_goes_on(make_rig):
    rig = play(make_rig(), hand(0.1), [hand(0.1 - 0.04 * step) for step in range(1, 8)])
    assert heights(rig.run(1.5)).min() > 0.002
    assert rig.executor.state is State.RUNNING and "finger meets table" in rig.executor.status.reason
    rig.policy = lambda rig, request: hand(0.1)[None]
    assert heights(rig.run(1))[-1] == pytest.approx(0.1) and rig.executor.status.reason == ""


def test_a_step_does_not_jump_through_a_thin_wall(make_rig):
    wall = {"box": [0.3, 0.001, 0.1], "xyz": [0.45, 0, 0.05]}
    rig = play(make_rig(robot=changed(obstacles={"wall": wall})), hand(0.05, -0.15), [hand(0.05, 0.15)])
    assert max(pose_at(command)[1] for command in rig.run(1)) < -0.04
    assert "meets wall" in rig.executor.reason


@pytest.mark.parametrize("scaling", [1, 0.5])
def test_any_source_of_targets_is_braked_in_time(make_controller_rig, scaling):
    """Here no path is cleared, as for a source that gives one target at a time."""
    rig = make_controller_rig(lambda rig, request: np.array([hand(0.2), hand(0.0), hand(-0.15)]), rate=100)
    rig.controller.scaling = scaling
    rig.executor.motion.clear_path = lambda path, rate_hz: path
    assert 0.001 < heights(rig.run(4 / scaling)).min() < 0.02
    assert GuardAction.BRAKED in actions(rig) and not rig.executor.faults
    rig.assert_limits()


def test_an_arm_that_starts_in_the_table_may_leave_but_go_no_deeper(make_rig):
    rig = play(make_rig(), hand(-0.01), [hand(-0.015)])
    assert heights(rig.run(2)).min() > -0.0111 and GuardAction.LEAVING in actions(rig)
    rig.executor.stop()
    rig.executor.home()
    assert rig.run(4)[-1] == pytest.approx(rig.home)
    play(rig, rig.home, [hand(max(0.2 - 0.01 * step, -0.005)) for step in range(30)]).executor.start()
    assert heights(rig.run(3)).min() > 0.002


def test_a_blocked_way_home_is_a_fault_before_anything_moves(make_rig):
    rig = make_rig(robot=changed(obstacles={"post": {"box": [0.6, 0.05, 1], "xyz": [0.5, 0.25, 0.5]}}), start=False)
    rig.pose[0] = 1.4
    rig.executor.measure(rig.pose)
    rig.executor.home()
    assert np.ptp(rig.run(1), axis=0).max() == 0
    assert rig.executor.state is State.FAULT and "meets post" in rig.executor.reason


def test_fingers_that_an_object_holds_open_are_guarded_where_they_are():
    guard, shut = load_guard(SIM), hand(0.02, pitch=0.9, roll=DOWN, opening=0)
    assert guard.too_close(shut) == []
    guard.measured = np.append(shut[:7], 0.04)
    assert {link for link, _ in guard.too_close(shut)} in ({"left_finger"}, {"right_finger"})


def test_two_arms_are_kept_apart():
    data = SIM.model_dump()
    groups = {
        side + name: group | {"controller": side + name, "joints": {side + j: v for j, v in group["joints"].items()}}
        for side in ("left_", "right_")
        for name, group in data["groups"].items()
    }
    urdf = data["description"][0]["urdf"]
    sources = [
        {"urdf": urdf, "prefix": "left_"},
        {"urdf": urdf, "prefix": "right_", "xyz": [1, 0, 0], "rpy": [0, 0, np.pi]},
    ]
    guard = load_guard(changed(groups=groups, poses={}, description=sources))
    path = np.array([np.tile(joints_at([x, 0, 0.2, DOWN, 0, 0]), 2) for x in np.linspace(0.3, 0.6, 16)])
    cleared, event = guard.clear_path(path, 20)
    assert event.action is GuardAction.ENDED and {event.link[:4], event.other[:4]} == {"left", "righ"}
    assert 0.4 < pose_at(cleared[-1, :8])[0] < 0.48


def test_a_plane_through_the_base_still_guards_the_hand():
    guard = load_guard(changed(obstacles={"table": {"plane": [0, 0, 1]}}))
    assert guard.unguarded == [("link1", "table"), ("link2", "table")]
    assert guard.too_close(SIM.pose("home")) == [] and ("left_finger", "table") in guard.too_close(hand(0))


def test_a_box_on_a_link_moves_with_it():
    tool = {"box": [0.02, 0.02, 0.1], "xyz": [0, 0, 0.15], "frame": "hand"}
    guard = load_guard(changed(obstacles=SIM.model_dump()["obstacles"] | {"pointer": tool}))
    assert guard.too_close(hand(0.1)) == [] and guard.too_close(hand(0.08)) == [("pointer", "table")]


def test_no_distance_changes_faster_than_its_levers_say():
    model, random = load_guard(SIM).model, np.random.default_rng(0)
    for joints in random.uniform(SIM.limit("min"), SIM.limit("max"), (40, 8)):
        step, distances = 0.01 * (np.arange(8) == random.integers(8)), []
        for pose in joints, joints - step:
            model.place(pose)
            distances.append([model.distance(pair) for pair in range(len(model.names))])
        assert (np.abs(np.subtract(*distances)) <= model.levers @ step + 1e-4).all()
