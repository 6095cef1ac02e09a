"""NVIDIA's parser and builder make real engines. Without a GPU they cannot run, so stand-ins take the calls."""

import inspect
import os
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from moh_ros import MohError, load_policy
from moh_ros.backends import engines, tensorrt
from moh_ros.backends.base import TorchBackend
from moh_ros.backends.choice import open_backend
from moh_ros.backends.fp8 import measure_input_ranges
from moh_ros.backends.graphs import GRAPHS, INPUTS, OUTPUTS, tensor_specs
from moh_ros.backends.onnx import cached_graphs
from moh_ros.backends.tensorrt import TensorRtBackend
from moh_ros.backends.verify import probe, verify_backend

trt = pytest.importorskip("tensorrt_rtx")
onnx = pytest.importorskip("onnx")


@pytest.fixture(scope="module")
def config(tiny_config):
    return tiny_config("pi05", 2, horizons=(2, 5, 8), denoising_steps=3, max_prompt_tokens=40)


def assert_near_torch(backend, config, limit):
    for length in (40, 1, 16, 17, 1):
        inputs = probe(config)._replace(tokens=list(range(length)))
        for got, wanted in zip(backend.run(inputs), TorchBackend(config).run(inputs), strict=True):
            np.testing.assert_allclose(got, wanted, atol=limit, rtol=limit, strict=True)


def test_nvidias_parser_sees_the_tensors_that_the_binding_allocates(config):
    specs, logger = tensor_specs(config, 40, torch.bfloat16), engines.library_logger(trt)
    types = {trt.float32: torch.float32, trt.bfloat16: torch.bfloat16, trt.uint8: torch.uint8, trt.int64: torch.int64}
    for graph in GRAPHS:
        builder = trt.Builder(logger)
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = trt.OnnxParser(network, logger)
        assert parser.parse_from_file(str(cached_graphs(config, "bf16") / f"{graph}.onnx"))
        tensors = [*map(network.get_input, range(network.num_inputs))]
        tensors += map(network.get_output, range(network.num_outputs))
        assert [tensor.name for tensor in tensors] == [*INPUTS[graph], *OUTPUTS[graph]]
        for tensor in tensors:
            shape, dtype = specs[tensor.name]
            assert types[tensor.dtype] == dtype
            assert all(seen in (-1, size) for seen, size in zip(tensor.shape, shape, strict=True))
            assert not tensor.is_shape_tensor  # TensorRT would look for it in host memory.


def test_products_are_bfloat16_and_norms_softmax_and_the_sample_float32(config):
    for graph in GRAPHS:
        model = onnx.load(cached_graphs(config, "bf16") / f"{graph}.onnx")
        assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 20)]
        types = {
            value.name: value.type.tensor_type.elem_type for value in (*model.graph.value_info, *model.graph.output)
        }
        kinds = {(node.op_type, types.get(node.output[0])) for node in model.graph.node}
        assert ("Gemm", onnx.TensorProto.BFLOAT16) in kinds
        assert {kind for name, kind in kinds if re.search("Softmax|Reduce|Norm|Cos", name)} <= {onnx.TensorProto.FLOAT}


def test_the_binding_computes_the_model_for_every_prompt_length(config, open_with_stand_ins):
    backend, runtime = open_with_stand_ins(config)
    assert_near_torch(backend, config, 0.03)
    verify_backend(backend, config)
    prefixes, actions = (runtime.engines[graph].contexts for graph in GRAPHS)
    assert [context.shapes["text"][1] for context in prefixes] == [16, 32, 40]
    for prefix, action in zip(prefixes, actions, strict=True):
        assert prefix.addresses["cache"] == action.addresses["cache"]
        assert action.runs == 3 * prefix.runs > 0


@pytest.mark.skipif(not os.environ.get("MOH_SLOW"), reason="set MOH_SLOW=1 to export every golden case")
def test_the_bfloat16_graphs_on_the_golden_cases(golden, open_with_stand_ins):
    policy = load_policy(golden.bundle, "torch")
    policy.backend, _ = open_with_stand_ins(policy.backend_config)
    print("largest error", error := np.abs(golden.predict(policy).actions - golden.expected["actions"]).max())
    assert error <= 0.03


def test_every_call_to_a_stand_in_is_in_the_real_bindings(config, open_with_stand_ins):
    real = [trt.Runtime, trt.ICudaEngine, trt.IExecutionContext, trt.IRuntimeConfig, trt.IRuntimeCache]
    _backend, runtime = open_with_stand_ins(config)
    engine = runtime.engines["prefix"]
    model_config = engine.runtime_config
    for stand_in, binding in zip(
        (runtime, engine, engine.contexts[0], model_config, model_config.kernels()), real, strict=True
    ):
        for name, method in inspect.getmembers(type(stand_in), inspect.isfunction):
            if not name.startswith("_"):
                overloads = re.findall(rf"{name}\((self: .*)\) ->", getattr(binding, name).__doc__)
                assert list(inspect.signature(method).parameters) in [re.findall(r"(\w+): ", o) for o in overloads]
    assert set() < vars(model_config).keys() - {"kernels"} <= set(dir(trt.IRuntimeConfig))


def test_kernels_are_compiled_once_for_each_system(config, open_with_stand_ins, monkeypatch):
    def compiled(driver):
        monkeypatch.setattr(tensorrt, "driver_version", lambda: driver)
        _backend, runtime = open_with_stand_ins(config)
        return sum(engine.runtime_config.kernels().compiled for engine in runtime.engines.values())

    assert [compiled((13, 0)), compiled((13, 0)), compiled((13, 1))] == [6, 0, 6]


def test_a_truncated_engine_is_built_again(config, monkeypatch):
    path = engines.cached_engines(config) / "actions.engine"
    whole = {file.stem: file.read_bytes() for file in path.parent.glob("*.engine")}
    path.write_bytes(whole["actions"][:1000])
    monkeypatch.setattr(engines, "build_engine", lambda _, graph, __: whole[graph.stem])
    assert (engines.cached_engines(config) / path.name).read_bytes() == whole["actions"]


@pytest.mark.parametrize(
    ("card", "precision", "fault"),
    [
        ({"capability": (7, 5)}, "bf16", "bf16 needs compute capability 8.0"),
        ({"capability": (8, 6)}, "fp8", "fp8 needs compute capability 8.9"),
        ({"driver": (12, 8)}, "bf16", "built for CUDA 13, and the driver runs only 12.8"),
        ({"free": 1000}, "bf16", "weights need .* and the test card has 0.0 GB free"),
        ({"integrated": True, "host": 1000}, "bf16", "weights need .* and the test card has 0.0 GB free"),
        ({"host": 1000}, "bf16", "building the engines needs"),
    ],
)
def test_what_a_build_would_lack_is_named_before_it_starts(tiny_config, pretend_gpu, card, precision, fault):
    config = replace(tiny_config("pi05", 1), precision=precision)
    pretend_gpu(**card)
    with pytest.raises(MohError, match=fault):
        engines.cached_engines(config)


def test_engines_are_kept_until_the_library_changes(config, monkeypatch):
    folder = engines.cached_engines(config)
    assert sorted(path.name for path in folder.glob("*.engine")) == ["actions.engine", "prefix.engine"]
    monkeypatch.setattr(engines, "build_engine", lambda *_: b"built again")
    assert engines.cached_engines(config) == folder
    monkeypatch.setattr(engines.find_library(), "__version__", "99.0")
    assert (engines.cached_engines(config) / "prefix.engine").read_bytes() == b"built again"


def test_nvidias_refusals_become_messages(config, tmp_path):
    graph = shutil.copy(cached_graphs(config, "bf16") / "prefix.onnx", tmp_path)  # Without its weights.
    with pytest.raises(MohError, match=r"cannot read .*prefix\.onnx"):
        engines.build_engine(trt, graph, config)
    if not torch.cuda.is_available():
        with pytest.raises(MohError, match=r"cannot load .*prefix\.engine"):
            TensorRtBackend(config)


def test_a_card_that_tensorrt_for_rtx_refuses_is_named_before_any_build(monkeypatch):
    monkeypatch.setattr(engines, "FULL", "an_absent_module")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "H100")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))
    with pytest.raises(MohError, match="does not run on the H100"):
        engines.find_library()
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (8, 9))
    assert engines.find_library() is trt


@pytest.fixture
def usable_card():
    try:
        engines.find_library()
    except MohError as error:
        pytest.skip(str(error))


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "limit"), [("bf16", 0.03), ("fp8", 0.3)])
def test_real_engines(usable_card, config, precision, limit):
    if precision == "fp8":
        if torch.cuda.get_device_capability() < (8, 9):
            pytest.skip("this card has no FP8")
        config = replace(config, precision="fp8", input_ranges=measure_input_ranges(config, [probe(config)]))
    assert_near_torch(open_backend("tensorrt", config), config, limit)


@pytest.mark.gpu
def test_real_engines_on_the_golden_cases(usable_card, golden):
    chunk = golden.predict(load_policy(golden.bundle, "tensorrt"))
    np.testing.assert_allclose(chunk.actions, golden.expected["actions"], atol=0.03, rtol=0)
