"""The `onnx` back end: float32 on the CPU, in ONNX Runtime."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moh_ros.backends.base import BackendConfig, ModelInputs, ModelOutputs
from moh_ros.backends.cache import map_file
from moh_ros.backends.graphs import GRAPHS, INPUTS, PREFIX, graph_key, passes, run_graphs
from moh_ros.errors import MohError, missing_module


def cached_graphs(config: BackendConfig, precision: str) -> Path:
    """The folder of `prefix.onnx` and `actions.onnx`, whose GEMMs are in float32, bf16 or fp8."""

    def build(folder: Path) -> None:
        try:
            from moh_ros.backends.export import export_graphs  # Takes seconds, which a cached start does not have.
        except ModuleNotFoundError as error:
            raise MohError(missing_module(error, "onnx")) from None
        export_graphs(config, precision, folder)

    return config.cache.get(f"onnx-{precision}", graph_key(config, precision), build)


class OnnxBackend:
    name = "onnx"
    precision = "float32"

    def __init__(self, config: BackendConfig) -> None:
        try:
            import onnxruntime
        except ModuleNotFoundError as error:
            raise MohError(missing_module(error, "onnx")) from None
        model_config, folder = config.model.config, cached_graphs(config, self.precision)
        self._config = config
        self._sessions = {name: _open(onnxruntime, folder / f"{name}.onnx", config.threads) for name in GRAPHS}
        self._zeros = np.zeros((1, model_config.chunk_steps), np.float32)
        self._steps = list(np.arange(passes(model_config), dtype=np.int64)[:, None])

    def run(self, inputs: ModelInputs) -> ModelOutputs:
        text, length = self._config.embed(inputs.tokens).detach().numpy(), np.int64(len(inputs.tokens))
        observation = [np.asarray(x)[None] for x in (inputs.pixels, text, length, inputs.state, inputs.noise)]
        return ModelOutputs(*(x[0] for x in run_graphs(self._call, observation, self._zeros, self._steps)))

    def prefix_cache(self) -> NDArray[np.float32]:
        return self._cache

    def _call(self, graph: str, values: Mapping[str, NDArray]) -> Sequence[NDArray]:
        outputs = self._sessions[graph].run(None, {name: values[name] for name in INPUTS[graph]})
        if graph == PREFIX:
            (self._cache,) = outputs
        return outputs


def _open(onnxruntime: Any, path: Path, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # The control loop needs the cores.
    # It copies these. Left to itself, as it must be up to 1.23, it maps the file and follows what is written over it.
    if hasattr(options, "add_external_initializers_from_files_in_memory"):
        weights = map_file(file := path.with_suffix(".weights"))
        options.add_external_initializers_from_files_in_memory([file.name], [weights], [len(weights)])
    try:
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:  # Its errors have no narrower base.
        raise MohError(f"ONNX Runtime cannot load {path}; remove that folder to export again: {error}") from None
