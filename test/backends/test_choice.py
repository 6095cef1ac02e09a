"""`auto`, with stand-ins for the GPU back ends: the real ones' own choices are in `test_cuda_paths.py`."""

import logging
from dataclasses import replace
from types import SimpleNamespace

import pytest

from moh_ros.backends import choice, cuda, onnx, tensorrt
from moh_ros.backends.base import TorchBackend
from moh_ros.errors import MohError


@pytest.fixture
def auto(tiny_config, pretend_gpu, monkeypatch, caplog):
    """Each back end raises its entry in `faults`, or else takes its entry in `times` a chunk."""
    pytest.importorskip("tensorrt_rtx")
    caplog.set_level(logging.INFO)
    config = tiny_config("pireg", 1, horizons=(2, 4), max_prompt_tokens=8)
    pretend_gpu()
    state = SimpleNamespace(faults={}, times={"cuda": 9, "tensorrt": 7}, opened=[], clock=0)

    def stand_in(name):
        class StandIn(TorchBackend):
            def __init__(self, config, kernels=True):
                self.name = name if kernels else "plain"
                state.opened.append(self.name)
                if fault := state.faults.get(self.name) or state.faults.get(config.precision):
                    raise fault
                super().__init__(config)

            def run(self, inputs):
                state.clock += state.times.get(name, 0)
                return super().run(inputs)

        return StandIn

    for name, module in {"cuda": cuda, "tensorrt": tensorrt, "onnx": onnx}.items():
        monkeypatch.setattr(module, choice.CLASSES[name], stand_in(name))
    monkeypatch.setattr(choice, "time", SimpleNamespace(perf_counter=lambda: state.clock))
    state.open = lambda name="auto", **changes: choice.open_backend(name, replace(config, **changes)).name
    return state


@pytest.mark.parametrize(("cuda_ms", "winner"), [(9, "tensorrt"), (5, "cuda")])
def test_the_gpu_back_ends_are_timed_once_and_the_faster_is_kept(auto, cuda_ms, winner):
    auto.times["cuda"] = cuda_ms
    assert [auto.open(), auto.open()] == [winner, winner]
    assert auto.opened == ["tensorrt", "cuda", winner, winner]


@pytest.mark.parametrize(("winner", "other"), [("cuda", "tensorrt"), ("tensorrt", "cuda")])
def test_a_passing_failure_is_not_remembered(auto, winner, other):
    auto.times[winner] = 1
    for _ in range(2):  # Before a choice is stored, and after.
        auto.faults[winner] = RuntimeError("CUDA out of memory")
        assert auto.open() == other
        auto.faults.clear()
        assert auto.open() == winner


def test_it_ends_in_something_that_works_and_says_why(auto, caplog):
    auto.faults["tensorrt"] = MohError("the driver is too old")
    for name, fault, taken in [
        ("cuda", RuntimeError("Failed to find C compiler"), "plain"),
        ("plain", RuntimeError("no kernel image is available"), "onnx"),
        ("onnx", OSError("No space left on device"), "torch"),
    ]:
        auto.faults[name] = fault
        assert auto.open() == taken
        assert str(fault) in caplog.text and "the driver is too old" in caplog.text


def test_a_card_without_fp8_gets_bfloat16_but_a_named_back_end_does_not_fall_back(auto):
    auto.faults["fp8"] = MohError("fp8 needs compute capability 8.9")
    assert auto.open(precision="fp8") == "tensorrt"
    with pytest.raises(MohError, match="fp8 needs"):
        auto.open("cuda", precision="fp8")
