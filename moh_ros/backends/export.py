"""Exports `Sampler` as two ONNX graphs: the prefix, and one pass of the action transformer."""

import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnx_ir.passes import common
from onnxscript import ir, opset20, optimizer
from torch import Tensor, nn

from moh_ros.backends.base import BackendConfig
from moh_ros.backends.fp8 import RoundedOps
from moh_ros.backends.graphs import ACTIONS, GRAPHS, INPUTS, OUTPUTS, PREFIX, passes, tensor_specs, varying_shapes
from moh_ros.model.sampler import Sampler
from moh_ros.progress import track

MASKED = -1e30

log = logging.getLogger(__name__)
op: Any = opset20  # The newest that TensorRT 10.0 reads.


class PrefixGraph(nn.Module):
    def __init__(self, sampler: Sampler) -> None:
        super().__init__()
        self.sampler = sampler

    def forward(self, pixels: Tensor, text: Tensor, text_length: Tensor) -> Tensor:
        """Every layer's keys and values, (layers, P, 2 * head_dim)."""
        return torch.cat(self.sampler.prefix(pixels, text, text_length).cache)


class ActionGraph(nn.Module):
    def __init__(self, sampler: Sampler, image_tokens: int) -> None:
        super().__init__()
        self.sampler, self.image_tokens = sampler, image_tokens
        self.times = nn.Buffer(torch.tensor(sampler.times))

    def forward(
        self, cache: Tensor, text_length: Tensor, state: Tensor, sample: Tensor, disagreement: Tensor, step: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Pass number `step`. Returns the next sample, `disagreement` with this pass's share, and the gate weights."""
        sampler, rope = self.sampler, self.sampler.backbone.rope
        prefix = rope.prefix_context(cache.shape[1], self.image_tokens + text_length)
        context = rope.action_context(prefix, sampler.expert.packing)
        time_embedding = None if sampler.time_embeddings is None else sampler.time_embeddings.index_select(0, step)
        mixture = sampler.step(cache.split(1), context, state, sample, time_embedding, self.times.index_select(0, step))
        return mixture.fused, disagreement + mixture.disagreement / passes(sampler.config), mixture.gate_weights


@torch.no_grad()
def export_graphs(config: BackendConfig, precision: str, folder: Path) -> None:
    """Writes both graphs, with their weights beside them. The text may have any length up to the model's limit."""
    model, model_config = config.model, config.model.config
    dtype = torch.float32 if precision == "float32" else torch.bfloat16
    sampler = Sampler(model, RoundedOps(model, dtype, config.input_ranges if precision == "fp8" else {}))
    limit = model_config.max_prompt_tokens
    examples = {
        name: torch.zeros(size, dtype=kind) for name, (size, kind) in tensor_specs(config, limit, dtype).items()
    }
    varying = {name: {1: torch.export.Dim.DYNAMIC} for name in varying_shapes(config, limit) if limit > 1}
    modules = {PREFIX: PrefixGraph(sampler), ACTIONS: ActionGraph(sampler, config.cameras * model_config.vision.tokens)}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # It warns of every optional package that is absent.
    for graph in track(GRAPHS, "Exporting"):
        log.info("Exporting the %s graph in %s, once", graph, precision)  # A launcher's log shows no bar.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            program = torch.onnx.export(
                modules[graph],
                tuple(examples[name] for name in INPUTS[graph]),
                input_names=INPUTS[graph],
                output_names=OUTPUTS[graph],
                dynamic_shapes=[varying.get(name) for name in INPUTS[graph]] if varying else None,
                custom_translation_table={
                    torch.ops.aten.scaled_dot_product_attention.default: _attention,
                    torch.ops.aten.rms_norm.default: _rms_norm,
                    torch.ops.moh_ros.round_to_fp8.default: _quantize_dequantize,
                },
                opset_version=op.version,
                dynamo=True,
                optimize=False,
                verbose=False,
            )
        assert program is not None
        _simplify(program.model)
        _store_cast_weights(program.model.graph)
        for node in program.model.graph:
            node.metadata_props.clear()  # Stack traces: most of a small model's file.
        ir.save(program.model, folder / f"{graph}.onnx", external_data=f"{graph}.weights", size_threshold_bytes=4096)


def _attention(query: Any, key: Any, value: Any, attn_mask: Any = None) -> Any:
    """With a float32 softmax, and without the exporter's guard for rows that see no key: there are none."""
    scores = op.Cast(op.MatMul(query, op.Transpose(key, perm=[0, 1, 3, 2])), to=ir.DataType.FLOAT)
    scores = op.Mul(scores, op.Constant(value_float=query.shape[-1] ** -0.5))
    if attn_mask is not None:  # Every layer makes the same bias, so it is computed once.
        scores = op.Add(scores, op.Where(attn_mask, op.Constant(value_float=0.0), op.Constant(value_float=MASKED)))
    return op.MatMul(op.Cast(op.Softmax(scores, axis=-1), to=value.dtype), value)


def _rms_norm(x: Any, normalized_shape: Any, weight: None = None, eps: float = 0.0) -> Any:
    """With a division, which is the form that ONNX Runtime fuses."""
    mean = op.ReduceMean(op.Pow(x, op.Constant(value_float=2.0)), op.Constant(value_ints=[-1]))
    return op.Div(x, op.Sqrt(op.Add(mean, op.Constant(value_float=eps))))


def _quantize_dequantize(x: Any, scale: float) -> Any:
    step = op.Constant(value=ir.tensor(np.array(scale, x.dtype.numpy())))
    zero = op.Constant(value=ir.tensor(np.zeros((), ir.DataType.FLOAT8E4M3FN.numpy())))
    return op.DequantizeLinear(op.QuantizeLinear(x, step, zero), step, zero)


def _simplify(model: ir.Model) -> None:
    """The exporter's own optimiser, less its pattern rules: their time grows with the square of a model's depth."""
    optimizer.inline(model)
    optimizer.fold_constants(model, onnx_shape_inference=True)
    ir.passes.Sequential(
        common.RemoveUnusedNodesPass(),
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        common.DeduplicateInitializersPass(),
        common.CommonSubexpressionEliminationPass(),
        common.NameFixPass(),
    )(model)


def _store_cast_weights(graph: ir.Graph) -> None:
    """Stores each weight in the type that reads it. They are converted as they are written, one at a time."""
    for weight in list(graph.initializers.values()):
        readers, stored = weight.consumers(), weight.const_value
        if stored is None or len(readers) != 1 or readers[0].op_type != "Cast":
            continue
        dtype = ir.DataType(readers[0].attributes["to"].as_int())
        weight.const_value = ir.LazyTensor(
            lambda stored=stored, dtype=dtype: ir.tensor(stored.numpy().astype(dtype.numpy())),  # type: ignore[misc]
            dtype,
            ir.Shape(stored.shape.numpy()),
            name=weight.name,
        )
        weight.dtype = dtype
        ir.convenience.replace_all_uses_with(readers[0].outputs[0], weight)
        graph.remove(readers[0], safe=True)
