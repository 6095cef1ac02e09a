import json
import os
import sys
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # Small tensors, and several test processes on few cores.
if not Path("/dev/nvidiactl").exists():
    os.environ.setdefault("TRITON_INTERPRET", "1")  # Triton reads this when it is first imported.

# What `make interfaces` has built stands in for message packages that are not installed, in child processes too.
for package in (Path(__file__).parents[1] / "build" / "interfaces").glob("*/rosidl_generator_py/*/"):
    if not getattr(find_spec(package.name), "origin", None):  # The sources of moh_interfaces are a bare folder.
        sys.path.append(str(package.parent))
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(package.parent)]))

GOLDEN = Path(os.environ.get("MOH_GOLDEN", Path(__file__).parents[2] / "shared" / "golden"))
GOLDEN_CASES = ["pi05_moh", "pi05_moh_state", "pi05_plain", "pi0_moh", "pireg_moh"]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session", autouse=True)
def private_user_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("user_cache"))


@pytest.fixture(scope="session")
def load_golden(tmp_path_factory):
    """Imports a tiny checkpoint of the MoH authors' code, by name, and gives it with that code's outputs."""
    if not GOLDEN.is_dir():
        pytest.skip("the reference checkpoints are absent; MOH_GOLDEN names their folder")
    from PIL import Image

    from moh_ros.importers.convert import ImportOptions, import_checkpoint

    def load(name):
        folder, bundle = GOLDEN / name, tmp_path_factory.mktemp(name)
        case = SimpleNamespace(**json.loads((folder / "case.json").read_text()))
        case.checkpoint, case.tokenizer, case.bundle = folder / "checkpoint", GOLDEN / "tokenizer.model", bundle
        case.expected = dict(np.load(folder / "expected.npz"))
        case.images = {name: np.array(Image.open(folder / f"{name}.png").convert("RGB")) for name in case.cameras}
        case.resized = {name: pillow_letterbox(image, 224) for name, image in case.images.items()}
        options = ImportOptions(
            tokenizer=case.tokenizer,
            cameras=tuple(case.cameras),
            horizons=tuple(case.horizons),
            state_in_prompt=case.state_in_prompt,
            delta_dims=tuple(case.delta_dims),
        )
        import_checkpoint(case.checkpoint, bundle, options)
        case.predict = lambda policy, images=case.resized: policy.predict(
            images, case.expected["state"], case.prompt, case.expected.get("noise")
        )
        return case

    return load


@pytest.fixture(scope="session", params=GOLDEN_CASES)
def golden(request, load_golden):
    return load_golden(request.param)


def pillow_letterbox(image, size):
    from PIL import Image

    ratio = max(image.shape[:2]) / size
    small = Image.fromarray(image).resize((int(image.shape[1] / ratio), int(image.shape[0] / ratio)), Image.BILINEAR)
    square = Image.new("RGB", (size, size))
    square.paste(small, ((size - small.width) // 2, (size - small.height) // 2))
    return np.array(square)


ARMS = {  # Of example-robot-data: the URDF, a pose of the arm's joints, the gripper's joint, and the tool.
    "panda": (
        "panda_description/urdf/panda.urdf",
        {f"panda_joint{n}": value for n, value in enumerate([0, -0.3, 0, -2.3, 0, 2.0, 0.785], start=1)},
        "panda_finger_joint1",
        {"frame": "panda_hand", "xyz": [0, 0, 0.0965]},
    ),
    "ur5": (
        "ur_description/urdf/ur5_robot.urdf",
        {"shoulder_pan_joint": 0, "shoulder_lift_joint": -1.6, "elbow_joint": 1.7}
        | {"wrist_1_joint": -1.67, "wrist_2_joint": -1.57, "wrist_3_joint": 0},
        "jaw",
        {"frame": "tool0", "xyz": [0, 0, 0.1]},
    ),
    "so101": (
        "so_arm_description/urdf/so101.urdf",
        {"shoulder_pan": 0, "shoulder_lift": -0.3, "elbow_flex": 0.4, "wrist_flex": 0.8, "wrist_roll": 0},
        "gripper",
        "gripper_frame_link",
    ),
}


@pytest.fixture(scope="session")
def tooled_robot():
    """Makes the robot of one real URDF or, side by side, of two, with its `home` as a (2, joints) measurement."""
    from moh_ros.control.robot import Robot
    from moh_ros.geometry.description import read_joints
    from moh_ros.geometry.urdf import parse_xml, read_text

    folder = distribution("example-robot-data").locate_file("cmeel.prefix/share")

    def make(*arms, **fields):
        groups, sources, tools, home = {}, [], [], []
        for arm, prefix, y in zip(
            arms, *((("left_", "right_"), (0.5, -0.5)) if arms[1:] else ([""], [0])), strict=True
        ):
            file, pose, gripper, tool = ARMS[arm]
            urdf = str(folder / "example-robot-data" / "robots" / file)
            known, rates = (
                read_joints(parse_xml(read_text(urdf), urdf), urdf),
                {"velocity": 2, "acceleration": 9, "jerk": 900},
            )
            joints = {prefix + name: {"min": known[name].lower, "max": known[name].upper, **rates} for name in pose}
            joints[prefix + gripper] = {"min": 0, "max": 0.04, "gripper": True, **rates}
            groups[prefix + "arm"] = {"controller": prefix + "arm", "output": "forward_position", "joints": joints}
            sources.append({"urdf": urdf, "prefix": prefix, "xyz": [0, y, 0]})
            tools.append(
                {"frame": prefix + tool} if isinstance(tool, str) else tool | {"frame": prefix + tool["frame"]}
            )
            home += [*pose.values(), 0.04]
        cameras = {name: {"topic": name} for name in ("scene", "wrist")}
        data = {"name": arms[0], "cameras": cameras, "groups": groups, "description": sources, "tool": tools}
        return Robot.parse(data | fields, "test"), np.array([home, np.zeros(len(home))])

    return make
