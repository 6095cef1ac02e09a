import json
import os
from pathlib import Path

import numpy as np
import pytest

from moh_ros import MohError, load_policy
from moh_ros.control.joint_space import robot_space
from moh_ros.geometry.description import load_description
from moh_ros.policy.consensus import Consensus
from moh_ros.policy.deployment import Deployment
from moh_ros.policy.manifest import read_manifest
from moh_ros.serve.service import PolicyService

TRACE = Path(os.environ.get("MOH_LIBERO_TRACE", Path(__file__).parents[3] / "shared" / "libero_osc.json"))
QUATERNION = ("x", "y", "z", "qw", "qx", "qy", "qz", "gripper")


def with_statistics(made, **parts):
    for name, (centre, spread) in parts.items():
        low, high = np.subtract(centre, spread), np.add(centre, spread)
        made.stats[name] = {"mean": centre, "std": (high - centre).tolist(), "q01": low.tolist(), "q99": high.tolist()}
    return made


@pytest.fixture
def libero(checkpoint):
    state = [-0.05, 0, 0.8, 3.0, 0, 0, 0.02, -0.02], [0.3, 0.3, 0.6, 0.5, 1, 1, 0.02, 0.02]
    made = with_statistics(checkpoint(dims=(8, 7)), state=state, actions=([0] * 7, 0.1))
    assert "Warning" not in made.load(preset="pi05_moh_libero")
    return made.bundle


@pytest.mark.skipif(not TRACE.is_file(), reason="robosuite's trace is absent; MOH_LIBERO_TRACE names its file")
def test_the_libero_convention_follows_real_robosuite(libero, tooled_robot):
    robot, trace = tooled_robot("panda")[0], json.loads(TRACE.read_bytes())
    space, theirs = robot_space(robot, read_manifest(libero).embodiment), trace["states"]
    joints = np.c_[theirs["joints"], np.array(theirs["gripper_qpos"])[:, 0]]
    measured, actions = np.stack([joints, 0 * joints], axis=1), np.array(trace["actions"])
    errors = space.state(measured) - np.c_[theirs["eef_pos"], theirs["eef_axis_angle"], theirs["gripper_qpos"]]
    metres, radians, fingers = (np.linalg.norm(part, axis=1).max() for part in np.split(errors, [3, 6], axis=1))
    assert metres < 0.002 and radians < 0.01 and fingers < 0.001

    ends = np.array([space.targets(actions[t : t + 10], measured[t])[-1] for t in range(71)])
    ours, reached = (load_description(robot).tool_poses(rows)[:, 0] for rows in (ends, joints[10:]))
    misses = np.linalg.norm((ours - reached)[:, :3, 3], axis=1)
    assert misses.mean() < 0.025
    assert ends[:, -1] == pytest.approx(np.where(actions[9:, -1] > 0, 0, 0.04))


def test_a_libero_state_does_not_jump_at_pi_and_actions_are_clipped_as_robosuite_does(libero, tooled_robot):
    robot, measured = tooled_robot("panda")
    space = robot_space(robot, read_manifest(libero).embodiment)
    targets = space.targets(np.tile([0, 0, 7, 0.3, 0, 0, 0.2], (4, 1)), measured)
    before, after = space.state(measured), space.state(np.array([targets[-1], measured[1]]))
    np.testing.assert_allclose(after - before, [0, 0, 4 * 0.05 * 0.23, 0.12, 0, 0, -0.04, 0.04], atol=2e-3)
    assert before[3] == pytest.approx(np.pi, abs=1e-3)


def test_a_libero_bundle_serves_raw_actions_and_sees_a_robots_pictures_mirrored(libero):
    pictures = dict(
        zip(("scene", "wrist"), np.random.default_rng(0).integers(0, 256, (2, 28, 28, 3), np.uint8), strict=True)
    )
    deployment, noise = Deployment("sim", str(libero)), np.zeros((30, 32))
    measured = np.array([list(deployment.robot.poses["home"].values()), np.zeros(8)])
    seen = {name: picture[:, ::-1] for name, picture in pictures.items()}
    policy, state = load_policy(libero, "torch"), deployment.space.state(measured)
    raw = policy.predict(seen, state, "lift", noise).actions
    driven = deployment.load("torch").infer(pictures, measured, "lift", Consensus(fixed_steps=2), noise)
    request = {"observation/image": seen["scene"], "observation/wrist_image": seen["wrist"], "observation/state": state}
    served = PolicyService(policy, Consensus(fixed_steps=5)).answer(request | {"prompt": "lift", "noise": noise})
    assert np.array_equal(served["actions"], raw[:5]) and np.array_equal(driven.chunk.actions, raw)
    assert driven.targets.shape == (2, 8)


def test_a_preset_on_other_data_is_warned_of_and_options_for_joints_replace_its_convention(checkpoint, tmp_path):
    made = checkpoint(dims=(8, 7))
    assert "statistics of rx, left_finger, right_finger do not fit" in made.load(preset="pi05_moh_libero")
    names = {"joints": tuple("abcdefg"), "state_joints": tuple("abcdefgh"), "rate": 20, "action_space": "cartesian"}
    assert "Without --convention" in made.load(tmp_path / "vague", preset="pi05_moh_libero", **names)
    with pytest.raises(MohError, match="import it with --convention"):
        Deployment("sim", str(tmp_path / "vague"))


def test_a_convention_file_describes_any_checkpoint_whose_statistics_bear_it_out(checkpoint, tmp_path):
    pose = [0.4, 0.1, 0.3, 0, -0.99, 0, 0, 0.02], 0.05
    made = with_statistics(checkpoint(dims=(8, 8)), state=pose, actions=pose)
    (file := tmp_path / "ours.yaml").write_text("rate_hz: 15\n")
    made.load(convention=str(file), joints=QUATERNION)
    space = (deployment := Deployment("sim", str(made.bundle))).space
    state = space.state(np.array([list(deployment.robot.poses["home"].values()), np.zeros(8)]))
    assert deployment.rate_hz == 15 and state[4] < -0.9 and state[7] == 0.04  # With the sign that it was trained on.

    with_statistics(
        made, state=([0.4, 0.3, 0.3, 0.3, -0.8, 0.3, 0.3, 0.02], 0.05), actions=([0] * 7 + [0.02], 0.01)
    ).save()
    with pytest.raises(MohError, match=r"does not show absolute poses; .* set `deltas`"):
        made.load(tmp_path / "deltas", convention=str(file), joints=QUATERNION)
    for text, message in [
        ("frame: tool", "need `deltas: step`"),
        ("delta: step", "unknown key 'delta'"),
        ("deltas: step", "no `rate_hz`; give --rate"),
        ("{rate_hz: 5, grippers: {hand: {shut: 0, open: 1}}}", "names 'hand'; valid: x,"),
        ("{rate_hz: 5, deltas: step, rotation_scale: 2}", "needs actions of axis-angle"),
    ]:
        file.write_text(text)
        with pytest.raises(MohError, match=message):
            made.load(tmp_path / "deltas", convention=str(file), joints=QUATERNION)
