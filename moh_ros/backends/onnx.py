"""The `onnx` back end: float32 on the CPU, in ONNX Runtime."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moh_ros.backends.base import Inputs, Outputs, Workload
from moh_ros.backends.checksum import map_file
from moh_ros.backends.graphs import GRAPHS, INPUTS, PREFIX, passes, run_graphs, stored_graphs
from moh_ros.errors import MohError, missing_module


class OnnxBackend:
    name = "onnx"
    precision = "float32"

    def __init__(self, workload: Workload) -> None:
        try:
            import onnxruntime
        except ModuleNotFoundError as error:
            raise MohError(missing_module(error, "onnx")) from None
        config, folder = workload.model.config, stored_graphs(workload, self.precision)
        self._workload = workload
        self._sessions = {name: _open(onnxruntime, folder / f"{name}.onnx", workload.threads) for name in GRAPHS}
        self._zeros = np.zeros((1, config.chunk_steps), np.float32)
        self._steps = list(np.arange(passes(config), dtype=np.int64)[:, None])

    def run(self, inputs: Inputs) -> Outputs:
        text, length = self._workload.embed(inputs.tokens).detach().numpy(), np.int64(len(inputs.tokens))
        observation = [np.asarray(x)[None] for x in (inputs.pixels, text, length, inputs.state, inputs.noise)]
        return Outputs(*(x[0] for x in run_graphs(self._call, observation, self._zeros, self._steps)))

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
