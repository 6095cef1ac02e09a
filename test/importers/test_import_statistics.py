"""What an import reads in the statistics: whether actions are relative, and what hardly varied."""

import numpy as np
import pytest

from moh_ros import MohError, load_policy
from moh_ros.policy.manifest import read_manifest

ARM = {"rate": 30, "action_space": "joint_position", "joints": tuple("abcdefg")}
JOINTS = (0, 1, 2, 3, 4, 5)


def measured(checkpoint, kind, relative, unit=1.0, change=lambda states, actions: None):
    """A checkpoint with the statistics of slow random motion about a pose, in chunks of 50 steps."""
    random, time = np.random.default_rng(0), np.arange(20_000)[:, None, None]
    motion = np.sin(time * random.uniform(0.003, 0.02, (7, 4)) + random.uniform(0, 6, (7, 4))).mean(-1)
    states = unit * (np.array([0, -0.6, 0.05, -2.2, 0, 1.9, 0.5]) + 0.6 * motion)
    actions = np.stack([np.roll(states, -step, 0) for step in range(1, 51, 7)], 1)[:-50]
    change(states := states[:-50], actions)
    actions[..., list(relative)] -= states[:, None, list(relative)]
    made = checkpoint(kind, gate=False)
    for name, values in (("state", states), ("actions", actions.reshape(-1, 7))):
        rows = (values.mean(0), values.std(0), *np.quantile(values, [0.01, 0.99], axis=0))
        made.stats[name] = dict(zip(("mean", "std", "q01", "q99"), map(list, rows), strict=True))
    return made


@pytest.mark.parametrize(("kind", "unit"), [("pi05", 1), ("pi0", 57.3)])
@pytest.mark.parametrize("relative", [(), JOINTS, (*JOINTS, 6)])
def test_the_statistics_tell_which_actions_are_relative(checkpoint, kind, unit, relative):
    made = measured(checkpoint, kind, relative, unit)
    said = made.load(**ARM)
    assert read_manifest(made.bundle).delta_dims == relative and "Assumed delta" not in said and "Warning" not in said


def test_where_they_do_not_tell_the_user_must(checkpoint):
    def command_the_gripper_in_other_units(states, actions):
        actions[..., 6] *= 100

    made = measured(checkpoint, "pi05", JOINTS, change=command_the_gripper_in_other_units)
    with pytest.raises(MohError, match=r"does not tell whether the actions are relative.*--delta-dims"):
        made.load(**ARM)
    made.load(**ARM, delta_dims=JOINTS)
    assert read_manifest(made.bundle).delta_dims == JOINTS


def test_the_user_overrules_them_and_is_told(checkpoint):
    made = measured(checkpoint, "pi0", JOINTS)
    assert "look as if --delta-dims were 0,1,2,3,4,5" in made.load(**ARM, delta_dims=())
    assert read_manifest(made.bundle).delta_dims == ()


def test_a_preset_does_not_overrule_them(checkpoint):
    made = checkpoint(gate=False, dims=(8, 8))
    made.stats = {"state": {"q01": [1] * 8, "q99": [2] * 8}, "actions": {"q01": [-0.2] * 8, "q99": [0.2] * 8}}
    with pytest.raises(MohError, match=r"by preset pi05_droid, actions 0,1,.* are absolute, but"):
        made.load(**ARM | {"joints": tuple("abcdefgh")}, preset="pi05_droid")


@pytest.mark.parametrize("kind", ["pi05", "pi0"])
@pytest.mark.parametrize("relative", [(), JOINTS])
def test_a_joint_that_stood_still_is_named_and_cannot_upset_the_model(checkpoint, kind, relative):
    def hold(states, actions):
        states[:, 3] = actions[..., 3] = 1.5

    made = measured(checkpoint, kind, relative, change=hold)
    assert "state dimension 3 (d) hardly varied" in made.load(**ARM)
    policy, frame = load_policy(made.bundle, "torch"), np.zeros((8, 8, 3), np.uint8)
    trained, off = (
        policy.predict(dict.fromkeys(policy.cameras, frame), [0, 0, 0, d, 0, 2, 0], "go", np.zeros((50, 32)))
        for d in (1.5, 1.52)
    )
    np.testing.assert_array_equal(off.normalized_actions, trained.normalized_actions)
    assert off.actions[0, 3] == pytest.approx(1.52 if relative else 1.5, abs=1e-3)
