"""Before an arm may move, a back end must reproduce what the `torch` back end computes, at every prompt length."""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from moh_ros.backends.base import Backend, BackendConfig, ModelInputs, ModelOutputs, TorchBackend
from moh_ros.backends.fp8 import RoundedOps
from moh_ros.backends.graphs import graph_key
from moh_ros.errors import MohError
from moh_ros.progress import track

# Models differ much in what rounding does to them. So each relative error may be some times what it is when the CPU
# rounds the same way, or else up to a floor. The chunk's own errors also have a ceiling.
MARGINS = {"float32": 1, "bf16": 5, "fp8": 3}  # A GPU has more places to round to bfloat16 than to FP8.
FLOORS = {"float32": 0.001, "bf16": 0.02, "fp8": 0.05}
CEILINGS = {"float32": 0.001, "bf16": 0.08, "fp8": 0.25}
_CHUNK_ERRORS = ("actions", "gate_weights", "disagreement, as a share of the actions")
_SHORTFALL = "disagreement, which is too small"
_MIN_PROBES = 3

log = logging.getLogger(__name__)


class ProbeResult(NamedTuple):
    outputs: ModelOutputs
    cache: NDArray[np.float32]  # (layers, image and prompt tokens, 2 * head_dim)


def prompt_lengths(config: BackendConfig) -> list[int]:
    """Tokens in each probe's prompt: one length for each text bucket. All but the last leave padding to be masked."""
    *shorter, limit = config.text_buckets
    lengths = [*(bucket - 3 for bucket in shorter), limit]
    return lengths + [limit] * (_MIN_PROBES - len(lengths))


def probe(config: BackendConfig, index: int = 0) -> ModelInputs:
    """A fixed, made-up observation for each of `prompt_lengths`. `RandomState` draws the same in every NumPy."""
    model_config, random = config.model.config, np.random.RandomState(index)
    size = model_config.vision.image_size
    blocks = random.randint(0, 256, (config.cameras, 8, 8, 3)).astype(np.uint8)
    cells = np.arange(size) * 8 // size
    tokens = np.random.RandomState(0).randint(0, model_config.vocabulary, prompt_lengths(config)[index])
    return ModelInputs(
        np.ascontiguousarray(blocks[:, cells][:, :, cells]),
        ((tokens + index) % model_config.vocabulary).tolist(),
        random.uniform(-0.5, 0.5, model_config.action_dim).astype(np.float32),
        random.standard_normal((model_config.chunk_steps, model_config.action_dim)).astype(np.float32),
    )


def cached_reference(config: BackendConfig) -> Callable[[int], ProbeResult]:
    """Gives the `torch` back end's result for a probe's index."""

    def build(folder: Path) -> None:
        log.info("Computing the reference outputs of this model, once")
        backend = TorchBackend(config)
        for index in track(range(len(prompt_lengths(config))), "Computing"):
            outputs, cache = _run(backend, config, index)
            np.savez(folder / f"probe-{index}.npz", cache=cache, **outputs._asdict())

    def read(index: int) -> ProbeResult:
        with np.load(folder / f"probe-{index}.npz") as stored:
            return ProbeResult(ModelOutputs(*(stored[name] for name in ModelOutputs._fields)), stored["cache"])

    folder = config.cache.get("reference", config.cameras, build)
    return read


def cached_rounding(config: BackendConfig, precision: str) -> dict[str, float]:
    """The largest errors, by name, that rounding to `precision` causes on the CPU in some of the probes."""

    def build(folder: Path) -> None:
        log.info("Working out what %s does to this model, once", precision)
        reference, ranges = cached_reference(config), config.input_ranges if precision == "fp8" else {}
        backend = TorchBackend(config, RoundedOps(config.model, torch.bfloat16, ranges, emulate=True))
        indices = np.linspace(0, len(prompt_lengths(config)) - 1, _MIN_PROBES).astype(int)
        errors = [_errors(_run(backend, config, i), reference(i), config) for i in track(indices, "Computing")]
        largest = {name: max(each[name] for each in errors) for name in errors[0]}
        (folder / "errors.json").write_text(json.dumps(largest))

    if precision == "float32":
        return {}
    folder = config.cache.get(f"rounding-{precision}", graph_key(config, precision), build)
    return json.loads((folder / "errors.json").read_text())


def verify_backend(backend: Backend, config: BackendConfig) -> None:
    """Warms the back end up, and refuses it if its prefix cache or its outputs are not the reference's."""
    precision, lengths = backend.precision, prompt_lengths(config)
    reference, rounding = cached_reference(config), cached_rounding(config, precision)
    for index in (*range(len(lengths)), 0):  # A short prompt after the longest shows any state that was left behind.
        for name, error in _errors(_run(backend, config, index), reference(index), config).items():
            if not error <= (limit := _limit(name, precision, rounding.get(name, 0.0))):
                raise MohError(
                    f"the {backend.name} back end failed its check against torch, with a prompt of {lengths[index]} "
                    f"tokens, in its {name}: the relative error is {error:.2g}, and {limit:.2g} is this model's limit "
                    f"for {precision}; try another back end"
                )


def _limit(name: str, precision: str, rounding: float) -> float:
    if name == _SHORTFALL:
        return 0.5
    if name == "disagreement":  # A difference of nearly equal predictions, so that their errors weigh more in it.
        return MARGINS[precision] * max(FLOORS[precision], rounding)
    limit = max(FLOORS[precision], MARGINS[precision] * rounding)
    return min(limit, CEILINGS[precision]) if name in _CHUNK_ERRORS else limit


def _run(backend: Backend, config: BackendConfig, index: int) -> ProbeResult:
    inputs = probe(config, index)
    outputs, cache = backend.run(inputs), backend.prefix_cache()
    tokens = config.cameras * config.model.config.vision.tokens + len(inputs.tokens)
    missing = max(0, tokens - cache.shape[1])  # Tokens that the back end dropped.
    return ProbeResult(outputs, np.pad(cache[:, :tokens], ((0, 0), (0, missing), (0, 0))))


def _errors(got: ProbeResult, wanted: ProbeResult, config: BackendConfig) -> dict[str, float]:
    """Relative errors by name, the earliest stage first.

    A chunk may hardly depend on a camera or on the prompt, so their keys and values are compared in each layer. In the
    first layer a token's depend on no other token, and each is compared alone.
    """
    size, norm = config.model.config.vision.tokens, np.linalg.norm
    parts = {f"camera {i}": slice(i * size, (i + 1) * size) for i in range(config.cameras)}
    parts["the prompt"] = prompt = slice(config.cameras * size, None)
    misses, sizes = norm(got.cache - wanted.cache, axis=-1), norm(wanted.cache, axis=-1) + 1e-12
    errors = {"prefix cache, for a token of the prompt in layer 0": np.max(misses[0, prompt] / sizes[0, prompt])}
    for layer in range(len(sizes)):
        for name, part in parts.items():
            errors[f"prefix cache, for {name} in layer {layer}"] = norm(misses[layer, part]) / norm(sizes[layer, part])
    ours, theirs = got.outputs, wanted.outputs
    action_sizes, miss = np.abs(theirs.actions).sum(1) + 1e-12, norm(ours.disagreement - theirs.disagreement)
    disagreement = theirs.disagreement + 0.01 * action_sizes  # A model with one horizon has none.
    chunk = (
        norm(ours.actions - theirs.actions) / (norm(theirs.actions) + 1e-12),
        norm(ours.gate_weights - theirs.gate_weights) / norm(theirs.gate_weights),
        miss / norm(action_sizes),
    )
    errors |= zip(_CHUNK_ERRORS, chunk, strict=True)
    errors["disagreement"] = miss / norm(disagreement)
    # Rounding can outweigh a small disagreement, but it adds to it. Too little lets the arm run on for too long.
    wanted_sum = theirs.disagreement.sum()
    errors[_SHORTFALL] = (wanted_sum - ours.disagreement.sum()) / (wanted_sum + 1e-5 * action_sizes.sum())
    return {name: float(error) for name, error in errors.items()}
