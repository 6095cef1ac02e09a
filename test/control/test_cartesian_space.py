"""Poses drive real URDFs."""

import numpy as np
import pinocchio as pin
import pytest

from moh_ros.control.cartesian_space import cartesian_embodiment
from moh_ros.control.joint_space import robot_space
from moh_ros.control.limits import Limits
from moh_ros.control.messages import Request
from moh_ros.control.robot import load_robot
from moh_ros.convention import ROTATIONS, pose_entries
from moh_ros.embodiment import Embodiment
from moh_ros.errors import ChunkEndedError, MohError
from moh_ros.geometry.description import load_description
from moh_ros.policy.consensus import Consensus
from moh_ros.policy.runner import Chunk, PolicyRunner
from moh_ros.policy.tool_path import tool_path

STEPS = np.arange(1, 31)[:, None]


def embodiment(names, **convention):
    names = names.split(",")
    poses = pose_entries(names)
    entries = [
        {"joint": poses.get(i, n), "quantity": "cartesian" if i in poses else "position"} for i, n in enumerate(names)
    ]
    grippers = {name: {"shut": 0, "open": 1} for name in names if name == "grip"}
    fields = {"rate_hz": 20, "state": entries, "actions": entries, "convention": {"grippers": grippers, **convention}}
    return Embodiment.parse(fields, "model")


def sweep(measured, seed=0):
    """(30, 2, joints) commands that move each joint steadily, and shut the grippers."""
    rates = np.random.default_rng(seed).uniform(-0.012, 0.012, measured.shape[1])
    path = measured[0] + STEPS * np.where(measured[0] == 0.04, -0.001, rates)
    return np.stack([path, 0 * path], axis=1)


def assert_same_poses(robot, joints, wanted, metres=3e-4, radians=1e-3):
    poses = load_description(robot).tool_poses(joints)
    assert np.linalg.norm((poses - wanted)[..., :3, 3], axis=-1).max() < metres
    assert np.abs(poses - wanted)[..., :3, :3].max() < radians


@pytest.mark.parametrize("form", ROTATIONS)
@pytest.mark.parametrize(
    "convention",
    [
        {},
        {"millimetres": True, "degrees": True, "origin": (1, 2, 3)},
        *({"deltas": deltas, "frame": frame} for deltas in ("step", "observed") for frame in ("base", "tool")),
    ],
    ids=str,
)
def test_the_labels_of_a_motion_give_that_motion(tooled_robot, form, convention):
    robot, measured = tooled_robot("panda")
    space = robot_space(robot, embodiment(",".join(["grip", *ROTATIONS[form][::-1], *"xyz"]), **convention))
    commands = sweep(measured)
    targets = space.targets(space.labels(commands, measured), measured)
    assert_same_poses(robot, targets, load_description(robot).tool_poses(commands[:, 0]))
    np.testing.assert_allclose(targets[:, -1], commands[:, 0, -1])
    assert np.linalg.norm(targets[-1] - measured[0]) < 1.01 * np.linalg.norm(commands[-1, 0] - measured[0])
    Limits(robot).validate(space.reply(Request("r", 0, 0, 0), targets))


@pytest.mark.parametrize(("deltas", "steps"), [("step", 3), ("observed", 1)])
@pytest.mark.parametrize(("frame", "down"), [("base", 1), ("tool", -1)])
def test_deltas_are_in_the_axes_that_the_convention_names(tooled_robot, deltas, steps, frame, down):
    robot, measured = tooled_robot("panda")  # The hand points straight down.
    space = robot_space(robot, embodiment("x,y,z,roll,pitch,yaw,grip", deltas=deltas, frame=frame))
    targets = space.targets(np.tile([0, 0, 0.01, 0, 0, 0.05, 1], (3, 1)), measured)
    wanted = load_description(robot).tool_poses(measured[0])
    wanted[0, 2, 3] += down * steps * 0.01
    wanted[0, :3, :3] = pin.rpy.rpyToMatrix(0, 0, down * steps * 0.05) @ wanted[0, :3, :3]
    assert_same_poses(robot, targets[-1], wanted)


def test_a_rotation_through_half_a_turn_goes_the_short_way(tooled_robot):
    robot, measured = tooled_robot("ur5")
    space = robot_space(robot, embodiment("x,y,z,roll,pitch,yaw,grip"))
    actions = np.tile(space.state(measured), (30, 1))
    actions[:, 3] = (np.pi - 0.15 + 0.01 * STEPS[:, 0] + np.pi) % (2 * np.pi) - np.pi
    assert np.ptp(actions[:, 3]) > 6
    assert np.abs(np.diff(space.targets(actions, measured), axis=0)).max() < 0.02


def test_two_arms_are_matched_by_their_tools_names_or_else_by_order(tooled_robot):
    robot, measured = tooled_robot("panda", "ur5")
    pose, grippers, commands = (
        "{0}_x,{0}_y,{0}_z,{0}_rx,{0}_ry,{0}_rz,",
        "left_panda_finger_joint1,right_jaw",
        sweep(measured),
    )
    for tools, first_y in (("right", "left"), -0.4), (("a", "b"), 0.5):
        space = robot_space(robot, embodiment("".join(map(pose.format, tools)) + grippers, deltas="step"))
        assert space.state(measured)[1] == pytest.approx(first_y, abs=0.02)
        targets = space.targets(space.labels(commands, measured), measured)
        assert_same_poses(robot, targets, load_description(robot).tool_poses(commands[:, 0]))


def test_an_arm_of_five_joints_meets_the_position_and_comes_near_the_orientation(tooled_robot):
    robot, measured = tooled_robot("so101")
    space, commands = robot_space(robot, cartesian_embodiment(robot, 30)), sweep(measured)
    actions = space.labels(commands, measured)
    actions[:, 3:9] += np.random.default_rng(0).normal(0, 0.02, (30, 6))
    wanted = load_description(robot).tool_poses(commands[:, 0])
    assert_same_poses(robot, space.targets(actions, measured), wanted, 1e-3, 0.1)


def test_an_arm_needs_no_gripper_and_joint_actions_may_go_with_a_state_of_poses(tooled_robot):
    robot, measured = tooled_robot("ur5")
    data, measured, commands = robot.model_dump(), measured[:, :6], sweep(measured)[..., :6]
    del data["groups"]["arm"]["joints"]["jaw"]
    poses = cartesian_embodiment(robot := type(robot).parse(data, "test"), 20)
    for actions in (poses.actions, robot.embodiment().actions):
        space = robot_space(robot, Embodiment(**dict(poses) | {"actions": actions}))
        assert space.state(measured).shape == (9,)
        np.testing.assert_allclose(space.targets(space.labels(commands, measured), measured), commands[:, 0], atol=2e-3)


def test_an_elbow_comes_back_towards_home_but_only_while_the_tool_moves():
    robot = load_robot("sim")
    space = robot_space(robot, embodiment("x,y,z,rx,ry,rz,grip", deltas="step"))
    measured = np.array([[-0.8, -0.1, 0.8, -2.2, 0, 2.15, 0.8, 0.04], np.zeros(8)])
    np.testing.assert_allclose(space.targets(np.tile(np.eye(7)[6], (30, 1)), measured), [measured[0]] * 30, atol=1e-9)
    targets = space.targets(np.tile([[0, 0, 0.005, 0, 0, 0, 1], [0, 0, -0.005, 0, 0, 0, 1]], (40, 1)), measured)
    assert abs(targets[-1, 2]) < 0.2 and np.abs(np.diff(targets, axis=0)).max() < 0.04
    assert_same_poses(robot, targets[1::2], load_description(robot).tool_poses(measured[0]))


def test_a_spare_joint_makes_up_for_one_at_its_limit_and_without_one_the_chunk_ends(tooled_robot):
    def narrowed(arm, joint):
        robot, measured = tooled_robot(arm)
        data = robot.model_dump()
        data["groups"]["arm"]["joints"][joint]["max"] = 0.05
        space = robot_space(type(robot).parse(data, "test"), embodiment("x,y,z,rx,ry,rz,grip", deltas="step"))
        return space.targets(np.tile([0, 0.005, 0, 0, 0, 0, 1], (30, 1)), measured)

    assert narrowed("panda", "panda_joint1")[:, 0].max() == pytest.approx(0.05)
    with pytest.raises(ChunkEndedError, match=r"step 6 is out of reach: tool0 .* shoulder_pan_joint at the limit"):
        narrowed("ur5", "shoulder_pan_joint")


@pytest.mark.parametrize("wrist", [0, 0.002, -0.02])
def test_a_singularity_is_passed_while_that_costs_little_and_then_ends_the_chunk_by_name(tooled_robot, wrist):
    robot, measured = tooled_robot("ur5")
    measured[0, 3:5] = -0.1, wrist  # No joint turns the tool about x.
    space = robot_space(robot, embodiment("x,y,z,rx,ry,rz,grip", deltas="step"))
    with pytest.raises(ChunkEndedError, match="is at a singularity: tool0 would miss it") as ended:
        space.targets(np.tile([0, 0, 0, 0.02, 0, 0, 1], (30, 1)), measured)
    assert len(ended.value.targets) >= 4 and np.abs(np.diff(ended.value.targets, axis=0)).max() < 0.1
    assert_same_poses(robot, ended.value.targets, load_description(robot).tool_poses(measured[0]), 1e-3, 0.1)


class Reaching:
    """Moves the tool along x by `stride` a step, and keeps the pictures that it was given."""

    horizons = (30,)

    def __init__(self, stride):
        self.stride = stride

    def predict(self, images, state, prompt, noise=None):
        self.images, actions = images, state + STEPS * np.eye(len(state))[0] * self.stride
        return Chunk(actions, np.zeros(30), np.ones((30, 1)), actions)


def test_the_runner_keeps_the_steps_before_one_that_is_out_of_reach(tooled_robot):
    robot, measured = tooled_robot("ur5")
    space = robot_space(robot, cartesian_embodiment(robot, 20))
    result = PolicyRunner(Reaching(0.05), space).infer({}, measured, "", Consensus(fixed_steps=30))
    assert 3 < len(result.targets) < 10 and f"step {len(result.targets) + 1} is out of reach: tool0" in result.ended
    path = tool_path(load_description(robot), space, result.chunk.actions, measured)
    np.testing.assert_allclose(np.diff(path[:, 0], axis=0), [[0.05, 0, 0]] * len(result.targets), atol=3e-4)
    with pytest.raises(ChunkEndedError, match="step 1 is out of reach"):
        PolicyRunner(Reaching(2), space).infer({}, measured, "", Consensus(fixed_steps=30))


def test_the_path_of_joint_velocities_is_their_sum(tooled_robot):
    robot, measured = tooled_robot("ur5")
    speeds = [{"joint": name, "quantity": "velocity"} for name in robot.joint_names[::-1]]
    space = robot_space(robot, Embodiment.parse({"rate_hz": 10, "state": speeds, "actions": speeds}, "model"))
    path = tool_path(description := load_description(robot), space, np.tile(np.eye(7)[6], (4, 1)), measured)
    np.testing.assert_allclose(path[-1], description.tool_poses(measured[0] + 0.4 * np.eye(7)[0])[:, :3, 3])


@pytest.mark.parametrize(
    ("names", "fields", "message"),
    [
        ("x,y,z,rx,ry,rz,grip", {"tool": []}, "needs a `tool` .* it has 1, and robot ur5 names none"),
        ("x,y,z,rx,ry,rz,grip", {"tool": "base"}, "no joint of robot ur5 moves base"),
        ("x,y,z,rx,ry,rz,grip", {"tool": "forearm_link"}, "no action for wrist_1_joint"),
        ("x,y,z,rx,ry,rz", {}, "no action for jaw"),
        ("x,y,z,rx,ry,rz,hand", {}, "joint 'hand' is not one of robot ur5"),
        ("x,y,z,qx,qy,qz,grip", {}, "x,y,z,qx,qy,qz is no pose"),
        ("x,y,z,grip", {}, "x,y,z is no pose"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_by_name(tooled_robot, names, fields, message):
    with pytest.raises(MohError, match=message):
        robot_space(tooled_robot("ur5", **fields)[0], embodiment(names))
