from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from moh_ros.policy.bundle import load_bundle
from moh_ros.policy.processor import Processor
from moh_ros.training.grippers import with_consensus

COMMANDS = np.repeat([0.04, 0.0], 10)


def calibrate(commands, measured, init=None):
    """The arm's joints sag far behind their commands, which must not pass for a grasp."""
    arm = np.tile(COMMANDS, (7, 1))
    dataset = SimpleNamespace(
        actions=np.vstack([arm, commands]).T,
        states=np.vstack([arm + 0.02, measured]).T,
        layout=SimpleNamespace(delta_dims=tuple(range(7))),
    )
    return with_consensus(load_bundle("demo").manifest, dataset, init)


@pytest.mark.parametrize("sign", [1, -1])
def test_an_object_in_the_hand_tells_which_way_it_opens(sign):
    manifest = calibrate(sign * COMMANDS, sign * np.maximum(COMMANDS, 0.01))
    assert (manifest.grippers, manifest.consensus.rule) == ({7: sign}, "gripper")
    actions = np.zeros((24, 16))
    actions[:, 7] = sign * np.repeat([1, -1], [4, 20])
    outputs = SimpleNamespace(actions=actions, disagreement=None, gate_weights=None)
    chunk = Processor(replace(load_bundle("demo"), manifest=manifest)).decode(outputs, np.zeros(8))
    assert chunk.is_open.tolist() == [True] * 4 + [False] * 20


@pytest.mark.parametrize("commands", [COMMANDS, np.full(20, 0.04)], ids=["no squeeze", "still"])
def test_without_a_grasp_the_papers_rule_is_the_default(commands):
    manifest = calibrate(commands, commands + 1e-4)
    assert (manifest.grippers, manifest.consensus.rule) == ({}, "paper")


def test_a_tuned_checkpoint_keeps_its_rule():
    init = SimpleNamespace(manifest=calibrate(COMMANDS, COMMANDS))
    manifest = calibrate(COMMANDS, np.maximum(COMMANDS, 0.01), init)
    assert (manifest.grippers, manifest.consensus.rule) == ({7: 1}, "paper")
