"""Training on poses: from joint bags and datasets, and from datasets of poses."""

import json
import shutil

import cv2
import numpy as np
import pinocchio as pin
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from moh_ros.control.cartesian_space import cartesian_embodiment
from moh_ros.control.joint_space import robot_space
from moh_ros.control.robot import load_robot
from moh_ros.convention import ConventionFile, load_convention
from moh_ros.data import messages
from moh_ros.data.bags.reader import read_bag
from moh_ros.data.bags.writer import BagWriter
from moh_ros.data.discovery import find_sources, first_layout
from moh_ros.data.episodes import DataOptions
from moh_ros.errors import MohError
from moh_ros.geometry.description import load_description
from moh_ros.geometry.urdf import read_text
from moh_ros.policy.consensus import Consensus
from moh_ros.policy.manifest import read_manifest
from moh_ros.policy.policy import load_policy
from moh_ros.policy.runner import PolicyRunner
from moh_ros.policy.turn_space import TurnSpace
from moh_ros.sim.kinematics import HOME
from moh_ros.training.dataset import CacheFormat, load_dataset
from moh_ros.training.open_loop import evaluate
from moh_ros.training.run import train
from moh_ros.training.settings import TrainingSettings

SIM = load_robot("sim")
EULER = ["x", "y", "z", "roll", "pitch", "yaw", "gripper"]
ROLLS = np.linspace(3.0, 3.3, 9)  # Through π.
POSES = np.array(
    [[0.4 + 0.01 * t, 0, 0.3, np.angle(np.exp(1j * roll)), 0.1, 0.2, 0.02] for t, roll in enumerate(ROLLS)]
)


def write_dataset(root, states, actions, names, action_names=None):
    picture = {"bytes": cv2.imencode(".png", np.zeros((8, 8, 3), np.uint8))[1].tobytes()}
    pictures = {f"observation.images.{name}": picture for name in SIM.cameras}
    rows = [
        {"observation.state": state, "action": action, "timestamp": t / 10, "episode_index": 0, "task_index": 0}
        | pictures
        for t, (state, action) in enumerate(zip(states.tolist(), actions.tolist(), strict=True))
    ]
    features = {key: {"dtype": "image"} for key in pictures}
    for key, table, own in ("observation.state", states, names), ("action", actions, action_names or names):
        features[key] = {"dtype": "float32", "shape": [table.shape[1]], "names": own}
    (root / "meta").mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(rows), root / "0.parquet")
    info = {"codebase_version": "v2.1", "fps": 10, "features": features, "data_path": "{episode_index}.parquet"}
    meta = {
        "episodes.jsonl": {"episode_index": 0, "length": len(rows)},
        "tasks.jsonl": {"task_index": 0, "task": "wave"},
    }
    for name, content in (meta | {"info.json": info}).items():
        (root / "meta" / name).write_text(json.dumps(content))
    return root


def read(root, robot=None, **options):
    sources = find_sources([root], robot, options=DataOptions(action_space="cartesian", **options))
    return load_dataset(sources, CacheFormat(first_layout(sources, None), 8), root.parent / "cache", workers=1)


def test_a_model_of_the_simulated_pandas_poses_reaches_them_on_a_ur5(tmp_path, tiny, tooled_robot):
    joints = HOME + np.outer(np.arange(21), [0.02, 0.02, 0, 0.01, 0, -0.01, 0.03, -0.001])
    root = write_dataset(tmp_path / "data", joints[:-1], joints[1:], list(SIM.joint_names))
    options = {
        "init": tiny,
        "steps": 30,
        "learning_rate": 0.01,
        "robot": "sim",
        "action_space": "cartesian",
        "workers": 1,
    }
    train([root], tmp_path / "model", TrainingSettings(**options))
    policy, images = load_policy(tmp_path / "model", "torch"), dict.fromkeys(SIM.cameras, np.zeros((8, 8, 3), np.uint8))
    ur5, ur5_joints = tooled_robot("ur5")
    spaces = [robot_space(robot, policy.manifest.embodiment) for robot in (SIM, ur5)]
    measured = np.array([joints[5], 0 * HOME])
    ur5_joints[0] = spaces[1].targets(spaces[0].state(measured)[None], ur5_joints)[0]
    paths, noise = [], np.zeros(policy.noise_shape)
    for robot, space, start in zip((SIM, ur5), spaces, (measured, ur5_joints), strict=True):
        result = PolicyRunner(policy, space).infer(images, start, "wave", Consensus(fixed_steps=6), noise)
        paths.append(load_description(robot).tool_poses(result.targets)[:, 0])
    assert len(paths[1]) == 6 and np.linalg.norm(paths[0][-1, :3, 3] - spaces[0].state(measured)[:3]) > 0.02
    assert np.linalg.norm((paths[0] - paths[1])[:, :3, 3], axis=1).max() < 0.002
    np.testing.assert_allclose(*paths, atol=0.005)
    assert list(evaluate(tmp_path / "model", [root], robot="sim", backend="torch").joints[:4]) == ["x", "y", "z", "r11"]


def test_joint_bags_become_poses_from_the_same_cache_and_a_cartesian_model_stays_so(demos, tiny, tmp_path):
    def run(name, **options):
        train([demos], tmp_path / name, TrainingSettings(steps=1, cache=tmp_path / "cache", workers=1, **options))
        return read_manifest(tmp_path / name)

    poses = run("poses", init=tiny, action_space="cartesian")
    assert (
        poses.delta_dims == (0, 1, 2)
        and poses.relative_rotations
        and poses.embodiment.convention.grippers["gripper"].open == 1
    )
    assert run("tuned", init=str(tmp_path / "poses")).embodiment == poses.embodiment
    assert run("joints", init=str(tmp_path / "poses"), action_space="joint").embodiment == SIM.embodiment()
    assert len(list((tmp_path / "cache").glob("*.frames"))) == 6
    [source] = find_sources([demos / "episode_0"], options=DataOptions(action_space="cartesian"))
    episode, joints = (each.read(each.layout(), lambda images: None) for each in (source, source.source))
    wanted = load_description(SIM).tool_poses(joints.actions)[:, 0]
    np.testing.assert_allclose(episode.actions[:, :6], np.c_[wanted[:, :3, 3], wanted[:, :3, 0]], atol=1e-9)


def test_a_roll_of_the_wrist_is_learnt_as_one_number():
    embodiment, rolls = cartesian_embodiment(SIM, 20), np.linspace(0, -2.8, 8)
    joints = HOME + np.outer(rolls, np.eye(8)[6])
    poses, space = robot_space(SIM, embodiment).state(np.stack([joints, 0 * joints], axis=1)), TurnSpace(embodiment)
    labels = space.labels(poses[None], poses[:1])
    np.testing.assert_allclose(labels[0, :, 3:9], np.outer(rolls, np.eye(6)[2]), atol=1e-8)
    np.testing.assert_allclose(space.targets(labels[0], poses[0]), poses, atol=1e-8)


def test_a_bag_of_another_recorder_gives_poses_by_its_robot_description(demos, tmp_path):
    robot = type(SIM).parse(SIM.model_dump(exclude={"description"}), "test")
    with BagWriter(tmp_path / "bag", robot.model_dump_json(), "wave") as bag:
        bag.write("robot_description", 1, messages.text(read_text(SIM.description[0].urdf)))
        for entry in read_bag(demos / "episode_0", None):
            if not entry.topic.startswith("/moh/"):
                bag.write_raw(*entry)
    np.testing.assert_array_equal(
        read(tmp_path / "bag").actions, read(shutil.copytree(demos / "episode_0", tmp_path / "own")).actions
    )


def test_joints_without_a_tool_or_a_urdf_are_refused_by_name(demos, tmp_path):
    for missing, message in ("tool", "has no `tool`; name a robot file"), ("description", "holds no URDF"):
        robot = type(SIM).parse(SIM.model_dump(exclude={missing}), "test")
        with pytest.raises(MohError, match=message):
            sources = find_sources([demos], robot, options=DataOptions(action_space="cartesian"))
            load_dataset(sources, CacheFormat(first_layout(sources, None), 8), tmp_path, workers=1)
    with pytest.raises(MohError, match="holds joints"):
        read(write_dataset(tmp_path / "data", POSES, POSES, [f"{name}.pos" for name in "abcdefg"]))


@pytest.mark.parametrize("form", ["euler", "millimetres", "lerobot", "quaternion"])
def test_a_dataset_of_poses_gives_the_same_numbers_however_it_writes_them(tmp_path, form):
    matrices = np.array([pin.rpy.rpyToMatrix(*pose[3:6]) for pose in POSES])
    names, values, options = EULER, POSES, {}
    if form == "millimetres":
        values = POSES * np.repeat([1000, 180 / np.pi, 1], [3, 3, 1])
        options = {"convention": ConventionFile(millimetres=True, degrees=True)}
    elif form == "lerobot":
        names = [f"ee.{name}" for name in ("x", "y", "z", "wx", "wy", "wz", "gripper_pos")]
        values = np.c_[POSES[:, :3], list(map(pin.log3, matrices)), POSES[:, 6]]
    elif form == "quaternion":
        quaternions = [(-1) ** t * np.roll(pin.Quaternion(matrix).coeffs(), 1) for t, matrix in enumerate(matrices)]
        names, values = None, np.c_[POSES[:, 6], quaternions, POSES[:, :3]]
        options = {"joints": ("gripper", "qw", "qx", "qy", "qz", "x", "y", "z")}
    dataset = read(write_dataset(tmp_path / "data", values[:-1], values[1:], names), SIM, **options)
    wanted = np.c_[POSES[:, :3], matrices[:, :, 0], matrices[:, :, 1], POSES[:, 6]]
    np.testing.assert_allclose([dataset.states, dataset.actions], [wanted[:-1], wanted[1:]], atol=1e-5)
    assert dataset.layout.delta_dims == (0, 1, 2)


def test_liberos_dataset_keeps_its_own_values_and_its_models_are_checked_against_it(tmp_path, tiny):
    states = np.c_[POSES[:, :3], ROLLS, POSES[:, 4:], -POSES[:, 6]]
    actions = np.tile([0.8, 0, 0, 0.3, 0, 0, -1], (9, 1))
    root = write_dataset(tmp_path / "data", states, actions, ["state"], ["actions"])
    dataset = read(root, convention=load_convention("libero"))
    assert dataset.layout.embodiment.rate_hz == 20 and not dataset.layout.delta_dims
    np.testing.assert_allclose(dataset.states, states, atol=1e-5)
    np.testing.assert_allclose(dataset.chunks(np.array([8]), 2)[0][0], [actions[0], [0, 0, 0, 0, 0, 0, -1]], atol=1e-6)
    train(
        [root],
        tmp_path / "model",
        TrainingSettings(init=tiny, steps=1, convention=load_convention("libero"), workers=1),
    )
    assert evaluate(tmp_path / "model", [root], backend="torch").joints[3] == "rx"
    assert find_sources([root])[0].layout().embodiment is None


@pytest.mark.parametrize(
    ("states", "actions", "names", "options", "message"),
    [
        (POSES[:-1], np.diff(POSES, axis=0), EULER, {}, "if they are deltas, give a --convention"),
        (POSES, POSES, EULER, {"convention": ConventionFile(deltas="step")}, "they are no deltas"),
        (POSES * np.repeat([1000, 1], [3, 4]), POSES, EULER, {}, "if that is mm"),
        (POSES * np.repeat([1, 57.3], [3, 4]), POSES, EULER, {}, "if that is degrees"),
        (POSES, POSES, ["x", "y", "z", "qx", "qy", "qz", "qw"], {}, "do not have unit length"),
        (POSES, POSES, ["x", "y", "z", "roll", "pitch", "a", "b"], {}, "x,y,z,roll,pitch is no pose"),
        (POSES, POSES, None, {}, "name them with --joints"),
    ],
)
def test_poses_that_cannot_be_what_is_said_of_them_are_refused(tmp_path, states, actions, names, options, message):
    with pytest.raises(MohError, match=message):
        read(write_dataset(tmp_path / "data", states, actions, names), **options)
