"""The host side of the GPU back ends: one CUDA graph from pinned inputs to pinned outputs."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from moh_ros.backends.base import BackendConfig, ModelInputs, ModelOutputs
from moh_ros.model.ops import Mixture


class DeviceInputs(NamedTuple):
    """`Sampler`'s arguments for one observation, at fixed addresses."""

    pixels: Tensor  # (1, cameras, S, S, 3) uint8
    text: Tensor  # (1, bucket, W) float32; what follows the real tokens is finite, and masked.
    text_length: Tensor  # (1,) int64
    state: Tensor  # (1, A)
    noise: Tensor  # (1, H, A)


def capture(work: Callable[[], object], pool: Any = None) -> torch.cuda.CUDAGraph:
    """Runs `work` once, so that it compiles and allocates what it needs, then records it."""
    graph, side = torch.cuda.CUDAGraph(), _capture_stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        work()
        side.synchronize()
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            work()
        finally:
            graph.capture_end()
    return graph


def device_ms(graph: torch.cuda.CUDAGraph, repeats: int = 30) -> float:
    """The median time that the GPU spends on a graph."""
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(repeats + 1)]
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    return median(before.elapsed_time(after) for before, after in pairwise(marks))


@cache
def _capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()  # Just one, as cuBLAS keeps a workspace for each stream that it has seen.


class CudaGraphRunner:
    """Replays `compute`, with the copies to and from the host, as one graph for each bucket.

    `compute` gives the chunk, and the prefix's cache, which stays on the device.
    """

    @torch.inference_mode()
    def __init__(
        self, config: BackendConfig, compute: Callable[[DeviceInputs], tuple[Mixture, Tensor]], buckets: Sequence[int]
    ) -> None:
        model_config = config.model.config
        size, steps = model_config.vision.image_size, model_config.chunk_steps
        self._config, self._buckets = config, buckets
        self._tokens: list[int] = []
        self._caches: dict[int, Tensor] = {}
        self._inputs = DeviceInputs(
            torch.zeros(1, config.cameras, size, size, 3, dtype=torch.uint8, device="cuda"),
            torch.zeros(1, buckets[-1], model_config.backbone.width, device="cuda"),
            torch.ones(1, dtype=torch.int64, device="cuda"),
            torch.zeros(1, model_config.action_dim, device="cuda"),
            torch.zeros(1, steps, model_config.action_dim, device="cuda"),
        )
        host = DeviceInputs(*(tensor.cpu().pin_memory() for tensor in self._inputs))
        shapes = ((steps, model_config.action_dim), (steps,), (steps, len(model_config.horizons)))
        results = [torch.zeros(shape).pin_memory() for shape in shapes]
        self._host = [tensor.numpy() for tensor in host]
        self._results = [tensor.numpy() for tensor in results]

        def round_trip(bucket: int) -> None:
            inputs = self.inputs_for(bucket)
            for tensor, source in zip(inputs, host._replace(text=host.text[:, :bucket]), strict=True):
                tensor.copy_(source, non_blocking=True)
            mixture, self._caches[bucket] = compute(inputs)  # The captured call is the last.
            for tensor, source in zip(results, mixture, strict=True):
                tensor.copy_(source[0], non_blocking=True)

        pool = torch.cuda.graph_pool_handle()
        self._graphs = {bucket: capture(partial(round_trip, bucket), pool) for bucket in reversed(buckets)}
        for graph in self._graphs.values():
            graph.replay()  # The first replay uploads the graph.
        torch.cuda.synchronize()
        torch.cuda.empty_cache()

    def inputs_for(self, length: int) -> DeviceInputs:
        """The device's inputs, with the text cut to the bucket of a prompt of `length` tokens."""
        return self._inputs._replace(text=self._inputs.text[:, : self._bucket(length)])

    def _bucket(self, length: int) -> int:
        return self._buckets[bisect_left(self._buckets, length)]

    def run(self, inputs: ModelInputs) -> ModelOutputs:
        pixels, text, text_length, state, noise = self._host
        length = len(inputs.tokens)
        if inputs.tokens != self._tokens:
            text[0, :length], text_length[0] = self._config.embed(inputs.tokens).numpy(), length
            self._tokens = list(inputs.tokens)
        pixels[0], state[0], noise[0] = inputs.pixels, inputs.state, inputs.noise
        self._graphs[self._bucket(length)].replay()
        torch.cuda.current_stream().synchronize()
        return ModelOutputs(*(array.copy() for array in self._results))

    def prefix_cache(self) -> NDArray[np.float32]:
        return self._caches[self._bucket(len(self._tokens))].cpu().float().numpy()
