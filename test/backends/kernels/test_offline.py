import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

# Compute capability, multiprocessors, and the most shared memory that a block may have.
CARDS = {"A100": (80, 108, 163), "RTX 3090": (86, 82, 99), "RTX 4090": (89, 128, 99), "H100": (90, 132, 227)}
CARDS["RTX 5090"] = (120, 170, 99)


@pytest.mark.parametrize(
    ("card", "precision"), [*((card, "bf16") for card in CARDS), ("RTX 4090", "fp8"), ("H100", "fp8")]
)
def test_kernels_compile_within_shared_memory(card, precision):
    capability, sm_count, kilobytes = CARDS[card]
    command = [sys.executable, Path(__file__).with_name("compile_for.py"), str(capability), str(sm_count), precision]
    # In a process of its own, as this one's Triton may be the interpreter.
    kernels = json.loads(subprocess.check_output(command, env=os.environ | {"TRITON_INTERPRET": "0"}))
    assert {name for name, _ in kernels} >= {"gemm", "attention", "merge", "add_and_norm", "mix"}
    assert [kernel for kernel in kernels if kernel[1] > kilobytes << 10] == []
