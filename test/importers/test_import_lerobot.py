"""Importing LeRobot's checkpoints, from files laid out as it writes them."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional as F

from moh_ros import MohError, load_policy
from moh_ros.importers.lerobot_processors import STATE_PROMPT_STEP
from moh_ros.model.ops import Ops
from moh_ros.policy.manifest import read_manifest
from moh_ros.policy.processor import model_space
from moh_ros.policy.prompt import read_tokenizer

ROWS = {"mean": 1.0, "std": 4.0, "min": -6.0, "max": 10.0, "q01": -1.7, "q99": 2.3, "q10": 0.0, "q90": 1.0}
NAMES = {"action_feature_names": ["pan.pos", "lift.pos", "gripper.pos"]}
ARM = {"rate": 30, "action_space": "joint_position"}
FRAME = np.random.default_rng(0).integers(0, 256, (60, 120, 3), np.uint8)


@pytest.fixture
def lerobot(checkpoint):
    """Change `config`, `steps` or `statistics` before `run`."""

    def make(kind="pi05", mode="QUANTILES", new=True):
        made = checkpoint(kind, gate=False)
        made.tensors = {f"model.{name}": tensor for name, tensor in made.tensors.items()}
        cameras = {
            f"observation.images.{name}": ("VISUAL", [3, 60, 120]) for name in ("wrist", "top", "empty_camera_0")
        }
        features = {"observation.state": ("STATE", [3]), **cameras}
        made.config = {
            "type": kind,
            "input_features": {key: {"type": of, "shape": shape} for key, (of, shape) in features.items()},
            "output_features": {"action": {"type": "ACTION", "shape": [3]}},
            "chunk_size": 12,
            "num_inference_steps": 4,
            "dtype": "float32",
        } | ({"use_relative_actions": False} if new else {})
        made.statistics = {
            f"{feature}.{key}": torch.full((3,), value)
            for feature in ("observation.state", "action")
            for key, value in ROWS.items()
        }
        norms = {"norm_map": {"VISUAL": "IDENTITY", "STATE": mode, "ACTION": mode}, "eps": 1e-8}
        made.steps = {"tokenizer_processor": {"max_length": 180}, "normalizer_processor": norms}

        def run(**options):
            made.save()
            (made.folder / "config.json").write_text(json.dumps(made.config))
            save_file(made.statistics, made.folder / "statistics.safetensors")
            for stage, steps in (("pre", made.steps), ("post", {"unnormalizer_processor": norms})):
                file = {"state_file": "statistics.safetensors"} if made.statistics else {}
                listed = [{"registry_name": k, "config": v} | (file if v is norms else {}) for k, v in steps.items()]
                (made.folder / f"policy_{stage}processor.json").write_text(json.dumps({"steps": listed}))
            return made.load(**{"cameras": None} | options)

        made.run = run
        return made

    return make


def encode(made, task="go", state=(0.3, 0.3, 0.3)):
    policy = load_policy(made.bundle, "torch")
    inputs = policy.processor.encode(dict.fromkeys(policy.cameras, FRAME), state, task)
    return policy, inputs, read_tokenizer(made.bundle / "tokenizer.model").decode(inputs.tokens)


def test_its_files_leave_nothing_to_assume(lerobot):
    made = lerobot()
    assert "Assumed" not in made.run()
    manifest = read_manifest(made.bundle)
    model = manifest.model
    assert (manifest.cameras, manifest.delta_dims) == (("wrist", "top"), ())
    assert (model.horizons, model.denoising_steps, model.max_prompt_tokens, model.rope) == ((12,), 4, 180, "exact")


@pytest.mark.parametrize(
    ("mode", "normalised"),
    [("MEAN_STD", 0.25), ("MIN_MAX", 0), ("QUANTILES", 0.85), ("QUANTILE10", 3), ("IDENTITY", 2)],
)
def test_each_normalisation(lerobot, mode, normalised):
    (made := lerobot(mode=mode)).run()
    space = model_space(read_manifest(made.bundle))
    np.testing.assert_allclose(space.state(np.full(3, 2)), normalised, atol=1e-6)
    np.testing.assert_allclose(space.targets(np.full((1, 32), normalised), np.ones(3)), 2, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "new", "prompt"),
    [
        ("pi05", True, "Task: a b, State: 0 160 255;\nAction: "),
        ("pi05", False, f"Task: a b, State: 0 160 255{' 128' * 29};\nAction: "),
        ("pi0", True, " a_b\n"),
    ],
)
def test_each_releases_prompt(lerobot, kind, new, prompt):
    (made := lerobot(kind, new=new)).run()
    assert encode(made, " a_b", (-1.7000001, 0.805, 9))[2] == prompt


@pytest.mark.parametrize(("release", "border"), [("0.4", -1.0), ("0.5", 0.0)])
def test_the_model_sees_each_releases_picture(lerobot, tmp_path, release, border):
    made = lerobot()
    made.run(bundle=tmp_path / "plain")
    made.run(lerobot=release)
    small = F.interpolate(torch.tensor(FRAME).permute(2, 0, 1)[None] / 255, (14, 28), mode="bilinear")
    theirs = 2 * F.pad(small, (0, 0, 7, 7), value=border).permute(0, 2, 3, 1)[None] - 1
    policy, inputs, _ = encode(made)
    ours = policy.backend_config.model.backbone.vision(Ops(), torch.tensor(inputs.pixels[None, :1]) / 127.5 - 1)
    wanted = load_policy(tmp_path / "plain", "torch").backend_config.model.backbone.vision(Ops(), theirs)
    torch.testing.assert_close(ours, wanted, atol=5e-3, rtol=0)


@pytest.mark.parametrize(
    ("training", "note"),
    [
        (None, "Assumed that LeRobot 0.4"),
        ({"seed": 1}, "Found that LeRobot 0.4"),
        ({"cudnn_deterministic": 0}, "0.5 or later"),
    ],
)
def test_the_release_shows_in_the_training_settings(lerobot, training, note):
    (made := lerobot(new=False)).save()
    if training:
        (made.folder / "train_config.json").write_text(json.dumps(training))
    assert note in made.run()


def test_renamed_cameras_and_relative_actions(lerobot):
    made = lerobot()
    made.steps["rename_observations_processor"] = {"rename_map": {"observation.images.up": "observation.images.top"}}
    names = ["pan", "Gripper.pos", "lift"]
    made.steps["relative_actions_processor"] = {"enabled": True, "exclude_joints": ["gripper"], "action_names": names}
    made.statistics["observation.images.up.mean"] = torch.zeros(3, 1, 1)
    made.run()
    assert (read_manifest(made.bundle).cameras, read_manifest(made.bundle).delta_dims) == (("up",), (0, 2))


@pytest.mark.parametrize(
    ("given", "joints"),
    [
        (None, "pan lift gripper"),
        ("gripper lift pan", "pan lift gripper"),
        ("Lift_joint arm_pan_joint finger", "arm_pan_joint Lift_joint finger"),
        ("j1 j2 gripper", "j1 j2 gripper"),
    ],
)
@pytest.mark.parametrize("with_state", [False, True])
def test_joints_are_put_in_the_checkpoints_order(lerobot, given, joints, with_state):
    (made := lerobot()).config.update(NAMES)
    given = given and tuple(given.split())
    made.run(**ARM, joints=given, state_joints=given if with_state else None)
    embodiment = read_manifest(made.bundle).embodiment
    assert [action.joint for action in embodiment.actions] == joints.split() and embodiment.state == embodiment.actions


def test_names_tell_a_velocity_and_nested_ones_tell_nothing(lerobot, tmp_path):
    (made := lerobot()).config["action_feature_names"] = ["pan.pos", "lift.pos", "x.vel"]
    made.run(**ARM)
    assert [action.quantity for action in read_manifest(made.bundle).embodiment.actions][1:] == ["position", "velocity"]
    made.config["action_feature_names"] = ["motors"]
    made.run(bundle=tmp_path / "nested", **ARM, joints=("c", "b", "a"))
    assert read_manifest(tmp_path / "nested").embodiment.actions[0].joint == "c"


def test_cameras_are_renamed_by_what_they_are(lerobot):
    (made := lerobot()).run(cameras=("overhead", "hand"))
    assert read_manifest(made.bundle).cameras == ("hand", "overhead")


@pytest.mark.parametrize("setting", [{"features": {}}, {"normalize_observation_keys": ["observation.effort"]}])
def test_a_state_that_the_normaliser_does_not_list_stays_as_it_is(lerobot, setting):
    (made := lerobot()).steps["normalizer_processor"].update(setting)
    made.run()
    manifest = read_manifest(made.bundle)
    assert manifest.state.scale == ((1, 1, 1),) and manifest.actions.scale[0] == pytest.approx([2, 2, 2])


def test_settings_of_a_fork_are_named(lerobot):
    made = lerobot()
    made.config.update(optimizer_lr=1e-5, n_action_steps=5, tactile=True)
    made.steps["tokenizer_processor"].update(padding_side="right", lower_case=True)
    assert "Warning: ignored lower_case, tactile, which" in made.run()


def test_a_saved_tokenizer_is_used(lerobot, tokenizer):
    (made := lerobot()).steps["tokenizer_processor"]["tokenizer_name"] = "tokenizer"
    (made.folder / "tokenizer").mkdir(parents=True)
    (made.folder / "tokenizer/tokenizer.model").write_bytes(tokenizer.read_bytes())
    made.run(tokenizer=None)
    assert (made.bundle / "tokenizer.model").read_bytes() == tokenizer.read_bytes()


def test_a_model_without_statistics_drives_no_arm(lerobot):
    made = lerobot()
    made.statistics.clear()
    with pytest.raises(MohError, match="must not drive an arm"):
        made.run(rate=30, action_space="joint_position", joints=("a", "b", "c"))
    assert "only to `moh train --init`" in made.run()


@pytest.mark.parametrize(
    ("change", "options", "fault"),
    [
        (lambda made: made.statistics.pop("action.q99"), {}, "need action.q01 and action.q99"),
        (lambda made: made.steps.update(image_crop_resize_processor={}), {}, "'image_crop_resize_processor' has no"),
        (lambda made: made.config.update(type="smolvla"), {}, "is a checkpoint of SmolVLA"),
        (lambda made: made.config.update(type="pi0"), {}, "describes pi0, but the weights are those of pi05"),
        (lambda made: made.config.update(use_relative_actions=True), {}, "has no such step on"),
        (lambda made: made.steps.update({STATE_PROMPT_STEP: {"include_state_in_prompt": False}}), {}, "is off"),
        (
            lambda made: setattr(made, "steps", {STATE_PROMPT_STEP: {}} | made.steps),
            {},
            "before 'normalizer_processor'",
        ),
        (
            lambda made: made.steps["tokenizer_processor"].update(tokenizer_name="t5"),
            {"tokenizer": None},
            "tokenizer t5",
        ),
        (lambda made: made.config.update(NAMES), ARM | {"joints": ("a", "pan", "b")}, "own order, which is pan.pos,"),
        (lambda made: made.config.update(NAMES), ARM | {"joints": ("pan", "lift")}, "names 2 joints"),
        (lambda made: made.config.update(use_visual_memory=True), {}, "use_visual_memory"),
        (lambda made: made.config.update(max_period=2), {}, "max_period"),
        (lambda made: made.config.update(text_tokenizer_name="own"), {"tokenizer": None}, "tokenizer own; name it"),
        (id, {"cameras": ("one",)}, "must rename wrist,top"),
        (id, {"preset": "pi05_libero"}, "drop --preset"),
        (id, {"lerobot": "0.3"}, "valid: 0.4, 0.5"),
    ],
)
def test_what_would_give_other_actions_is_refused(lerobot, change, options, fault):
    change(made := lerobot())
    with pytest.raises(MohError, match=fault):
        made.run(**options)
    assert not made.bundle.exists()


SO_JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
SO_RANGES = {
    "degrees": [[-60, -104, -50, 10, -150, 0], [50, 40, 97, 90, 20, 60]],
    "counts": np.array([[-601, -803, -507, 101, -905, 0], [503, 401, 907, 809, 203, 600]]) * 180 / 4095,
    "normalized": [[-55, -100, -50, 10, -90, 0], [45, 40, 99, 95, 12, 60]],
    "legacy": [[-60, 50, 40, 10, -150, 0], [50, 194, 187, 90, 20, 60]],
    "either": [[-55.3, -70.1, -50, 10, -90, 0], [45, 40, 80, 75, 12, 60]],
    "radians": [[-1, -1.7, -0.9, 0.2, -2.6, 0], [0.9, 0.7, 1.6, 1.5, 0.3, 1]],
}


def so_arm(lerobot, ranges, names="{}.pos"):
    made, (low, high) = lerobot(), torch.tensor(np.array(SO_RANGES[ranges])).float()
    rows = {"min": low, "max": high, "q01": low.lerp(high, 0.02), "q99": low.lerp(high, 0.98)}
    made.statistics = {f"{f}.{key}": row.clone() for f in ("observation.state", "action") for key, row in rows.items()}
    made.config["action_feature_names"] = names and [names.format(joint) for joint in SO_JOINTS]
    return made


@pytest.mark.parametrize(
    ("ranges", "names", "units", "gain", "offset"),
    [
        ("degrees", "{}.pos", None, 1, 0),
        ("counts", "{}.pos", None, 1, 0),
        ("normalized", "{}.pos", None, [1.0995, 0.9998, 0.9683, 0.95, 1.5997, 1], 0),
        ("either", "{}.pos", "normalized", [1.0995, 0.9998, 0.9683, 0.95, 1.5997, 1], 0),
        ("either", "main_{}", None, [1, -1, 1, 1, 1, 1], [0, 90, -90, 0, 0, 0]),
        ("legacy", None, None, [1, -1, 1, 1, 1, 1], [0, 90, -90, 0, 0, 0]),
        ("radians", None, "robot", [57.296] * 5 + [52.087], [0] * 5 + [9.091]),
    ],
)
@pytest.mark.parametrize("delta_dims", [(), (0, 1, 2, 3, 4)])
def test_an_so_arm_takes_and_gives_degrees(lerobot, tmp_path, ranges, names, units, gain, offset, delta_dims):
    made, arm = so_arm(lerobot, ranges, names), ARM | {"joints": SO_JOINTS, "delta_dims": delta_dims}
    made.run(**arm, units=units)
    made.run(**arm, units="model", bundle=tmp_path / "own")
    own, converted = (model_space(read_manifest(path)) for path in (tmp_path / "own", made.bundle))
    state, output = np.average(SO_RANGES[ranges], 0, [1, 3]), np.linspace(-1, 1, 32)[None]
    np.testing.assert_allclose(converted.state(state * gain + offset), own.state(state), atol=1e-3)
    wanted = own.targets(output, state) * gain + offset
    np.testing.assert_allclose(converted.targets(output, state * gain + offset), wanted, atol=0.05)


@pytest.mark.parametrize("ranges", ["either", "radians"])
def test_units_that_the_files_do_not_tell_are_asked_for(lerobot, ranges):
    with pytest.raises(MohError, match=r"does not tell which; .* --units"):
        so_arm(lerobot, ranges).run(**ARM)
