"""The `cuda` back end on a real GPU."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from moh_ros import consensus_steps, load_policy
from moh_ros.backends.base import TorchBackend
from moh_ros.backends.choice import open_backend
from moh_ros.backends.fp8 import measure_input_ranges
from moh_ros.backends.verify import probe
from moh_ros.model.config import preset
from moh_ros.policy.benchmark import random_bundle
from moh_ros.policy.policy import make_backend_config

pytestmark = pytest.mark.gpu


def relative_error(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def in_precision(config, precision, observations):
    ranges = measure_input_ranges(config, observations, "cuda") if precision == "fp8" else {}
    return replace(config, precision=precision, input_ranges=ranges)


def test_golden_cases(golden):
    chunk = golden.predict(load_policy(golden.bundle, "cuda"))
    print("largest error", error := np.abs(chunk.actions - golden.expected["actions"]).max())
    assert error <= 0.03


@pytest.mark.parametrize(
    ("kind", "cameras", "precision"), [("pi05", 2, "bf16"), ("pi05", 2, "fp8"), ("pi0", 4, "bf16"), ("pireg", 1, "fp8")]
)
def test_full_size_layers_with_prompts_of_any_length(tmp_path, kind, cameras, precision):
    model_config = preset(kind, vocabulary=100, denoising_steps=2)
    two = {
        name: getattr(model_config, name).model_copy(update={"depth": 2}) for name in ("vision", "backbone", "expert")
    }
    config = make_backend_config(random_bundle(model_config.with_options(**two), cameras, tmp_path), cameras)
    backend = open_backend("cuda", in_precision(config, precision, [probe(config)]))
    reference, random = TorchBackend(config), np.random.default_rng(0)
    for length in (model_config.max_prompt_tokens, 1, 16, 17, 33):
        inputs = probe(config)._replace(tokens=random.integers(100, size=length).tolist())
        got, wanted = backend.run(inputs), reference.run(inputs)
        print(length, errors := [relative_error(*pair) for pair in zip(got, wanted, strict=True)])
        assert max(errors[0], errors[2]) < {"bf16": 0.02, "fp8": 0.1}[precision]
        np.testing.assert_array_equal(backend.run(inputs).actions, got.actions)  # A race would show here.


@pytest.mark.parametrize(("precision", "limit"), [("bf16", 0.01), ("fp8", 0.05)])
def test_the_demo_policy_on_recorded_observations(precision, limit):
    """Frames and joints from six demonstrations. FP8 is calibrated on half of them, and judged on the others."""
    policy, recorded = load_policy("demo", "torch"), np.load(Path(__file__).with_name("demo_observations.npz"))
    observations = [
        policy.processor.encode(dict(zip(policy.cameras, frames, strict=True)), state, str(instruction))
        for frames, state, instruction in zip(
            *(recorded[key] for key in ("frames", "states", "instructions")), strict=True
        )
    ]
    backend = open_backend("cuda", in_precision(policy.backend_config, precision, observations[::2]))
    pairs = [(backend.run(inputs), policy.backend.run(inputs)) for inputs in observations[1::2]]
    error = np.mean([np.square(got.actions - wanted.actions)[:, :8] for got, wanted in pairs]) ** 0.5
    steps = np.array([[consensus_steps(one.disagreement, policy.horizons) for one in pair] for pair in pairs])
    print(precision, "RMS error", error, "mean steps", steps.mean(0))
    assert error < limit
    assert abs(np.diff(steps.mean(0))) < 3
