"""The `onnx` back end. An export takes about ten seconds, so tests share them; MOH_SLOW=1 runs every golden case."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

from moh_ros import MohError, consensus_steps, load_policy
from moh_ros.backends.base import TorchBackend
from moh_ros.backends.choice import open_backend
from moh_ros.backends.verify import probe
from moh_ros.cli.commands.export import command as export
from moh_ros.model.config import preset
from moh_ros.policy.benchmark import random_bundle
from moh_ros.policy.bundle import load_bundle, save_bundle


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """The demo's architecture, one layer deep, after `moh export`."""
    folder, model_config = tmp_path_factory.mktemp("small"), preset("small")
    stack = model_config.expert.model_copy(update={"depth": 1})
    bundle = random_bundle(model_config.with_options(backbone=stack, expert=stack), 2, folder)
    save_bundle(folder, bundle.manifest, bundle.model.state_dict().items())
    export(str(folder))
    return folder


def assert_matches_torch(backend, config, inputs):
    for got, wanted in zip(backend.run(inputs), TorchBackend(config).run(inputs), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-4, rtol=0, strict=True)


def test_golden_cases(golden):
    if golden.checkpoint.parent.name != "pi05_moh_state" and not os.environ.get("MOH_SLOW"):
        pytest.skip("set MOH_SLOW=1 to export every case")
    policy = load_policy(golden.bundle, "onnx")
    chunk = golden.predict(policy)
    for name in golden.expected.keys() & vars(chunk).keys():
        np.testing.assert_allclose(getattr(chunk, name), golden.expected[name], atol=1e-4, rtol=0, err_msg=name)
    for rule in getattr(golden, "consensus", []):
        settings = {name: value for name, value in rule.items() if name != "steps"}
        assert consensus_steps(chunk.disagreement, policy.horizons, **settings) == rule["steps"]
    raw = golden.predict(policy, golden.images)
    np.testing.assert_allclose(raw.actions, golden.expected["actions"], atol=3e-3, rtol=0)


def test_one_export_of_bfloat16_weights_serves_every_prompt_length(tiny_config):
    options = {"horizons": (2, 7, 11), "flow_target": "clean", "denoising_steps": 3, "expert_position": 90}
    config = tiny_config("pi0", 3, torch.bfloat16, depth=1, **options)
    before = {name: tensor.clone() for name, tensor in config.model.state_dict().items()}
    backend = open_backend("onnx", config)
    for length in (48, 1, 2, 17):
        assert_matches_torch(backend, config, probe(config)._replace(tokens=list(range(length))))
    torch.testing.assert_close(dict(config.model.state_dict()), before, rtol=0, atol=0)


def test_the_small_policy_matches_for_each_task_and_its_chunks_may_be_kept(exported):
    policy = load_policy(exported, "onnx")
    first = policy.backend.run(inputs := probe(policy.backend_config))
    copy = first.actions.copy()
    for task in range(3):
        assert_matches_torch(policy.backend, policy.backend_config, inputs._replace(tokens=[task], state=-inputs.state))
    np.testing.assert_array_equal(first.actions, copy)


def test_after_an_export_a_start_writes_nothing_and_loads_no_exporter(exported):
    files = set(exported.rglob("*"))
    script = "import sys, moh_ros; print(moh_ros.load_policy(sys.argv[1], 'onnx').backend_name, *sys.modules)"
    name, *modules = subprocess.check_output([sys.executable, "-c", script, exported], text=True).split()
    assert name == "onnx"
    assert not {"onnx", "onnxscript", "torch.onnx", "torch._dynamo", "sympy"} & set(modules)
    assert set(exported.rglob("*")) == files


def test_a_damaged_export_is_made_again(exported, tmp_path):
    model = shutil.copytree(exported, tmp_path / "model")
    for path in [*model.glob("cache/onnx-*/actions.onnx"), *model.glob("cache/reference-*/probe-0.npz")]:
        path.write_bytes(path.read_bytes()[:100])
    policy = load_policy(model, "onnx")
    assert_matches_torch(policy.backend, policy.backend_config, probe(policy.backend_config))


@pytest.mark.parametrize("backend", ["onnx", "torch"])
def test_a_loaded_model_does_not_follow_its_files(exported, tmp_path, backend):
    policy = load_policy(shutil.copytree(exported, tmp_path / "model"), backend)
    before = policy.backend.run(inputs := probe(policy.backend_config))
    copies = hasattr(onnxruntime.SessionOptions, "add_external_initializers_from_files_in_memory")
    for path in filter(Path.is_file, tmp_path.rglob("*" if copies else "*.safetensors")):
        path.write_bytes(b"\x3c" * path.stat().st_size)
    np.testing.assert_array_equal(policy.backend.run(inputs).actions, before.actions)


def test_weights_that_change_while_a_model_loads_are_refused(exported, tmp_path):
    bundle = load_bundle(shutil.copytree(exported, tmp_path / "model"))
    [path] = bundle.files
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))
    with pytest.raises(MohError, match="was written over"):
        bundle.copy_to_memory(bundle.model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "tflite"}, "valid: onnx, tensorrt"),
        ({"precision": "int4"}, "valid: bf16, fp8"),
        ({"precision": "fp8", "backend": "onnx"}, "valid: cuda, tensorrt"),
        ({"precision": "fp8"}, "needs --data"),
        ({"data": ["bag"]}, "needs --precision fp8"),
        ({"more_data": ["bag"]}, "put --data before it"),
    ],
)
def test_export_names_what_is_wrong_with_its_options(options, message):
    with pytest.raises(MohError, match=message):
        export("demo", **options)
