"""Importing the MoH authors' and openpi's checkpoints, on random ones."""

import json

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from moh_ros import MohError, load_policy
from moh_ros.cli.main import build_app
from moh_ros.importers.weight_map import EXPERT, LANGUAGE, TEXT_TABLE, TIED_TABLE, VISION
from moh_ros.model.config import SigLipConfig, StackConfig
from moh_ros.policy.bundle import load_bundle
from moh_ros.policy.manifest import read_manifest

FILES = ["model.safetensors", "model.pt"]
DOWN = f"{EXPERT}.layers.1.mlp.down_proj.weight"
ARM = {"rate": 30, "action_space": "joint_position", "joints": tuple("abcdefg")}


def refused(made, match, **options):
    with pytest.raises(MohError, match=match):
        made.load(**options)
    assert not list(made.bundle.glob("*"))


@pytest.mark.parametrize(
    ("kind", "horizons", "cameras", "file"),
    [("pi05", (2, 7, 11), "a", FILES[1]), ("pi0", (4,), "abc", FILES[0]), ("pireg", (1, 2, 3, 40), "abcd", FILES[1])],
)
def test_sizes_come_from_the_tensors(checkpoint, kind, horizons, cameras, file):
    sizes = {
        "vision": SigLipConfig(width=32, depth=3, mlp_width=20, image_size=24, patch_size=8),
        "backbone": StackConfig(width=20, depth=3, mlp_width=36),
        "expert": StackConfig(width=12, depth=3, mlp_width=28),
    }
    made = checkpoint(kind, len(horizons) > 1, (5, 3), file, heads=3, head_dim=4, action_dim=9, **sizes)
    made.load(cameras=tuple(cameras), horizons=horizons)
    policy = load_policy(made.bundle, "torch")
    position = 9 * len(cameras) + made.config.max_prompt_tokens if made.config.gate else None
    assert policy.manifest.model == made.config.with_options(horizons=horizons, rope="bf16", expert_position=position)
    assert torch.equal(policy.backend_config.model.expert.stack.layers[1].down.weight, made.tensors[DOWN])
    chunk = policy.predict({name: np.zeros((30, 40, 3), np.uint8) for name in cameras}, np.zeros(5), "go")
    assert chunk.actions.shape == (horizons[-1], 3) and chunk.gate_weights.shape == (horizons[-1], len(horizons))
    assert np.isfinite(chunk.actions).all()


def test_the_command_says_what_it_assumed(checkpoint, tokenizer):
    (made := checkpoint()).save()
    flags = f"--tokenizer {tokenizer} --cameras scene,wrist,- --no-state-in-prompt --delta-dims 0,1"
    arm = "--rate 20 --action-space joint_velocity --joints a:position,b:position,c,d,e,f,g"
    result = CliRunner().invoke(build_app(), f"import {made.weights} {made.bundle} {flags} {arm}")
    assumed = [line.split(" (")[0] for line in result.stdout.splitlines() if line.startswith("Assumed")]
    assert assumed == ["Assumed horizons: 3,6,9,12,15,18,21,24,27,30", "Assumed rope: bf16"]
    manifest = read_manifest(made.bundle)
    assert (manifest.cameras, manifest.delta_dims, manifest.prompt.with_state) == (("scene", "wrist"), (0, 1), False)
    assert manifest.model.expert_position == 3 * 4 + 200
    assert [action.quantity for action in manifest.embodiment.actions] == ["position"] * 2 + ["velocity"] * 5


def test_other_spellings_of_the_tensors_give_the_same_weights(checkpoint, tmp_path):
    made = checkpoint()
    made.load()
    made.tensors[TIED_TABLE] = made.tensors.pop(TEXT_TABLE)
    made.tensors = {f"_orig_mod.model.{k}".replace("vision_model.", ""): v for k, v in made.tensors.items()}
    made.save()
    made.load(tmp_path / "other")
    torch.testing.assert_close(*(load_bundle(path).model.state_dict() for path in (made.bundle, tmp_path / "other")))


@pytest.mark.parametrize(
    ("name", "tensor", "fault"),
    [
        (DOWN, None, "missing tensor {}"),
        (TEXT_TABLE, None, "missing tensor {}"),
        ("gate_out_proj.weight", None, "missing tensor {}"),
        (f"{LANGUAGE}.layers.1.mlp.up_proj.weight", None, "missing tensor {}"),  # Although inference never reads it.
        (f"{VISION}.encoder.layers.0.mlp.fc1.weight", None, "missing tensor {}"),
        ("lora_a.weight", torch.ones(2), "unexpected tensor {}"),
        (f"{EXPERT}.layers.2.mlp.up_proj.weight", torch.ones(20, 16), "unexpected tensor {}"),
        (DOWN, torch.ones(16, 19), r"{} has shape \(16, 19\), not \(16, 20\)"),
        ("action_out_proj.weight", torch.ones(4), r"{} has shape \(4,\)"),
        (DOWN, torch.ones(16, 20, dtype=torch.int8), "{} is torch.int8"),
        (DOWN, torch.full((16, 20), torch.nan), "not finite"),
    ],
)
def test_a_wrong_tensor_is_fatal(checkpoint, name, tensor, fault):
    made = checkpoint()
    made.tensors = {key: value for key, value in (made.tensors | {name: tensor}).items() if value is not None}
    refused(made, fault.format(name))


@pytest.mark.parametrize("file", FILES)
def test_a_truncated_file_is_fatal(checkpoint, file):
    (made := checkpoint(file=file)).save()
    whole = made.weights.read_bytes()
    for part in (whole[:-100], whole[: len(whole) // 2], b"", b"version https://git-lfs.github.com/spec/v1\n"):
        made.weights.write_bytes(part)
        refused(made, f"{file} is truncated")


def test_a_pickle_is_never_run(checkpoint, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    made = checkpoint(file="model.pt")
    made.tensors["trap"] = Trap()
    refused(made, "no plain state dict")
    assert not (tmp_path / "sprung").exists()


def test_a_folder_above_the_checkpoint_points_to_it(checkpoint, tmp_path):
    (made := checkpoint()).save()
    made.folder = tmp_path
    refused(made, "name one of .*checkpoint/model.safetensors")
    (tmp_path / "params").mkdir()
    refused(made, "JAX checkpoint")


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda stats: stats.update(action=stats.pop("actions")), "actions: Field required"),
        (lambda stats: stats["state"].update(q_01=stats["state"].pop("q01")), "state: this model needs q01 and q99"),
        (lambda stats: stats["actions"]["q99"].pop(), "actions: .* of one length"),
        (lambda stats: stats["actions"].update(q99=[-2] * 7), "actions: scale.* greater than 0"),
        (lambda stats: stats["state"].update(q99=[float("nan")] * 7), "state.q99.0: .* finite"),
    ],
)
def test_wrong_statistics_are_named(checkpoint, change, fault):
    change((made := checkpoint()).stats)
    refused(made, f"norm_stats.json.*{fault}")


@pytest.mark.parametrize(("length", "options", "dims"), [(7, {}, 7), (32, {}, 6), (32, ARM, 7)])
def test_padding_is_dropped_but_a_joint_at_zero_is_not(checkpoint, length, options, dims):
    made = checkpoint("pi0", dims=(6, 6))
    for row in (row for part in made.stats.values() for row in part.values()):
        row += [0] * (length - 6)
    made.load(**options)
    manifest = read_manifest(made.bundle)
    assert manifest.state.dims == dims and manifest.actions.centre == ((0.5,) * 6 + (0,) * (dims - 6),)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(checkpoint, tmp_path, encoding):
    made = checkpoint(gate=False)
    made.save()
    (made.folder / "config.json").write_text('{\n"action_horizon": 12,\n"paligemma_variant": "gemma_2b"\n}')
    made.load(tmp_path / "clean")
    for path in made.folder.rglob("*.json"):
        path.write_text(path.read_text(), encoding, newline="\r\n")
    made.load()
    manifest = made.bundle / "manifest.json"
    manifest.write_text(manifest.read_text(), encoding, newline="\r\n")
    assert read_manifest(made.bundle) == read_manifest(tmp_path / "clean")
    assert (read_manifest(made.bundle).model.horizons, read_manifest(made.bundle).model.rope) == ((12,), "exact")


def test_a_bundle_is_never_overwritten(checkpoint):
    (made := checkpoint()).load()
    before = {path: path.read_bytes() for path in made.bundle.iterdir()}
    with pytest.raises(MohError, match="already holds a model"):
        made.load(horizons=(5, 10))
    assert {path: path.read_bytes() for path in made.bundle.iterdir()} == before


def test_a_manifest_needs_only_its_first_fields_and_a_known_version(checkpoint):
    (made := checkpoint()).load()
    path, whole = made.bundle / "manifest.json", read_manifest(made.bundle)
    fields = {k: v for k, v in json.loads(path.read_text()).items() if k not in ("resize", "joint_space", "serving")}
    path.write_text(json.dumps(fields | {"prompt": {"kind": "text", "with_state": True}}))
    assert read_manifest(made.bundle) == whole
    path.write_text(json.dumps(fields | {"format_version": 2, "new": 1}))
    with pytest.raises(MohError, match="format version 2, and this release reads 1"):
        read_manifest(made.bundle)


def test_wrong_options_are_named(checkpoint, tmp_path):
    made = checkpoint(gate=False)
    for options, fault in [
        ({"cameras": None}, "give --cameras"),
        ({"cameras": ("-",)}, "give --cameras"),
        ({"cameras": ("a", "a")}, "distinct names"),
        ({"horizons": (3, 6)}, "no gate"),
        ({"horizons": (0,)}, "greater than 0"),
        ({"horizons": ()}, "at least 1 item"),
        ({"horizons": (10**9,)}, "4096 steps at most"),
        ({"rope": "fp16"}, "'bf16' or 'exact'"),
        ({"delta_dims": (7,)}, "from 0 to 6"),
        ({"rate": 30}, "--action-space and --joints is missing"),
        ({"state_joints": ("a",)}, "go together"),
        (ARM | {"action_space": "torque"}, "valid: joint_position"),
        (ARM | {"joints": ("a", "b")}, "statistics have 7 and 7"),
        (ARM | {"action_space": "joint_velocity", "delta_dims": (0,)}, "delta dimension 0"),
        ({"tokenizer": made.stats_file}, "no SentencePiece tokenizer"),
        ({"lerobot": "0.4"}, "needs LeRobot's config.json"),
        ({"preset": "libero"}, "unknown preset 'libero'; valid: pi05_moh_libero"),
        ({"preset": "pi0_libero"}, "not for pi05 without a gate.*valid: pi05_libero, pi05_droid"),
        ({"preset": "pi05_libero"}, r"has \(7, 7\) state and action dimensions, but preset pi05_libero \(8, 7\)"),
        ({"preset": "pi05_libero", "cameras": ("wrist",)}, "must rename scene,wrist"),
        ({"preset": "base", **ARM}, "must not drive an arm"),
    ]:
        refused(made, fault, **options)


def test_a_tokenizer_of_another_model_is_refused(checkpoint):
    refused(checkpoint(vocabulary=20), "pieces, but the model has 20")


@pytest.mark.parametrize(
    ("tensor", "config", "name"),
    [
        ("model.encoder_latent_input_proj.weight", None, "of ACT"),
        ("model.vlm_with_expert.lm_expert.norm.weight", None, "of SmolVLA"),
        ("diffusion.unet.final_conv.1.bias", None, "of Diffusion Policy"),
        ("model.paligemma_with_expert.paligemma.lm_head.weight", None, "of π0-FAST"),
        ("encoder.weight", None, r"of another model \(its first tensor is encoder.weight"),
        ("weight", {"type": "act", "input_features": {}}, "of ACT"),
        ("weight", {"type": "xvla", "input_features": {}}, "of xvla"),
        ("weight", {"architectures": ["OpenVLAForActionPrediction"], "model_type": "openvla"}, "of OpenVLA"),
    ],
)
def test_another_model_is_refused_by_name(checkpoint, tensor, config, name):
    made = checkpoint()
    made.tensors = {tensor: torch.ones(2)}
    made.save()
    if config:
        (made.folder / "config.json").write_text(json.dumps(config))
    refused(made, f"is a checkpoint {name}")
