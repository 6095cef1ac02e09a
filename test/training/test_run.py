import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from moh_ros.errors import MohError
from moh_ros.model.config import DEFAULT_HORIZONS, preset
from moh_ros.policy.bundle import load_bundle
from moh_ros.policy.policy import load_policy
from moh_ros.training import modes
from moh_ros.training.modes import fit_to_memory
from moh_ros.training.open_loop import evaluate
from moh_ros.training.run import train
from moh_ros.training.settings import TrainingSettings, choose_recipe
from moh_ros.training.trainer import Trainer

MOH_TRAIN = [sys.executable, "-m", "moh_ros", "train"]


def weights(model):
    return load_bundle(model).model.state_dict()


def test_two_bags_need_no_other_argument_and_a_model_is_never_overwritten(demos, tmp_path):
    bags, settings = sorted(demos.iterdir())[:2], TrainingSettings(steps=2, batch=2)
    assert train(bags, tmp_path, settings)["held_out"] == []
    policy = load_policy(tmp_path, "torch")
    images = dict.fromkeys(policy.cameras, np.zeros((9, 9, 3), np.uint8))
    assert policy.predict(images, np.zeros(8), "Pour the milk.").actions.shape == (24, 8)
    assert policy.horizons == (6, 12, 18, 24) and len(policy.manifest.actions.scale) == 1
    assert policy.manifest.embodiment.rate_hz == 20
    assert not [path for path in (tmp_path / "training").iterdir() if path.is_dir()]
    with pytest.raises(MohError, match="already holds a model"):
        train(bags, tmp_path, settings)


def test_it_learns_from_pixels_and_open_loop_shows_it(demos, tiny, tmp_path):
    settings = TrainingSettings(init=tiny, steps=150, batch=16, learning_rate=0.01, validation=0.2)
    [held_out] = train([demos], tmp_path, settings)["held_out"]
    assert load_bundle(tmp_path).manifest.prompt.instructions == ("wave", "pour the milk")
    report = evaluate(tmp_path, [held_out], tmp_path / "plots", backend="torch")
    assert report.still_error[:, 0] == pytest.approx(0.02 * np.arange(1, 7), rel=0.1)
    assert report.error[:, 0].mean() < 0.3 * report.still_error[:, 0].mean()
    assert len(json.loads(json.dumps(report.as_json()))["error"]["joint1"]) == 6 and report.table().row_count == 8
    assert len(list((tmp_path / "plots").glob("*.png"))) == 2
    curves = EventAccumulator(str(tmp_path / "training")).Reload()
    assert curves.Scalars("train/total")[-1].step == curves.Scalars("validation/mix")[-1].step == 150


def test_a_killed_run_resumes_exactly(demos, tiny, tmp_path):
    options = {"init": tiny, "steps": 60, "batch": 4, "optimizer": "muon", "checkpoint_every": 2}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    with subprocess.Popen([*MOH_TRAIN, demos, "--out", tmp_path / "killed", *flags]) as process:
        while not any((tmp_path / "killed").glob("training/step-*")):
            assert process.poll() is None
            time.sleep(0.005)
        process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(MohError, match="another run is writing"):
                train([demos], tmp_path / "killed", TrainingSettings(**options))
        finally:
            process.kill()
    options["checkpoint_every"] = 0
    with pytest.raises(MohError, match="a run with other seed"):
        train([demos], tmp_path / "killed", TrainingSettings(**options, seed=1))
    for pattern in ("run.json", ".metadata", "*.distcp"):
        damaged = shutil.copytree(tmp_path / "killed", tmp_path / pattern)
        os.truncate(max(damaged.glob(f"training/step-*/{pattern}")), 0)
        with pytest.raises(MohError, match="is damaged; restore it"):
            train([demos], damaged, TrainingSettings(**options))
    for name in ("killed", "whole"):
        train([demos], tmp_path / name, TrainingSettings(**options))
    torch.testing.assert_close(weights(tmp_path / "killed"), weights(tmp_path / "whole"), rtol=0, atol=0)


RANK_SCRIPT = """
import sys
from pathlib import Path
from moh_ros.training.run import TrainingSettings, train
settings = TrainingSettings.model_validate_json(sys.argv[3])
for shard in (False, True):
    train([sys.argv[1]], Path(sys.argv[2], str(shard)), settings.model_copy(update={"shard": shard}))
"""


def test_two_processes_train_as_one_by_ddp_and_by_fsdp(demos, tiny, tmp_path):
    """Without the gate, whose noise and balance loss are each process's own."""
    settings = TrainingSettings(
        init=tiny, steps=6, batch=4, gate=False, validation=0.2, checkpoint_every=4, precision="fp32"
    )
    one = train([demos], tmp_path / "one", settings)
    with socket.create_server(("127.0.0.1", 0)) as server:
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(server.getsockname()[1]), "WORLD_SIZE": "2"}
    environment = os.environ | group | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, "-c", RANK_SCRIPT, demos, tmp_path, settings.model_dump_json()]
    processes = [subprocess.Popen(command, env=environment | {"RANK": rank, "LOCAL_RANK": rank}) for rank in "01"]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    for folder in (tmp_path / "False", tmp_path / "True"):
        two = json.loads((folder / "training/summary.json").read_text())
        for figure in ("train/total", "validation/total"):
            assert two[figure] == pytest.approx(one[figure], rel=1e-5)
        torch.testing.assert_close(weights(folder), weights(tmp_path / "one"), rtol=0, atol=2e-5)


@pytest.mark.parametrize(
    ("mode", "changed"),
    [
        ("whole", {"backbone.vision", "backbone.stack", "backbone.last", "expert.stack", "expert.action_out"}),
        ("expert", {"expert.stack", "expert.action_out"}),
        ("lora", {"backbone.stack", "backbone.last", "expert.stack", "expert.action_out"}),
    ],
)
def test_a_checkpoint_without_a_gate_is_tuned_in_each_mode(load_golden, demos, tmp_path, monkeypatch, mode, changed):
    monkeypatch.setattr(modes, "LARGE_MODEL_PARAMETERS", 0)  # So that it recomputes activations.
    case = load_golden("pi05_plain")
    settings = TrainingSettings(
        init=str(case.bundle), mode=mode, steps=2, batch=1, precision="bf16", learning_rate=1e-3
    )
    train([demos / "episode_0"], tmp_path, settings)
    before, after = weights(case.bundle), weights(tmp_path)
    moved = {".".join(name.split(".")[:2]) for name, old in before.items() if not torch.equal(old.float(), after[name])}
    assert {name for name in moved if name.startswith("backbone") or name in changed} == changed
    assert after["expert.gate.weight"].any()
    policy = load_policy(tmp_path, "torch")
    chunk = policy.predict(case.images, np.zeros(8), "any text at all")
    assert policy.horizons == DEFAULT_HORIZONS and np.isfinite(chunk.actions).all() and chunk.disagreement[0] > 0


@pytest.mark.parametrize(
    ("gibibytes", "options", "expected"),
    [
        (79, {}, ("whole", 32)),
        (47, {}, ("lora", 32)),
        (23, {}, ("lora", 32)),
        (23, {"optimizer": "muon"}, ("expert", 32)),
        (15, {}, ("lora", 16)),
        (15, {"mode": "whole"}, ("whole", 32)),
        (15, {"batch": 32}, "lower --batch"),
        (5, {}, "with a batch of 1 needs about 7 GiB"),
    ],
)
def test_the_mode_fits_the_card(gibibytes, options, expected):
    fit = partial(
        fit_to_memory, preset("pi05"), TrainingSettings(init="pi05", **options), 2, 32, 1, True, gibibytes * 2**30
    )
    if isinstance(expected, str):
        with pytest.raises(MohError, match=expected):
            fit()
    else:
        assert fit() == expected


def test_validation_scores_the_weights_that_ship(demos, tmp_path, monkeypatch):
    scored, validate = [], Trainer.validate

    def spy(trainer, batch):
        scored.append({name: weight.clone() for name, weight in trainer.weights.items()})
        return validate(trainer, batch)

    monkeypatch.setattr(Trainer, "validate", spy)
    train(sorted(demos.iterdir())[:2], tmp_path, TrainingSettings(steps=3, batch=8, validation=0.5))
    shipped = weights(tmp_path)
    assert all(torch.equal(weight, shipped[name]) for name, weight in scored[-1].items())


def test_open_loop_masks_the_cameras_that_the_robot_lacks(load_golden, demos, tmp_path, monkeypatch):
    monkeypatch.setattr("moh_ros.training.open_loop.MAX_CHUNKS", 2)
    settings = TrainingSettings(init=str(load_golden("pi05_plain").bundle), mode="expert", steps=1, batch=1)
    train([demos / "episode_0"], tmp_path / "model", settings)
    (robot := tmp_path / "robot.yaml").write_text("base: sim\ncameras: {wrist: null}\nmasked_cameras: [wrist]")
    assert evaluate(tmp_path / "model", [demos / "episode_1"], robot=str(robot), backend="torch").chunks == 2


def test_folded_adapters_compute_what_was_trained():
    linear, x = modes.Linear(5, 7), torch.randn(2, 3, 5)
    adapted = modes.LoraLinear(linear, 2)
    torch.testing.assert_close(adapted(x), linear(x))
    torch.nn.init.normal_(adapted.lora_out)
    expected = adapted(x)
    trained = {name: weight for name, weight in adapted.state_dict().items() if "lora" in name}
    linear.load_state_dict(dict(modes.merged_weights({"weight": linear.weight}, trained)), strict=False)
    torch.testing.assert_close(linear(x), expected)


def test_the_authors_schedule_and_a_time_budget(demos, tiny, tmp_path):
    recipe = choose_recipe(TrainingSettings(init="any"), on_gpu=True)
    assert (recipe.batch, recipe.steps) == (32, 10_000)
    rates = [recipe.rate(step, 0) for step in (0, 499, 999, 5500, 10_000)]
    assert rates == pytest.approx([5e-8, 2.5e-5, 5e-5, 2.55e-5, 1e-6])
    summary = train([demos], tmp_path, TrainingSettings(init=tiny, minutes=0.002, batch=2))
    assert summary["seconds"] >= 0.12 and summary["steps"] >= 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"mode": "lora", "init": None}, "needs --init"),
        ({"optimizer": "muon", "shard": True}, "whole matrices"),
        ({"head": "regression"}, "cannot change"),
        ({"horizons": (5, 9)}, "must end there"),
        ({"learning_rate": 1e30, "steps": 5}, "the loss is nan"),
    ],
)
def test_what_cannot_work_is_refused(demos, tiny, tmp_path, options, words):
    with pytest.raises(MohError, match=words):
        train([demos], tmp_path, TrainingSettings(**{"init": tiny, "steps": 1, "batch": 2} | options))
    assert not (tmp_path / "manifest.json").exists()


@pytest.mark.gpu
def test_the_cuda_graph_trains_as_the_plain_step_does(demos, tmp_path):
    settings = [TrainingSettings(steps=20, batch=16, gate=False, cuda_graph=graph) for graph in (True, False)]
    graphed, plain = (train([demos], tmp_path / str(index), each)["train/total"] for index, each in enumerate(settings))
    assert graphed == pytest.approx(plain, rel=0.05)
