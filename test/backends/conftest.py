import ctypes
import weakref
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from moh_ros.backends import cuda, cuda_graphs, engines, gpu, tensorrt
from moh_ros.backends.base import BackendConfig, ModelOutputs
from moh_ros.backends.cache import ArtifactCache
from moh_ros.backends.cuda_graphs import DeviceInputs
from moh_ros.backends.verify import probe
from moh_ros.model.config import SigLipConfig, StackConfig, preset
from moh_ros.model.model import MohModel


@pytest.fixture(scope="session")
def tiny_config(tmp_path_factory):
    """Makes a preset in miniature, with random weights and a cache of its own."""

    def make(kind, cameras, dtype=torch.float32, depth=2, **options):
        stack = StackConfig(width=32, depth=depth, mlp_width=48)
        vision = SigLipConfig(width=16, depth=1, mlp_width=32, heads=2, image_size=28)
        sizes = {"vision": vision, "backbone": stack, "expert": stack, "heads": 2, "head_dim": 16, "vocabulary": 50}
        torch.manual_seed(0)
        model = MohModel(preset(kind, **sizes, **options)).eval().requires_grad_(False)
        for weight in model.parameters():  # Gains start at one and shifts at zero, where a lost one would not show.
            weight.data = (weight + 0.1 * torch.randn_like(weight)).to(dtype)
        return BackendConfig(model, cameras, ArtifactCache(tmp_path_factory.mktemp(kind), model))

    return make


class StandInContext:
    """NOT TensorRT. It keeps an execution context's rules, and evaluates the engine's ONNX graph at the addresses."""

    def __init__(self, engine):
        self.engine, self.shapes, self.addresses, self.runs = engine, {}, {}, 0

    def set_input_shape(self, name, shape):
        assert type(shape) is tuple and not self.runs, "a captured graph would not see the change"
        declared = self.engine.inputs[name].shape.dim
        self.shapes[name] = shape
        return all(dim.dim_value in (0, size) for dim, size in zip(declared, shape, strict=True))

    def set_tensor_address(self, name, memory):
        assert type(memory) is int and not self.runs, "a captured graph would not see the change"
        self.addresses[name] = memory
        return name in self.engine.inputs or name in self.engine.outputs

    def execute_async_v3(self, stream_handle):
        from onnx.helper import tensor_dtype_to_np_dtype

        assert stream_handle == torch.cuda.current_stream().cuda_stream
        assert len(set(self.addresses.values())) == len(self.engine.inputs) + len(self.engine.outputs)
        feeds = {}
        for name, kind in self.engine.inputs.items():
            shape = self.shapes.get(name) or [dim.dim_value for dim in kind.shape.dim]
            assert all(shape), f"{name} has no shape yet"
            feeds[name] = self._memory(name, shape, tensor_dtype_to_np_dtype(kind.elem_type))
        for name, value in zip(self.engine.outputs, self.engine.evaluator.run(None, feeds), strict=True):
            assert value.dtype == tensor_dtype_to_np_dtype(self.engine.outputs[name].elem_type)
            self._memory(name, value.shape, value.dtype)[...] = value
        self.runs += 1
        self.engine.runtime_config.kernels()._compile(self.shapes)
        return True

    def _memory(self, name, shape, dtype):
        size = int(np.prod(shape)) * dtype.itemsize
        assert self.engine.allocated[self.addresses[name]] == size, f"{name} is bound to a buffer of another size"
        return np.frombuffer((ctypes.c_byte * size).from_address(self.addresses[name]), dtype).reshape(shape)


class StandInKernels:
    """A runtime cache, which counts the shapes that it had to compile."""

    def __init__(self):
        self.known, self.compiled = set(), 0

    def deserialize(self, blob):
        if fits := blob.startswith(b"this system\n"):
            self.known = set(blob.splitlines()[1:])
        return fits

    def serialize(self):
        return memoryview(b"\n".join([b"this system", *self.known]))

    def _compile(self, shapes):
        self.compiled += repr(shapes).encode() not in self.known
        self.known.add(repr(shapes).encode())


class StandInConfig:
    def create_runtime_cache(self):
        return StandInKernels()

    def set_runtime_cache(self, cache):
        self.kernels = weakref.ref(cache)  # As the real one, it does not keep the cache alive.
        return True


class StandInEngine:
    def __init__(self, graph, allocated):
        import onnx
        from onnx.reference import ReferenceEvaluator  # Unlike ONNX Runtime on a CPU, it has bfloat16 GEMMs.

        model = onnx.load(graph)
        self.evaluator, self.allocated, self.contexts = ReferenceEvaluator(model), allocated, []
        self.inputs = {value.name: value.type.tensor_type for value in model.graph.input}
        self.outputs = {value.name: value.type.tensor_type for value in model.graph.output}

    def create_runtime_config(self):
        return StandInConfig()

    def create_execution_context(self, runtime_config=None):
        self.runtime_config = runtime_config
        self.contexts.append(StandInContext(self))
        return self.contexts[-1]


class StandInRuntime:
    """Knows each real engine's bytes, and gives a stand-in that is backed by the graph that it was built from."""

    def __init__(self, engines, graphs, allocated):
        self.files = {path.read_bytes(): path.stem for path in engines.glob("*.engine")}
        self.engines = {name: StandInEngine(graphs / f"{name}.onnx", allocated) for name in self.files.values()}

    def deserialize_cuda_engine(self, serialized_engine):
        return self.engines.get(self.files.get(serialized_engine))


class StandInGraphRunner:
    """Calls `compute` where `CudaGraphRunner` would replay its capture, with rubbish in the padding."""

    def __init__(self, config, compute, buckets):
        self.config, self.compute, self.buckets = config, compute, buckets
        for bucket in buckets:
            self.run(probe(config)._replace(tokens=[0] * bucket))

    @torch.inference_mode()
    def run(self, inputs):
        length = len(inputs.tokens)
        text = self.config.embed(inputs.tokens + [7] * (min(b for b in self.buckets if b >= length) - length))
        values = (inputs.pixels, text, length, inputs.state, inputs.noise)
        mixture, self.cache = self.compute(DeviceInputs(*(torch.as_tensor(value)[None] for value in values)))
        return ModelOutputs(*(tensor[0].numpy().copy() for tensor in mixture))

    def prefix_cache(self):
        return self.cache.float().numpy()


@pytest.fixture
def open_with_stand_ins(monkeypatch):
    """Opens the `tensorrt` back end with host memory for the GPU's. Gives it, and the stand-in runtime."""
    trt = pytest.importorskip("tensorrt_rtx")
    if torch.cuda.is_available():
        pytest.skip("with a GPU, the real engines run")
    from moh_ros.backends.onnx import cached_graphs

    allocated = {}

    def to_device(tensor):
        allocated[tensor.data_ptr()] = tensor.nbytes
        return tensor

    def open_backend(config):
        folders = tensorrt.cached_engines(config), cached_graphs(config, config.precision)
        runtime = StandInRuntime(*folders, allocated)
        monkeypatch.setattr(trt, "Runtime", lambda logger: runtime)
        monkeypatch.setattr(tensorrt, "CudaGraphRunner", StandInGraphRunner)
        monkeypatch.setattr(torch.Tensor, "cuda", to_device)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "a card")
        monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(cuda_stream=0x5EA))
        return tensorrt.TensorRtBackend(config), runtime

    return open_backend


@pytest.fixture
def pretend_gpu(monkeypatch):
    """Makes torch and the driver describe a card. Nothing can run on it."""

    def pretend(capability=(8, 9), driver=(13, 0), free=10**10, host=10**10, integrated=False):
        answers = {
            "is_available": True,
            "current_device": 0,
            "get_device_name": "test card",
            "get_device_capability": capability,
            "get_device_properties": SimpleNamespace(is_integrated=integrated),
            "mem_get_info": (free, free),
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
        monkeypatch.setattr(engines, "FULL", "an_absent_module")
        monkeypatch.setattr(engines, "driver_version", lambda: driver)
        monkeypatch.setattr(gpu, "_host_bytes", lambda *_: host)

    return pretend


@pytest.fixture
def cuda_on_the_cpu(monkeypatch):
    """Runs the `cuda` back end's own code in host memory: a graph's replay calls its work again, on one stream."""
    if torch.cuda.is_available():
        pytest.skip("with a GPU, the real graphs run")
    autocast = torch.autocast
    monkeypatch.setattr(torch, "autocast", lambda device, *args, **options: autocast("cpu", *args, **options))
    for name, make in {"zeros": torch.zeros, "ones": torch.ones}.items():
        monkeypatch.setattr(torch, name, lambda *args, make=make, device=None, **options: make(*args, **options))
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor.clone())
    for name in ("Stream", "current_stream", "graph_pool_handle", "synchronize"):
        monkeypatch.setattr(torch.cuda, name, Mock())
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(cuda_graphs, "capture", lambda work, pool: SimpleNamespace(replay=torch.inference_mode()(work)))
    monkeypatch.setattr(cuda, "plain_sampler", partial(cuda.plain_sampler, device="cpu"))
