"""The FP8 scheme, and `moh export --precision fp8` on real bags."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from moh_ros import MohError, consensus_steps
from moh_ros.backends.base import TorchBackend
from moh_ros.backends.fp8 import HEADROOM, EmulatedBackend, fp8_linears, measure_input_ranges, round_to_fp8
from moh_ros.backends.graphs import GRAPHS
from moh_ros.backends.onnx import cached_graphs
from moh_ros.backends.verify import probe
from moh_ros.cli.commands.export import command as export
from moh_ros.control.robot import load_robot
from moh_ros.data.discovery import find_sources
from moh_ros.model.config import preset
from moh_ros.model.model import MohModel
from moh_ros.policy.bundle import load_bundle, save_bundle
from moh_ros.policy.calibration import read_input_ranges
from moh_ros.policy.manifest import Manifest, Scaling, TaskPrompt
from moh_ros.policy.policy import make_backend_config
from moh_ros.policy.processor import Processor
from moh_ros.sim.demos import write_demos
from moh_ros.tasks import instruction
from moh_ros.training.quantization import LIMITS, measure_drift, sample_observations


@pytest.fixture(scope="module")
def bags(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bags")
    write_demos(folder, 2, tasks=["bread_in_bowl"], workers=1)
    return sorted(folder.iterdir())


def write_model(folder, loudness=1.0):
    """A random model for the simulated arm. Its actions, and so their errors, grow with `loudness`."""
    robot, stack = load_robot("sim"), {"width": 32, "depth": 2, "mlp_width": 48}
    body, model_config = robot.embodiment(), preset("small", backbone=stack, expert=stack, horizons=(4, 8, 12))
    torch.manual_seed(0)
    weights = MohModel(model_config).state_dict()
    weights["expert.action_out.weight"] *= loudness
    state, actions = (Scaling.identity(len(dims)) for dims in (body.state, body.actions))
    prompt = TaskPrompt(instructions=(instruction("bread_in_bowl"),))
    manifest = Manifest(
        model=model_config, cameras=tuple(robot.cameras), prompt=prompt, state=state, actions=actions, embodiment=body
    )
    save_bundle(folder, manifest, weights.items())
    return folder


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory, bags):
    folder = write_model(tmp_path_factory.mktemp("model"))
    export(str(folder), bags[1:], precision="fp8", data=bags[:1], task="bread_in_bowl", samples=12)
    return folder


def test_rounding_keeps_three_bits_and_saturates():
    values = torch.tensor([0.0, 1.06, 1.07, -3.3, 448.0, 460.0, -1e9])
    assert (round_to_fp8(values / 4, 0.25) * 4).tolist() == [0, 1, 1.125, -3.25, 448, 448, -448]


def test_ranges_cover_every_observation_and_denoising_step(tiny_config):
    config = tiny_config("pi05", 1, denoising_steps=2, horizons=(3, 6))
    observations = [probe(config), probe(config)._replace(tokens=[3], noise=-3 * probe(config).noise)]
    ranges, seen = measure_input_ranges(config, observations), {}
    for name, linear in fp8_linears(config.model).items():
        linear.register_forward_pre_hook(lambda _, x, name=name: seen.setdefault(name, []).append(x[0].abs().max()))
    for inputs in observations:
        TorchBackend(config).run(inputs)
    assert ranges == pytest.approx({name: HEADROOM * max(values).item() for name, values in seen.items()})
    assert len(ranges) == 4 + 1 + 2 * 4 and not any("vision" in name for name in ranges)
    with pytest.raises(MohError, match="not finite"):
        measure_input_ranges(config, [probe(config)._replace(noise=np.nan * probe(config).noise)])


@pytest.mark.parametrize("episodes", [1, 2])
def test_held_out_observations_are_not_calibrated_on(calibrated, bags, episodes):
    fitted, held_out = sample_observations(Processor(load_bundle(calibrated)), find_sources(bags[:episodes]), 12)
    assert (len(fitted), len(held_out)) == (8, 4)
    assert len({inputs.pixels.tobytes() + inputs.state.tobytes() for inputs in fitted + held_out}) == 12


def test_drift_counts_real_dimensions_and_tells_longer_chunks_from_shorter(tiny_config):
    config = tiny_config("pireg", 1)
    exact = TorchBackend(config).run(probe(config))
    agreed = consensus_steps(exact.disagreement, config.model.config.horizons)
    shift = np.where(np.arange(32) < 8, 0.1, 50.0)
    answers = [
        exact._replace(actions=exact.actions + shift, disagreement=np.ones(30)),  # All 15 steps agree.
        exact._replace(disagreement=np.arange(30.0)),  # Only the first 5 do.
    ]
    drift = measure_drift(SimpleNamespace(run=lambda _: answers.pop()), config, [probe(config)] * 2, 8)
    assert drift == pytest.approx((0.1 / 2**0.5, 0.1, (15 - agreed) / 2, (agreed - 5) / 2))


def test_a_model_that_drifts_is_refused_and_nothing_is_written(tmp_path, bags):
    files = set(write_model(tmp_path, loudness=30).rglob("*"))
    with pytest.raises(MohError, match=r"FP8 drifts from torch on 4 held-out observations .* use bf16"):
        export(str(tmp_path), precision="fp8", data=bags, samples=12)
    assert set(tmp_path.rglob("*")) == files
    with pytest.raises(MohError, match="has no FP8 scales"):
        read_input_ranges(load_bundle(tmp_path))


def test_scales_follow_a_copy_of_the_bundle_but_not_other_weights(calibrated, tmp_path):
    folder = shutil.copytree(calibrated, tmp_path / "copy")
    assert (
        read_input_ranges(load_bundle(folder, denoising_steps=5)).keys()
        == fp8_linears(load_bundle(folder).model).keys()
    )
    weights = {name: tensor.clone() for name, tensor in load_file(folder / "weights-000.safetensors").items()}
    weights["backbone.last.weight"] *= 1.001
    save_file(weights, folder / "weights-000.safetensors")
    with pytest.raises(MohError, match="measured on other weights"):
        read_input_ranges(load_bundle(folder))


def test_a_missing_scale_is_named(calibrated, tmp_path):
    path = shutil.copytree(calibrated, tmp_path / "copy") / "fp8.json"
    stored = json.loads(path.read_text())
    del stored["input_ranges"]["backbone.last"]
    path.write_text(json.dumps(stored))
    with pytest.raises(MohError, match=r"backbone\.last"):
        read_input_ranges(load_bundle(path.parent))


def test_tensorrt_gets_the_same_scheme(calibrated, open_with_stand_ins):
    import onnx

    export(str(calibrated), backend="tensorrt", precision="fp8")
    assert len(list(calibrated.glob("cache/tensorrt-fp8-*/*.engine"))) == 2
    config = make_backend_config(load_bundle(calibrated), 2, "fp8")
    scales = []
    for name in GRAPHS:
        graph = onnx.load(cached_graphs(config, "fp8") / f"{name}.onnx").graph
        stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        scales += [float(stored[node.input[1]]) for node in graph.node if node.op_type == "QuantizeLinear"]
    largest = [linear.weight.abs().max().item() for linear in fp8_linears(config.model).values()]
    assert sorted(scales) == pytest.approx(np.sort([*config.input_ranges.values(), *largest]) / 448, rel=2**-8)

    backend, inputs = open_with_stand_ins(config)[0], probe(config)
    exact = TorchBackend(config).run(inputs).actions
    ours, emulated = (np.std(other.run(inputs).actions - exact) for other in (backend, EmulatedBackend(config)))
    assert 0.5 * emulated < ours < 2 * emulated
    assert ours < LIMITS.typical
