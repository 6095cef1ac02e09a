import json
import subprocess
import sys

import numpy as np
import pytest
import torch

from moh_ros import MohError, load_policy
from moh_ros.model.config import DEFAULT_HORIZONS, preset
from moh_ros.policy.benchmark import TASK, random_bundle
from moh_ros.policy.bundle import save_bundle
from moh_ros.policy.processor import letterbox

FRAME = np.full((480, 640, 3), 255, np.uint8)
IMAGES = {"camera0": FRAME, "camera1": FRAME}


@pytest.fixture
def folder(tmp_path):
    bundle = random_bundle(preset("small", head="flow", horizons=DEFAULT_HORIZONS), 2, tmp_path)
    save_bundle(tmp_path, bundle.manifest, bundle.model.state_dict().items())
    return tmp_path


def test_a_white_frame_is_white_on_black():
    square = letterbox(FRAME, 224)
    assert (square[28:196] == 255).all()
    assert not square[:28].any() and not square[196:].any()


def test_a_seed_or_given_noise_fixes_the_chunk(folder):
    first, second = (load_policy(folder, "torch", seed=3) for _ in range(2))
    chunk = first.predict(IMAGES, np.zeros(8), TASK)
    assert (chunk.actions.shape, chunk.disagreement.shape, chunk.gate_weights.shape) == ((30, 8), (30,), (30, 10))
    np.testing.assert_allclose(chunk.gate_weights.sum(1), 1, atol=1e-6)
    flipped = {name: frame[::-1, :, ::-1] for name, frame in IMAGES.items()}
    np.testing.assert_array_equal(second.predict(flipped, [0] * 8, f" {TASK.upper()}.").actions, chunk.actions)
    assert not np.array_equal(first.predict(IMAGES, np.zeros(8), TASK).actions, chunk.actions)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"images": {"camera0": FRAME}}, "no frame .* 'camera1'"),
        ({"images": IMAGES | {"camrea": FRAME}}, "'camrea'; valid: camera0, camera1"),
        ({"images": IMAGES | {"camera1": FRAME / 255}}, "camera1.*uint8"),
        ({"images": IMAGES | {"camera1": FRAME.transpose(2, 0, 1)}}, r"camera1.*\(3, 480, 640\)"),
        ({"state": np.zeros(7)}, r"state .*\(8,\)"),
        ({"state": [0, 0, np.nan, 0, 0, 0, 0, 0]}, r"not finite at \[2\]"),
        ({"prompt": "fold the towel"}, f"valid: '{TASK}'"),
        ({"noise": np.zeros((30, 8))}, r"noise .*\(30, 16\)"),
    ],
)
def test_a_wrong_observation_is_refused_by_name(folder, change, message):
    with pytest.raises(MohError, match=message):
        load_policy(folder, "torch").predict(**{"images": IMAGES, "state": np.zeros(8), "prompt": TASK} | change)


def test_wrong_names_list_the_valid_ones(folder):
    with pytest.raises(MohError, match="valid: auto, torch, onnx, tensorrt, cuda"):
        load_policy(folder, "trt")
    with pytest.raises(MohError, match="unknown model 'nothing'"):
        load_policy("nothing")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize("backend", ["cuda", "tensorrt"])
def test_a_named_back_end_never_falls_back(folder, backend):
    with pytest.raises(MohError, match="needs an NVIDIA GPU"):
        load_policy(folder, backend)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("   27,\n", "   26,\n", "horizons"),
        ('"centre"', '"mean"', "state: unknown key 'mean'"),
        ('"format_version": 1', '"format_version": 2', "format version 2"),
        ('"head_dim": 32', '"head_dim": 16', "qkv.weight has shape"),
    ],
)
def test_a_manifest_that_does_not_fit_is_refused(folder, old, new, message):
    path = folder / "manifest.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(MohError, match=message):
        load_policy(folder, "torch")


def test_a_manifest_saved_on_windows_opens(folder):
    path, before = folder / "manifest.json", load_policy(folder, "torch").manifest
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert load_policy(folder, "torch").manifest == before


def test_truncated_weights_are_refused(folder):
    path = folder / "weights-000.safetensors"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(MohError, match="truncated"):
        load_policy(folder, "torch")


def test_a_bundle_is_written_whole_and_never_over_another(folder):
    manifest, before = load_policy(folder, "torch").manifest, sorted(folder.iterdir())
    with pytest.raises(MohError, match="already holds a model"):
        save_bundle(folder, manifest, [])
    assert sorted(folder.iterdir()) == before
    with pytest.raises(MohError, match="bias holds values that are not finite"):
        save_bundle(folder / "new", manifest, [("bias", torch.tensor([1.0, torch.nan]))])
    assert list((folder / "new").iterdir()) == []


def test_bench_prints_only_json(folder):
    command = [sys.executable, "-m", "moh_ros", "bench", folder, "--backend", "torch", "--runs", "3", "--json"]
    result = json.loads(subprocess.check_output(command))
    assert 0 < result["median_ms"] <= result["p99_ms"]
    assert result["baselines"]["padded"]["relative_difference"] < 0.02
