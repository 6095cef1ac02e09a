"""The check against torch, on a back end that rounds as a GPU does and is then broken in one way at a time."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from moh_ros import MohError
from moh_ros.backends.base import TorchBackend
from moh_ros.backends.fp8 import RoundedOps, measure_input_ranges
from moh_ros.backends.verify import probe, verify_backend


@pytest.fixture(scope="module", params=["float32", "bf16", "fp8"])
def case(request, tiny_config):
    config = tiny_config("pi05", 2, horizons=(2, 5, 8), denoising_steps=2)
    if request.param == "fp8":
        config = replace(config, precision="fp8", input_ranges=measure_input_ranges(config, [probe(config)]))
    return config, request.param


def rounding_backend(case, inputs=lambda x: x, outputs=lambda x: x, attend=None):
    config, precision = case
    ops = RoundedOps(config.model, torch.float32 if precision == "float32" else torch.bfloat16, config.input_ranges)
    if attend:
        ops.attend = lambda *args: attend(super(RoundedOps, ops).attend, *args)

    class Rounding(TorchBackend):
        def run(self, given):
            return outputs(super().run(inputs(given)))

    backend = Rounding(config, ops)
    backend.precision = precision
    return backend


def test_rounding_alone_passes_and_every_padded_length_is_tried(case):
    lengths, buckets = [], case[0].text_buckets
    verify_backend(rounding_backend(case, lambda inputs: lengths.append(len(inputs.tokens)) or inputs), case[0])
    assert {min(bucket for bucket in buckets if bucket >= length) for length in lengths} == set(buckets)


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda x: x._replace(pixels=x.pixels[::-1].copy()), "camera 0 in layer 0"),
        (lambda x: x._replace(pixels=x.pixels[[0, 0]]), "camera 1 in layer 0"),
        (lambda x: x._replace(pixels=x.pixels[..., ::-1].copy()), "camera 0 in layer 0"),
        (lambda x: x._replace(tokens=x.tokens[::-1]), "a token of the prompt"),
        (lambda x: x._replace(tokens=[*x.tokens[:150], *x.tokens[151:], 0][: len(x.tokens)]), "157 tokens, .* a token"),
        (lambda x: x._replace(tokens=[0] * 77) if len(x.tokens) == 77 else x, "77 tokens, .* a token"),
        (lambda x: x._replace(tokens=x.tokens[:16]), "29 tokens, .* prefix cache"),
        (lambda x: x._replace(noise=x.noise[::-1].copy()), "its actions"),
    ],
)
def test_wrong_inputs_are_caught(case, spoil, fault):
    with pytest.raises(MohError, match=fault):
        verify_backend(rounding_backend(case, inputs=spoil), case[0])


@pytest.mark.parametrize(
    "spoil", [np.zeros_like, np.negative, lambda x: x * np.nan, lambda x: x[::-1], lambda x: x / 3]
)
@pytest.mark.parametrize("output", ["actions", "gate_weights", "disagreement"])
def test_wrong_outputs_are_caught(case, output, spoil):
    backend = rounding_backend(case, outputs=lambda x: x._replace(**{output: spoil(getattr(x, output))}))
    with pytest.raises(MohError, match=f"its {output}"):
        verify_backend(backend, case[0])


def test_a_prefix_that_is_not_computed_again_is_caught(case):
    first = probe(case[0]).pixels
    with pytest.raises(MohError, match=r"29 tokens, .* camera 0"):
        verify_backend(rounding_backend(case, inputs=lambda x: x._replace(pixels=first)), case[0])


@pytest.mark.parametrize("part", ["prefix", "expert"])
def test_attention_that_goes_wrong_only_for_long_prompts_is_caught(case, part):
    def attend(right, qkv, context, cache, consumer):
        broken = context.prefix_length > 128 and (cache is None) == (part == "prefix")
        return right(qkv, context, cache, consumer).roll(int(broken), -1)

    with pytest.raises(MohError, match="157 tokens"):
        verify_backend(rounding_backend(case, attend=attend), case[0])


def test_a_model_with_one_horizon_needs_no_disagreement(tiny_config):
    config = tiny_config("pi0", 1, horizons=(6,), gate=False, denoising_steps=2)
    assert not TorchBackend(config).run(probe(config)).disagreement.any()
    verify_backend(rounding_backend((config, "bf16")), config)
