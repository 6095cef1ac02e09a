"""Which operations the `cuda` back end takes on each card and Triton, and that they pass its check, on the CPU."""

import sys
from dataclasses import replace

import pytest
import torch

from moh_ros import MohError
from moh_ros.backends.choice import open_backend


@pytest.fixture
def config(tiny_config):
    return tiny_config("pi05", 2, torch.bfloat16, horizons=(2, 5, 8), denoising_steps=2, max_prompt_tokens=20)


@pytest.fixture
def old_triton(monkeypatch):
    """Before 3.4, Triton lacks these."""
    extra = pytest.importorskip("triton.language.extra.cuda")
    monkeypatch.delattr(extra, "gdc_wait")
    for name in [name for name in sys.modules if name.startswith("moh_ros.backends.kernels")]:
        monkeypatch.delitem(sys.modules, name)


@pytest.mark.parametrize(
    ("capability", "precision", "reason"), [((8, 6), "bf16", "Triton 3.4"), ((7, 5), "float32", "no bfloat16")]
)
def test_an_old_triton_or_card_gets_torchs_own_operations(
    config, old_triton, cuda_on_the_cpu, pretend_gpu, caplog, capability, precision, reason
):
    pretend_gpu(capability)
    assert open_backend("cuda", config).precision == precision
    assert reason in caplog.text


@pytest.mark.parametrize(
    ("card", "fault"),
    [({"capability": (8, 6)}, "compute capability 8.9"), ({"free": 10}, "GB free"), ({}, "Triton 3.4")],
)
def test_what_fp8_lacks_is_named(config, old_triton, pretend_gpu, card, fault):
    pretend_gpu(**card)
    with pytest.raises(MohError, match=fault):
        open_backend("cuda", replace(config, precision="fp8"))
