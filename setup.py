"""One description for colcon and for pip."""

from pathlib import Path
from xml.etree import ElementTree

from setuptools import find_packages, setup

PACKAGE = ElementTree.parse("package.xml")

# Community-built wheels of ROS 2 Kilted, for machines without ROS. Never install them beside a ROS distribution.
ROS_WHEELS = [
    "ros-rclpy[fastrtps]==9.1.2",
    "ros-diagnostic-msgs==5.5.1",
    "ros-sensor-msgs==5.5.1",
    "ros-std-srvs==5.5.1",
    "ros-trajectory-msgs==5.5.1",
    "ros-visualization-msgs==5.5.1",
]
POLICY = ["torch>=2.6", "safetensors>=0.4", "sentencepiece>=0.2", "huggingface_hub>=0.26"]
ONNX = [*POLICY, "onnx>=1.17", "onnx-ir>=0.1.10", "onnxscript>=0.5", "onnxruntime>=1.20"]
SIM = ["mujoco>=3.3", "pillow"]
REPORT = ["jinja2>=3.1", "plotly>=5.20"]
DATASET = ["pyarrow", "av"]
EXTRAS = {
    "policy": POLICY,
    "onnx": ONNX,
    "tensorrt": [*ONNX, "tensorrt-rtx>=1.2"],
    "sim": SIM,
    "report": REPORT,
    "train": [*POLICY, *REPORT, *DATASET, "accelerate>=1.0", "tensorboard", "matplotlib"],
    "dataset": DATASET,
    "lerobot": [*POLICY, "lerobot[dataset,diffusion,smolvla]>=0.7,<0.8"],
    "serve": [*POLICY, "websockets>=14", "msgpack"],
    "demo": [*ONNX, *SIM, *REPORT, *ROS_WHEELS],
    "dev": [
        "pytest",
        "pytest-rerunfailures",
        "pytest-xdist",
        "hypothesis",
        "dm-tree",
        "example-robot-data>=4.4",
        "playwright",  # It drives the system's Chromium, and downloads no browser.
        "ruff",
        "mypy",
        "import-linter",
        "types-PyYAML",
        "ros-test-msgs==2.3.0",
        # These build test/interfaces.
        "ros-ament-cmake==2.7.3",
        "ros-ament-cmake-include-directories==2.7.3",
        "ros-ament-cmake-ros-core==0.14.5",
        "ros-ament-package==0.17.2",
    ],
}


def shared(*patterns: str) -> list[tuple[str, list[str]]]:
    """Files to install under share/moh_ros. A bundle's cache belongs to the machine that built it."""
    files = [path for pattern in patterns for path in sorted(Path().glob(pattern)) if path.is_file()]
    return [(f"share/moh_ros/{path.parent}", [str(path)]) for path in files if "cache" not in path.parts]


setup(
    name="moh_ros",
    version=PACKAGE.findtext("version"),
    description=PACKAGE.findtext("description"),
    license=PACKAGE.findtext("license"),
    python_requires=">=3.10",
    packages=find_packages(include=["moh_ros*"]),
    package_data={"": ["*.xml", "*.html", "*.j2", "*.css", "*.js", "*.json", "*.yaml"]},
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/moh_ros"]),
        ("share/moh_ros", ["package.xml"]),
        *shared("launch/*.py", "config/**/*", "models/demo/**/*", "resource/*.dsv", "benchmarks/baselines.py"),
    ],
    install_requires=[
        "numpy>=1.21",
        "opencv-python-headless>=4.8",
        "pin>=2.7",
        "pydantic>=2.7",
        "ruamel.yaml>=0.17",
        "pyyaml",
        "rich",
        "rosbags>=0.11.9,<0.12",
        "ruckig>=0.14",
        "scipy>=1.8",
        "typer>=0.12",
    ],
    extras_require=EXTRAS,
    entry_points={
        "console_scripts": [
            "moh = moh_ros.cli.main:main",
            *(f"moh_{node} = moh_ros.ros.main:main" for node in ("policy", "streamer", "episodes", "sim", "recorder")),
        ]
    },
)
