import numpy as np
import pytest
import torch

from moh_ros.control.robot import load_robot
from moh_ros.data import messages
from moh_ros.data.bags.writer import BagWriter
from moh_ros.model.config import preset
from moh_ros.model.model import MohModel
from moh_ros.policy.bundle import save_bundle
from moh_ros.policy.manifest import Manifest, Scaling, TaskPrompt


@pytest.fixture(scope="session")
def write_episode():
    """40 steps of the simulated robot. Only the colour of the pictures says which way joint 1 turns."""
    robot = load_robot("sim")

    def write(path, direction, task="pour the milk", frames=range(40)):
        with BagWriter(path, robot.model_dump_json(), task) as bag:
            for step in range(40):
                now, pose = (step + 1) * 50_000_000, np.zeros(8)
                for camera in robot.cameras.values() if step in frames else ():
                    rgb = np.full((12, 16, 3), (120 + 100 * direction, 120 - 100 * direction, step), np.uint8)
                    bag.write(camera.topic, now, messages.image(now, rgb))
                pose[0] = direction * (step - 20) * 0.02
                bag.write("joint_states", now, messages.joint_state(now, robot.joint_names, pose + 1e-7 * (step % 2)))
                for group in robot.groups.values():
                    bag.write(group.command_topic, now, messages.command(pose[robot.columns(group)]))
        return path

    return write


@pytest.fixture(scope="session")
def demos(tmp_path_factory, write_episode):
    folder = tmp_path_factory.mktemp("demos")
    for index in range(6):
        write_episode(folder / f"episode_{index}", (-1) ** index)
    return folder


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A random model that takes a few milliseconds a step, for `--init`."""
    stack, vision = {"width": 16, "depth": 2, "mlp_width": 32}, {"kind": "conv", "image_size": 16, "channels": (8, 8)}
    config = preset("small", vision=vision, backbone=stack, expert=stack, heads=2, head_dim=8, horizons=(2, 4, 6))
    manifest = Manifest(
        model=config.with_options(vocabulary=1, head="flow", denoising_steps=2),
        cameras=("scene", "wrist"),
        prompt=TaskPrompt(instructions=("wave",)),
        state=Scaling.identity(8),
        actions=Scaling.identity(8),
    )
    torch.manual_seed(0)
    save_bundle(folder := tmp_path_factory.mktemp("tiny"), manifest, MohModel(manifest.model).state_dict().items())
    return str(folder)
