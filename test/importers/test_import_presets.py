import json
import shutil

import numpy as np
import pytest

from moh_ros import MohError, load_policy
from moh_ros.importers.presets import PRESETS
from moh_ros.policy.manifest import read_manifest
from moh_ros.policy.processor import model_space


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_leaves_nothing_to_assume_but_rope(checkpoint, name):
    preset = PRESETS[name]
    made = checkpoint(preset.kinds[-1], len(preset.horizons) > 1, preset.robot.dims)
    assert [line[:12] for line in made.load(preset=name).splitlines() if "Assumed" in line] == ["Assumed rope"]
    assert (read_manifest(made.bundle).embodiment is None) == ("libero" not in name)


def test_the_authors_libero_model_has_two_camera_slots_and_sees_no_state(checkpoint):
    (made := checkpoint(dims=(8, 7))).load(preset="pi05_moh_libero", cameras=("agent", "hand"))
    manifest = read_manifest(made.bundle)
    assert (manifest.model.expert_position, manifest.cameras) == (2 * 4 + 200, ("agent", "hand"))
    assert not manifest.prompt.with_state and not manifest.delta_dims


def test_options_beat_the_checkpoints_files_which_beat_the_preset(checkpoint, tmp_path):
    (made := checkpoint(gate=False, dims=(8, 8))).save()
    (made.folder / "config.json").write_text(json.dumps({"action_horizon": 16}))
    made.load(preset="pi05_droid")
    made.load(tmp_path / "other", preset="pi05_droid", horizons=(20,))
    assert [read_manifest(path).model.horizons for path in (made.bundle, tmp_path / "other")] == [(16,), (20,)]


def test_a_base_model_imports_without_statistics(checkpoint):
    (made := checkpoint(gate=False)).save()
    shutil.rmtree(made.folder / "assets")
    with pytest.raises(MohError, match="has none; name one with --stats"):
        made.load()
    assert "only to `moh train --init`" in made.load(preset="base")
    assert read_manifest(made.bundle).actions.scale == ((1,) * 32,)


def test_an_aloha_model_takes_and_gives_the_robots_own_values(checkpoint):
    (made := checkpoint("pi0", False, (14, 14))).save()
    shutil.copytree(made.stats_file.parent, made.folder / "assets" / "trossen")
    made.stats_file.write_text("another robot's")
    made.load(preset="pi0_aloha")
    space, state = model_space(read_manifest(made.bundle)), np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 1.0] * 2)
    state[13] = 0.25
    seen = space.state(state) * 2 + 0.5  # The grippers below are as openpi computes them.
    np.testing.assert_allclose(
        seen, [*[0.1, -0.2, -0.3, 0.4, 0.5, 0.6], 0.945653, *[0.1, -0.2, -0.3, 0.4, 0.5, 0.6], -0.513078], atol=1e-5
    )
    actions = space.targets(np.zeros((1, 32)), state)  # The model says 0.5 for every joint.
    np.testing.assert_allclose(actions, [[0.6, -0.3, -0.2, 0.9, 1.0, 1.1, 0.790087] * 2], atol=1e-5)
    np.testing.assert_allclose(space.labels(actions, state), 0, atol=1e-9)
    assert load_policy(made.bundle, "torch").manifest.serving.reset_pose == (0, -1.5, 1.5, 0, 0, 0)
