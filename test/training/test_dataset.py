import os
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from moh_ros.data.discovery import find_sources
from moh_ros.data.episodes import DataLayout
from moh_ros.errors import MohError
from moh_ros.model.config import preset
from moh_ros.policy.bundle import Bundle, load_bundle
from moh_ros.policy.manifest import Scaling, TaskPrompt
from moh_ros.policy.processor import Processor, letterbox, model_space
from moh_ros.training import batches
from moh_ros.training.dataset import CacheFormat, load_dataset
from moh_ros.training.initialization import choose_cameras, make_manifest


def load(folder, cache, workers=1):
    sources = find_sources([folder])
    return load_dataset(sources, CacheFormat(sources[0].layout(), 16), cache, workers)


@pytest.fixture(scope="module")
def dataset(demos, tmp_path_factory):
    return load(demos, tmp_path_factory.mktemp("cache"), workers=2)


@pytest.fixture(scope="module")
def manifest(dataset):
    return make_manifest(preset("small"), dataset, np.arange(len(dataset)), None)


def test_frames_and_chunks_belong_to_their_steps(dataset):
    steps = np.array([3, 40 + 38])
    frames = dataset.frames(steps)
    assert frames[:, 0, 8, 8].tolist() == [[220, 20, 3], [20, 220, 38]] and not frames[:, :, 0].any()
    chunks, recorded = dataset.chunks(steps, 3)
    assert chunks[..., 0] == pytest.approx(0.02 * np.array([[-16, -15, -14], [-19, -19, -19]]))
    assert recorded.tolist() == [[True] * 3, [True, True, False]]


def test_a_model_with_another_resize_gets_its_own_pixels_once(demos, tiny, tmp_path):
    bundle = load_bundle(tiny)
    update = {"resize": "lerobot_0.4", "prompt": TaskPrompt(instructions=("pour the milk",))}
    processor = Processor(replace(bundle, manifest=bundle.manifest.model_copy(update=update)))
    [source], raw = find_sources([demos / "episode_0"]), []
    source.read(source.layout(), raw.append)
    load_dataset([source], CacheFormat(source.layout(), 16), tmp_path)
    form = CacheFormat(source.layout(), 16, "lerobot_0.4")
    stored = load_dataset([source], form, tmp_path).encode(processor, 3)
    assert np.array_equal(stored.pixels, [letterbox(image, 16, "lerobot_0.4") for image in raw[3].values()])


def test_whole_episodes_are_held_out(dataset):
    training, held = dataset.split(0.34)
    assert len(held) == 80 and len(training) == 160
    assert not set(dataset.episodes_of(held)) & set(dataset.episodes_of(training))
    assert len(dataset.split(0.99)[0]) == 40


def test_a_bad_episode_is_named_and_the_cache_follows_the_files(tmp_path, write_episode, caplog):
    write_episode(tmp_path / "data/gap", 1, frames=[*range(10), *range(30, 40)])
    with pytest.raises(MohError, match=r"no episode can be used.*a gap"):
        load(tmp_path / "data", tmp_path / "cache")
    good = write_episode(tmp_path / "data/good", 1)
    assert load(tmp_path / "data", tmp_path / "cache").names == [str(good)]
    assert "data/gap: a gap at" in caplog.text and "camera scene" in caplog.text
    [frames] = (tmp_path / "cache").glob("*.frames")
    written = frames.stat().st_mtime_ns
    assert load(tmp_path / "data", tmp_path / "cache").states[0, 0] < 0 and frames.stat().st_mtime_ns == written
    good.rename(tmp_path / "aside")
    write_episode(good, -1)
    assert load(tmp_path / "data", tmp_path / "cache").states[0, 0] > 0


@pytest.mark.parametrize(("suffix", "size"), [("frames", 100), ("npz", 100), ("npz", 0)])
def test_a_truncated_cache_file_is_made_again_and_a_killed_runs_is_cleared(demos, tmp_path, suffix, size):
    before = load(demos / "episode_0", tmp_path).episode_frames(0)
    os.truncate(next(tmp_path.glob(f"*.{suffix}")), size)
    (orphan := tmp_path / f"{'0' * 32}.frames").touch()
    assert np.array_equal(load(demos / "episode_0", tmp_path).episode_frames(0), before) and not orphan.exists()


def test_episodes_that_their_dataset_sets_aside_are_the_held_out_ones(demos, tmp_path):
    sources = [replace(source, held_out=index == 1) for index, source in enumerate(find_sources([demos])[:3])]
    dataset = load_dataset(sources, CacheFormat(sources[0].layout(), 16), tmp_path, 1)
    assert dataset.split(0.05)[1].tolist() == list(range(40, 80)) and not len(dataset.split(0)[1])


def test_still_joints_are_named_and_statistics_are_kept_only_while_they_fit(dataset, manifest, caplog):
    def statistics_after(state):
        init = SimpleNamespace(manifest=manifest.model_copy(update={"state": state}))
        return make_manifest(manifest.model, dataset, np.arange(len(dataset)), init).state

    centre, scale = np.array(manifest.state.centre), np.array(manifest.state.scale)
    assert statistics_after(near := Scaling.of(centre, 2 * scale)) == near
    assert "no spread in joint2, joint3" in caplog.text and "joint1" not in caplog.text
    assert statistics_after(Scaling.of(centre, scale / 50)) == manifest.state
    assert "far outside the statistics of --init in joint1," in caplog.text


def test_a_wrist_camera_goes_to_a_wrist_slot():
    theirs = SimpleNamespace(cameras=("base_0_rgb", "left_wrist_0_rgb", "right_wrist_0_rgb"), model=preset("pi05"))
    layout = choose_cameras(DataLayout(("gripper", "front"), None), SimpleNamespace(manifest=theirs))
    assert layout.cameras == ("front", "gripper")


def test_still_dimensions_do_not_blow_up(dataset, manifest):
    space, state = model_space(manifest), dataset.states[5]
    assert manifest.delta_dims == tuple(range(7))
    assert np.abs(space.state(state + 0.01)).max() < 2
    assert np.abs(space.labels(dataset.chunks(np.array([5]), 30)[0], state)[..., 1:]).max() < 0.01
    [scale] = manifest.actions.scale
    moves = dataset.chunks(np.arange(len(dataset)), 24)[0][..., 0] - dataset.states[:, :1]
    assert scale[0] == pytest.approx(moves.std(), rel=0.01)


def test_a_batch_is_the_same_however_it_is_shared_resumed_or_stored(dataset, manifest, monkeypatch):
    def stream(start, share=slice(8), resident=False):
        frames = batches.FrameLoader(dataset, torch.device("cpu"), resident)
        assert (frames.resident is not None) == resident
        processor = Processor(Bundle(Path(), manifest, None))
        return batches.BatchLoader(frames, processor, 8, share, np.arange(50, 62), 1, 1).starting_at(start)

    monkeypatch.setattr(batches, "_free_bytes", lambda device: 2**30)
    whole = stream(0)
    first, second = next(whole), next(whole)
    halves = [next(stream(1, slice(0, 4))), next(stream(1, slice(4, 8), resident=True))]
    for name, tensor in second.items():
        torch.testing.assert_close(tensor, torch.cat([half[name] for half in halves]))
    assert len(torch.cat([first["state"], second["state"][:4]])[:, 0].unique()) == 12


def test_augmentation_is_mild_and_nothing_at_strength_zero():
    ramp = torch.arange(32, dtype=torch.uint8) * 3 + 60
    pixels = torch.stack([*torch.meshgrid(ramp, ramp, indexing="ij"), torch.full((32, 32), 90)], -1).expand(
        8, 2, -1, -1, -1
    )

    def change(strength):
        matrices = map(torch.from_numpy, batches.draw_augmentation(np.random.default_rng(0), (8, 2), strength))
        return (batches.apply_augmentation(pixels.byte(), *matrices) - pixels).abs().mean()

    assert change(0) < 1e-3 and 5 < change(1) < 30
