"""Compiles the full-size model's kernels for one card, and prints each one's shared memory. Needs no GPU."""

import json
import sys

import torch

from moh_ros.backends.fp8 import fp8_linears
from moh_ros.backends.kernels.ops import fused_sampler
from moh_ros.backends.kernels.target import OfflineTarget
from moh_ros.model.config import preset
from moh_ros.model.model import empty_model

target = OfflineTarget(int(sys.argv[1]), int(sys.argv[2]))
config = preset("pi05", denoising_steps=1)
two = {name: getattr(config, name).model_copy(update={"depth": 2}) for name in ("vision", "backbone", "expert")}
model = empty_model(config.with_options(**two))
ranges = dict.fromkeys(fp8_linears(model), 8.0) if sys.argv[3] == "fp8" else {}
shapes = [(1, 2, 224, 224, 3), (1, 16, 2048), (1,), (1, 32), (1, 30, 32)]
inputs = [torch.empty(shape, dtype=torch.long if shape == (1,) else torch.float, device="meta") for shape in shapes]
with torch.no_grad():
    fused_sampler(model, ranges, target, "meta")(*inputs)
print(json.dumps([(kernel.name, kernel.metadata.shared) for kernel in target.compiled.values()]))
