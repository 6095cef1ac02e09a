"""The shipped policy in closed loop, through the command line and the executor."""

import json
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from typer.testing import CliRunner

from moh_ros.cli.main import build_app
from moh_ros.errors import MohError
from moh_ros.policy.consensus import Consensus
from moh_ros.policy.manifest import find_bundle, read_manifest, write_manifest
from moh_ros.policy.policy import Policy
from moh_ros.sim import rollout
from moh_ros.sim.evaluation import Condition, evaluate
from moh_ros.sim.success import TASKS
from moh_ros.sim.world import World, shared_world
from moh_ros.sweep.display import error_table, success_table


def moh(*args):
    return CliRunner().invoke(build_app(), list(map(str, args)), catch_exceptions=False).stdout


def moh_eval(*args):
    return moh("eval", "demo", "--backend", "torch", *args)


def test_the_shipped_policy_does_every_task_without_standing_still():
    score = json.loads(moh_eval("--episodes", 3, "--seed", 5, "--workers", 1, "--json"))
    assert score["tasks"] == {task: {"successes": 3, "episodes": 3, "failed": []} for task in TASKS}
    assert score["mean_steps"] >= 8.5
    assert score["mean_steps_before_grasp"] < score["mean_steps_in_free_motion"]
    assert 1 < score["mean_inferences"] * score["mean_steps"] / (20 * score["mean_seconds"]) < 1.6  # Chunks overlap.
    assert score["standing_still"] < 0.02
    assert score["faults"] == 0


def test_settings_reach_the_loop():
    rules = [Consensus(ratio=0.5), Consensus(ratio=1.4), Consensus(fixed_steps=7)]
    conditions = [Condition("demo", "torch", rule) for rule in rules] + [
        Condition("demo", "torch", rules[-1], latency_steps=5)
    ]
    strict, lenient, fixed, slow = evaluate(conditions, 1, tasks=["bread_in_bowl"], workers=1)
    assert strict["mean_steps"] < lenient["mean_steps"]
    assert fixed["mean_steps"] == 7
    assert slow["tasks"]["bread_in_bowl"]["successes"] == 1
    assert slow["standing_still"] > 0.2 > fixed["standing_still"]


@pytest.mark.parametrize(
    ("owner", "method", "spoil"),
    [
        (World, "render", lambda images: images | {"wrist": 0 * images["wrist"]}),
        (Policy, "predict", lambda chunk: replace(chunk, actions=np.nan * chunk.actions)),
    ],
    ids=["blind camera", "NaN actions"],
)
def test_what_holds_a_live_arm_is_a_fault_here_too(monkeypatch, owner, method, spoil):
    original, world = getattr(owner, method), shared_world(1.0)
    world.reset("bread_in_bowl", 0)
    monkeypatch.setattr(owner, method, lambda *args: spoil(original(*args)) if world.time > 0.1 else original(*args))
    monkeypatch.setattr(rollout, "TIME_LIMIT", 0.7)
    [score] = evaluate([Condition("demo", "torch")], 1, tasks=["bread_in_bowl"], workers=1)
    assert score["faults"] == 1


def test_the_score_does_not_depend_on_the_workers():
    alone, shared = (evaluate([Condition("demo", "torch")], 2, tasks=["bread_in_bowl"], workers=n) for n in (1, 2))
    assert alone == shared


def test_a_sweep_compares_each_ratio_with_the_fixed_length_that_infers_as_often(tmp_path):
    options = ["--task", "bread_in_bowl", "--episodes", 1, "--workers", 1, "--backend", "torch", "--json"]
    text = moh("sweep", "demo", *options, "--fixed-steps", 16, "--ratios", 1.1, "--plot", tmp_path / "sweep.png")
    equal, longest, ratio = rows = json.loads(text)["rows"]
    assert (longest["setting"], ratio["setting"]) == ("fixed 16", "gripper 1.1")
    assert ratio["against"]["equal"]["setting"] == equal["setting"] == f"fixed {round(ratio['mean_steps'])}"
    assert ratio["mean_inferences"] == pytest.approx(equal["mean_inferences"], abs=2)
    assert ratio["mean_inferences"] > longest["mean_inferences"]
    assert success_table(rows).row_count == 3 and (tmp_path / "sweep.png").stat().st_size


def test_data_gives_the_open_loop_error(tmp_path):
    moh("demos", tmp_path, "--episodes", 1, "--task", "bread_in_bowl", "--seed", 99)
    report = json.loads(moh_eval("--data", tmp_path, "--json"))
    assert report["episodes"] == 1
    assert report["error"]["joint1"][9] < report["still_error"]["joint1"][9] / 3


def test_bags_calibrate_a_bundle_and_show_the_error_of_each_cut(tmp_path, monkeypatch):
    monkeypatch.setattr("moh_ros.sweep.open_loop.MAX_CHUNKS", 60)
    moh("demos", tmp_path / "bags", "--episodes", 2, "--task", "bread_in_bowl", "--seed", 99)
    model = shutil.copytree(find_bundle("demo"), tmp_path / "model", ignore=shutil.ignore_patterns("cache"))
    write_manifest(model, read_manifest(model).model_copy(update={"grippers": {}, "consensus": Consensus()}))
    sweep = partial(moh, "sweep", model, "--data", tmp_path / "bags", "--backend", "torch", "--rule", "gripper")
    with pytest.raises(MohError, match="--calibrate"):
        sweep()
    rows = json.loads(sweep("--calibrate", "--fixed-steps", "3,20", "--ratios", "0.8,1.4", "--json"))["rows"]
    assert read_manifest(model).grippers == read_manifest("demo").grippers
    assert rows[0]["error"] < rows[1]["error"] and rows[2]["mean_steps"] < rows[3]["mean_steps"]
    low, high = rows[3]["against"]["interval"]
    assert low <= rows[3]["against"]["difference"] <= high and error_table(rows).row_count == 4


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--fixed-steps", "5,0"], "at least one step"),
        (["--fixed-steps", "25"], "has 24 steps"),
        (["--ratios", "1;2"], "numbers with commas"),
        (["--ratios", "nan"], "ratio"),
        (["--ratios", "none", "--fixed-steps", "none"], "nothing to sweep"),
        (["--min-steps", 24, "--ratios", 1], "no ratio has an effect"),
        (["--plot", "sweep.txt"], "plot format"),
        (["--calibrate"], "needs --data"),
    ],
)
def test_a_wrong_sweep_is_refused_before_it_runs(args, message):
    with pytest.raises(MohError, match=message):
        moh("sweep", "demo", *args)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--task", "fold the towel"], "valid: pour_milk"),
        (["--backend", "tpu"], "valid: auto"),
        (["--ratio", 0], "ratio"),
        (["--ratio", 1.2, "--fixed-steps", 8], "not both"),
        (["--fixed-steps", 31], "has 24 steps"),
        (["--min-steps", 25], "has 24 steps"),
        (["--min-horizons", 5], "has 4 horizons"),
        (["--rule", "level"], "'paper' or 'gripper'"),
        (["--latency-steps", 20], "under 20 steps"),
        (["--latency-steps", "nan"], "under 20 steps"),
        (["--spread", 9], "spread must be"),
        (["--plots", "here"], "--plots needs --data"),
        (["--data", ".", "--episodes", 3], "--episodes does not go with --data"),
        (["--video", __file__], "never overwritten"),
    ],
)
def test_a_wrong_option_is_refused_by_name(args, message):
    with pytest.raises(MohError, match=message):
        moh_eval(*args)
