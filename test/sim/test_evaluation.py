"""The shipped policy in closed loop, through the command line and the executor."""

import json
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from moh_ros.cli.main import build_app
from moh_ros.errors import MohError
from moh_ros.policy.consensus import Consensus
from moh_ros.policy.policy import Policy
from moh_ros.sim import evaluation
from moh_ros.sim.evaluation import Condition, evaluate
from moh_ros.sim.success import TASKS
from moh_ros.sim.world import World, shared_world


def moh(*args):
    return CliRunner().invoke(build_app(), list(map(str, args)), catch_exceptions=False).stdout


def moh_eval(*args):
    return moh("eval", "demo", "--backend", "torch", *args)


def test_the_shipped_policy_does_every_task_without_standing_still():
    score = json.loads(moh_eval("--episodes", 3, "--seed", 5, "--workers", 1, "--json"))
    assert score["tasks"] == {task: {"successes": 3, "episodes": 3, "failed": []} for task in TASKS}
    assert score["mean_steps"] >= 8.5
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
    monkeypatch.setattr(evaluation, "TIME_LIMIT", 0.7)
    [score] = evaluate([Condition("demo", "torch")], 1, tasks=["bread_in_bowl"], workers=1)
    assert score["faults"] == 1


def test_the_score_does_not_depend_on_the_workers():
    alone, shared = (evaluate([Condition("demo", "torch")], 2, tasks=["bread_in_bowl"], workers=n) for n in (1, 2))
    assert alone == shared


def test_data_gives_the_open_loop_error(tmp_path):
    moh("demos", tmp_path, "--episodes", 1, "--task", "bread_in_bowl", "--seed", 99)
    report = json.loads(moh_eval("--data", tmp_path, "--json"))
    assert report["episodes"] == 1
    assert report["error"]["joint1"][9] < report["still_error"]["joint1"][9] / 3


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--task", "fold the towel"], "valid: pour_milk"),
        (["--backend", "tpu"], "valid: auto"),
        (["--ratio", 0], "ratio"),
        (["--ratio", 1.2, "--fixed-steps", 8], "not both"),
        (["--fixed-steps", 31], "has 30 steps"),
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
