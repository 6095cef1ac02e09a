"""The whole loop with the real `lerobot`: bags, `moh dataset`, `lerobot-train`, and its checkpoint as a model.

SmolVLA downloads the real SmolVLM2, so it runs only with MOH_TEST_SMOLVLA=1.
"""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from moh_ros.control.robot import load_robot
from moh_ros.data.bag_source import BagSource
from moh_ros.data.export import export_dataset
from moh_ros.data.labels import add_label
from moh_ros.policy.deployment import Deployment

pytest.importorskip("lerobot", reason="needs the extra `lerobot`, on Python 3.12 or later")

ROBOT = load_robot("so101")
SMALL = {
    "act": "chunk_size=12 n_action_steps=8 dim_model=32 dim_feedforward=32 pretrained_backbone_weights=null",
    "diffusion": "horizon=16 n_action_steps=8 down_dims=[16,32] num_inference_steps=5 pretrained_backbone_weights=null",
    "smolvla": "chunk_size=8 n_action_steps=8 load_vlm_weights=true num_vlm_layers=4 "
    "resize_imgs_with_padding=[128,128]",
}


@pytest.fixture(scope="module")
def root(tmp_path_factory, write_bag):
    root = tmp_path_factory.mktemp("lerobot")
    write_bag(root / "bags/a", ROBOT, "wave")
    add_label(write_bag(root / "bags/b", ROBOT, "grüßen", ending="stopped"), "success")
    export_dataset([root / "bags"], root / "dataset")
    return root


def replay(bag):
    source, frames = BagSource(bag), []
    episode = source.read(source.layout(), frames.append)
    return episode, frames[episode.first_frame :][: len(episode.states)]


def test_lerobot_loads_the_values_of_the_bags_and_can_edit_the_dataset(root):
    from lerobot.datasets.dataset_tools import delete_episodes
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    dataset = LeRobotDataset("lab/test", root / "dataset", video_backend="pyav")
    items = (dataset[index] for index in range(len(dataset)))
    for number, name in enumerate("ab"):
        episode, frames = replay(root / "bags" / name)
        for step, (images, item) in enumerate(zip(frames, items, strict=False)):
            np.testing.assert_array_equal(item["observation.state"], episode.states[step].astype("f4"))
            np.testing.assert_array_equal(item["action"], episode.actions[step].astype("f4"))
            assert (item["task"], item["episode_index"]) == (episode.instructions[step], number)
            assert (item["intervention"], item["next.success"]) == (name == "a", (name, step) == ("b", len(frames) - 1))
            for camera, pixels in images.items():
                assert abs(255 * item[f"observation.images.{camera}"].permute(1, 2, 0).numpy() - pixels).mean() < 2
    assert next(items, None) is None
    rest = delete_episodes(dataset, [0], root / "rest")
    np.testing.assert_allclose(rest.meta.stats["action"]["mean"], episode.actions.mean(0), rtol=1e-5)


@pytest.mark.parametrize("kind", SMALL)
def test_a_policy_gives_the_same_actions_through_us_as_through_lerobot(root, kind):
    from lerobot.configs.policies import PreTrainedConfig
    from lerobot.inference.sync import SyncInferenceEngine
    from lerobot.policies.factory import get_policy_class, make_pre_post_processors

    if kind == "smolvla" and not os.environ.get("MOH_TEST_SMOLVLA"):
        pytest.skip("set MOH_TEST_SMOLVLA=1")
    options = [f"policy.{option}" for option in f"type={kind} push_to_hub=false {SMALL[kind]}".split()]
    options += [
        "dataset.repo_id=lab/test",
        "dataset.root=dataset",
        "dataset.video_backend=pyav",
        "trackio.enable=false",
    ]
    options += [
        f"output_dir={kind}",
        "steps=1",
        "batch_size=1" if kind == "smolvla" else "batch_size=2",
        "num_workers=0",
    ]
    train = [sys.executable, "-m", "lerobot.scripts.lerobot_train", *(f"--{option}" for option in options)]
    subprocess.run(train, cwd=root, check=True)
    folder = root / kind / "checkpoints/last/pretrained_model"

    episode, frames = replay(root / "bags/a")
    config = PreTrainedConfig.from_pretrained(folder)
    policy = get_policy_class(kind).from_pretrained(folder)
    engine = SyncInferenceEngine(policy, *make_pre_post_processors(config, folder), {}, [], "wave", config.device, "")
    theirs = []
    for step in range(16):
        frame = {f"observation.images.{name}": pixels for name, pixels in frames[step].items()}
        torch.manual_seed(step)
        theirs.append(engine.get_action(frame | {"observation.state": episode.states[step].astype("f4")}).numpy())
    del engine, policy

    saved = (folder / "config.json").read_text()  # As by default. These must not be fetched for a trained policy.
    (folder / "config.json").write_text(saved.replace('backbone_weights": null', 'backbone_weights": "unknown"'))
    deployment = Deployment("so101", str(folder))
    runner = deployment.load("auto")
    measured = [np.stack([joints, 0 * joints]) for joints in deployment.space.targets(episode.states, None)]
    for step in (0, 8):
        earlier = [(frames[step - 1], measured[step - 1])] if step and deployment.history else []
        ours = runner.infer(frames[step], measured[step], "wave", deployment.model.consensus, [[step]], earlier)
        np.testing.assert_array_equal(ours.chunk.actions[: len(ours.targets)], theirs[step : step + 8])
    if deployment.history:
        forgetful = runner.infer(frames[8], measured[8], "wave", deployment.model.consensus, [[8]])
        assert abs(forgetful.chunk.actions - theirs[8:]).max() > 1e-3
