"""What a LeRobot policy's files mean on a robot. None of this needs `lerobot`."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import save_file

from moh_ros.control.robot import load_robot
from moh_ros.errors import MohError
from moh_ros.policy.deployment import Deployment
from moh_ros.policy.lerobot import model as adapter

JOINTS = load_robot("so101").joint_names
NAMES = [f"{joint}.pos" for joint in JOINTS]
FRONT, WRIST = "observation.images.front", "observation.images.wrist"
COUNTS = np.random.default_rng(0).integers(600, 1400, (200, 6))
DEGREES, NORMALIZED = (COUNTS - 1000) * 360 / 4095, COUNTS / 2003 * 200 - 100


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def statistics(values):
    return {name: getattr(np, name)(values, 0) for name in ("mean", "std", "min", "max")}


def write_dataset(root, values, names=NAMES):
    vector = {"dtype": "float32", "shape": [len(names)], "names": names}
    features = {"observation.state": vector, "action": vector}
    write(root / "meta/info.json", {"codebase_version": "v3.0", "fps": 30, "features": features})
    write(root / "meta/stats.json", {"observation.state": {k: v.tolist() for k, v in statistics(values).items()}})
    (root / "data").mkdir(exist_ok=True)
    pq.write_table(pa.table({"observation.state": values.tolist()}), root / "data/file-000.parquet")


@pytest.fixture
def policy(tmp_path):
    """Writes the small files of a checkpoint of `lerobot-train`, and its dataset."""

    def make(values=DEGREES, names=NAMES, actions=None, slots=(FRONT, WRIST), renames=None, steps=(), **config):
        folder = tmp_path / "outputs/checkpoints/last/pretrained_model"
        features = {key: {"type": "VISUAL", "shape": [3, 48, 64]} for key in slots}
        features["observation.state"] = {"type": "STATE", "shape": [6]}
        usual = {"type": "act", "input_features": features, "chunk_size": 20, "n_action_steps": 4}
        write(folder / "config.json", usual | config)
        write(folder / "train_config.json", {"dataset": {"repo_id": "lab/cups", "root": "data/cups"}})
        rename = {"registry_name": "rename_observations_processor", "config": {"rename_map": renames or {}}}
        normalize = {"registry_name": "normalizer_processor", "state_file": "stats.safetensors"}
        write(folder / "policy_preprocessor.json", {"steps": [rename, *steps, normalize]})
        both = {"observation.state": values, "action": values if actions is None else actions}
        tensors = {f"{key}.{k}": v.astype("f4") for key in both for k, v in statistics(both[key]).items()}
        save_file(tensors, folder / "stats.safetensors")
        write_dataset(tmp_path / "data/cups", values, names)
        return folder

    return make


def frames(height=48, width=64):
    return dict.fromkeys(("front", "wrist"), np.zeros((height, width, 3), np.uint8))


class Echo:
    """Stands in for the calls into lerobot: every action is the state of the oldest step."""

    def run(self, steps, task, seed):
        self.steps, self.seed = steps, seed
        return np.tile(steps[0]["observation.state"], (20, 1)), np.zeros((20, 6), np.float32)


@pytest.fixture
def echo(monkeypatch):
    shared = Echo()
    module = SimpleNamespace(LeRobotInference=lambda *_: shared)
    monkeypatch.setitem(sys.modules, f"{adapter.__package__}.inference", module)
    return shared


@pytest.mark.parametrize(("values", "per_degree"), [(DEGREES, 1.0), (NORMALIZED, 4095 / 360 * 200 / 2003)])
def test_joints_go_in_the_datasets_order_and_units_and_come_back_in_the_robots(policy, echo, values, per_degree):
    deployment = Deployment("so101", str(policy(values, NAMES[::-1]).parent))
    assert (deployment.rate_hz, deployment.horizons, deployment.history) == (30, (20,), ())
    radians = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6])
    result = deployment.load("auto").infer(frames(), np.stack([radians, 0 * radians]), "go", deployment.model.consensus)
    [step] = echo.steps
    expected = [0.6 * 52.087 + 9.091, *np.degrees(radians[4::-1]) * per_degree]
    np.testing.assert_allclose(step["observation.state"], expected, rtol=1e-5)
    np.testing.assert_allclose(result.targets, [radians[::-1]] * 4, rtol=1e-5)
    assert deployment.space._actions.joint_names == JOINTS[::-1]
    assert abs(deployment.model.normalize_state(deployment.model.typical_state)).max() < 1e-6


def test_a_history_reaches_the_policy_oldest_first(policy, echo):
    deployment = Deployment("so101", str(policy(type="diffusion", n_obs_steps=3, chunk_size=None, n_action_steps=20)))
    assert deployment.history == pytest.approx((2 / 30, 1 / 30))
    runner, joints = deployment.load("auto"), [np.full((2, 6), value) for value in (0.1, 0.2, 0.3)]
    earlier = [(frames(), each) for each in joints[:2]]
    runner.infer(frames(), joints[2], "go", deployment.model.consensus, [[0.5]], earlier)
    assert [step["observation.state"][0] for step in echo.steps] == pytest.approx(np.degrees([0.1, 0.2, 0.3]))
    assert echo.seed is not None
    runner.policy.predict(*deployment.blank_inputs("go"))
    assert len(echo.steps) == 3 and echo.seed is None


def test_frames_get_the_trained_size_but_never_another_shape(policy):
    model = Deployment("so101", str(policy())).model
    assert model.observation(frames(480, 640), np.zeros(6))[FRONT].shape == (48, 64, 3)
    with pytest.raises(MohError, match="camera front gives 1280x720, and the policy was trained on 64x48"):
        model.observation(frames(720, 1280), np.zeros(6))


def test_a_fine_tuned_policy_takes_its_datasets_cameras_as_they_are(policy):
    slots = [f"observation.images.camera{number}" for number in (1, 2, 3)]
    folder = policy(slots=slots, renames={WRIST: slots[0], FRONT: slots[1]}, resize_imgs_with_padding=[512, 512])
    observation = Deployment("so101", str(folder)).model.observation(frames(720, 1280), np.zeros(6))
    assert set(observation) == {FRONT, WRIST, "observation.state"} and observation[WRIST].shape == (720, 1280, 3)


def test_relative_actions_are_not_taken_for_changes_of_position(policy):
    step = {"registry_name": "relative_actions_processor", "config": {"enabled": True}}
    assert Deployment("so101", str(policy(actions=DEGREES / 100, steps=[step]))).rate_hz == 30


def test_another_dataset_at_the_same_path_is_not_believed(policy, tmp_path):
    folder = policy()
    (tmp_path / "data/cups").rename(tmp_path / "moved")
    write_dataset(tmp_path / "data/cups", DEGREES[:, ::-1], NAMES[::-1])
    with pytest.raises(MohError, match=r"cups has other statistics.*link that dataset"):
        Deployment("so101", str(folder))
    (folder / "dataset").symlink_to(tmp_path / "moved")
    assert Deployment("so101", str(folder)).model.embodiment.actions[0].joint == JOINTS[0]


def test_a_dataset_is_found_in_lerobots_cache(policy, tmp_path, monkeypatch):
    folder, cached = policy(), tmp_path / "cache/hub/datasets--lab--cups/snapshots/abc"
    cached.parent.mkdir(parents=True)
    (tmp_path / "data/cups").rename(cached)
    monkeypatch.setenv("HF_LEROBOT_HOME", str(tmp_path / "cache"))
    assert Deployment("so101", str(folder)).rate_hz == 30


def test_without_the_dataset_the_user_says_it_all(policy, tmp_path):
    folder, text = policy(), ""
    (folder / "train_config.json").unlink()
    lines = {"rate_hz: 25": "give rate_hz and joints", f"joints: {list(JOINTS)}": "names no joint"}
    for line, complaint in (lines | {"units: degrees": "several units"}).items():
        with pytest.raises(MohError, match=rf"{complaint}.*moh\.yaml"):
            Deployment("so101", str(folder))
        (folder / "moh.yaml").write_text(text := f"{text}{line}\r\n", "utf-8-sig")
    assert Deployment("so101", str(folder)).rate_hz == 25


@pytest.mark.parametrize(
    ("changes", "settings", "words"),
    [
        ({"temporal_ensemble_coeff": 0.01}, "", "temporal ensembling"),
        ({"type": "vqbet", "n_obs_steps": 5}, "", "looks back 5 steps"),
        ({"slots": ["observation.images.top"]}, "", "trained with camera top, but robot so101 has front, wrist"),
        ({"input_features": {"observation.effort": {"type": "STATE", "shape": [6]}}}, "", "needs observation.effort"),
        ({"names": [f"motor{i}.pos" for i in range(6)]}, "", "'motor0' is not one of robot so101"),
        ({"values": DEGREES * 0.77}, "", "its files do not tell"),
        ({"values": DEGREES * 20}, "units: model", "shoulder_pan reaches"),
        ({"values": DEGREES / 57}, "units: model", "no joint moves"),
        ({"actions": DEGREES / 100}, "", "they are no positions"),
        ({}, "rate_hz: 15", "has 30 frames a second"),
        ({}, f"joints: {list(JOINTS[::-1])}", "another order"),
        ({}, "rate: 30", "unknown key 'rate'"),
    ],
)
def test_what_could_move_the_arm_wrongly_is_refused(policy, changes, settings, words):
    folder = policy(**changes)
    (folder / "moh.yaml").write_text(settings)
    with pytest.raises(MohError, match=words):
        Deployment("so101", str(folder))


def test_what_is_missing_is_named(policy, monkeypatch):
    folder = policy()
    deployment = Deployment("so101", str(folder))
    with pytest.raises(MohError, match="lerobot runs"):
        deployment.load("onnx")
    monkeypatch.setitem(sys.modules, f"{adapter.__package__}.inference", None)
    with pytest.raises(MohError, match=r"pip install '\.\[lerobot\]'"):
        deployment.load("auto")
    for name, words in (("stats.safetensors", "cannot be read"), ("policy_preprocessor.json", "before 0.4")):
        (folder / name).unlink()
        with pytest.raises(MohError, match=words):
            Deployment("so101", str(folder))
