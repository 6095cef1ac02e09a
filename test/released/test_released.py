"""What users stored with the first release still opens whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from moh_ros import load_policy
from moh_ros.control.robot import load_robot
from moh_ros.data.discovery import find_sources
from moh_ros.policy.bundle import load_bundle
from moh_ros.policy.calibration import read_input_ranges
from moh_ros.report import summary
from moh_ros.report.page import write_report
from moh_ros.report.reading import read_run
from moh_ros.schema import read_yaml

HERE = Path(__file__).parent
ARRAYS = dict(np.load(HERE / "expected.npz"))
EXPECTED = json.loads((HERE / "expected.json").read_bytes())


def assert_holds(whole, part, where=""):
    """Each value in `part` is in `whole`, which may have more keys. None is the same as absent."""
    if not isinstance(part, dict):
        assert whole == part, where
        return
    for key, value in part.items():
        assert_holds(whole.get(str(key)), value, f"{where}.{key}")


@pytest.mark.parametrize(("name", "backend"), [("aloha", "torch"), ("lerobot", "torch"), ("small", "onnx")])
def test_a_bundle_gives_the_same_actions(tmp_path, name, backend):
    folder = shutil.copytree(HERE / "bundles" / name, tmp_path / name)
    policy, random = load_policy(folder, backend), np.random.RandomState(0)
    manifest = policy.manifest
    assert_holds(manifest.model_dump(mode="json"), json.loads((folder / "manifest.json").read_bytes()))
    images = {camera: random.randint(0, 256, (30, 40, 3)).astype(np.uint8) for camera in policy.cameras}
    state = random.uniform(0, 1, manifest.state.dims)
    noise = random.standard_normal((manifest.model.chunk_steps, manifest.model.action_dim))
    chunk = policy.predict(images, state, "pour the milk", noise)
    for field in ("actions", "disagreement"):
        wanted = ARRAYS[f"{name}.{field}"]
        np.testing.assert_allclose(getattr(chunk, field), wanted, rtol=0, atol=1e-4 * np.abs(wanted).max())


def test_fp8_scales_still_belong_to_their_weights():
    stored = json.loads((HERE / "bundles/small/fp8.json").read_bytes())
    assert read_input_ranges(load_bundle(HERE / "bundles/small")) == stored["input_ranges"]


@pytest.mark.parametrize("name", EXPECTED["bags"])
def test_a_bag_gives_the_same_episode(name):
    [source], frames = find_sources([HERE / "bags" / name]), []
    episode = source.read(layout := source.layout(), frames.append)
    np.testing.assert_allclose(episode.states, ARRAYS[f"{name}.states"], rtol=0, atol=1e-6)
    np.testing.assert_allclose(episode.actions, ARRAYS[f"{name}.actions"], rtol=0, atol=1e-6)
    sums = [[frame[camera].sum() for camera in layout.cameras] for frame in frames[episode.first_frame :]]
    np.testing.assert_array_equal(sums[: len(episode.states)], ARRAYS[f"{name}.frames"])
    assert set(episode.instructions) == {EXPECTED["bags"][name]["instruction"]}


@pytest.mark.parametrize("name", EXPECTED["bags"])
def test_a_bag_gives_the_same_report(tmp_path, name):
    run, wanted = read_run(HERE / "bags" / name), dict(EXPECTED["bags"][name])
    write_report(HERE / "bags" / name, tmp_path / "report.html", None)
    assert wanted.pop("instruction") in (tmp_path / "report.html").read_text("utf-8")
    report = {
        "facts": summary.facts(run),
        "outcomes": summary.outcomes(run),
        "figures": {figure.label: [figure.value, figure.detail] for figure in summary.figures(run)},
        "steps": [chunk.steps for chunk in run.chunks],
        "notes": run.notes,
    }
    if name == "rollout":  # That release counted the wait for the first chunk, its only one, as a hold.
        wanted["figures"] = wanted["figures"] | {"Holds": ["0", "0.00 s in all"]}
        assert f"{run.events.states[0].end - run.events.states[0].start:.2f}" == "0.04"
    assert_holds(report, wanted)


def test_a_whole_robot_file_gives_the_same_robot():
    assert_holds(load_robot(HERE / "robots/whole.yaml").model_dump(mode="json"), EXPECTED["robots"]["whole"])


@pytest.mark.parametrize("base", ["aloha", "fr3", "sim", "sim_trajectory", "so101", "ur5e"])
def test_a_file_with_a_base_keeps_its_own_values(base):
    own = read_yaml(path := HERE / "robots" / f"{base}.yaml")
    assert own.pop("base") == base
    assert_holds(load_robot(path).model_dump(mode="json"), own)
