"""The processes that `moh launch` would run, as launch actions."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch.events.process import ProcessExited
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.substitutions import ExecutableInPackage

from launch import Action, LaunchContext, LaunchDescription
from moh_ros.ros.bringup.arguments import ARGUMENTS, LOST_RECORDING, ends_launch


def on_exit(node: str, event: ProcessExited, context: LaunchContext) -> list[Action]:
    if context.is_shutdown and event.returncode == LOST_RECORDING:
        raise RuntimeError(f"{node} could not write all its bags")
    if context.is_shutdown or not ends_launch(node, event.returncode):
        return []
    if event.returncode:  # Only an exception makes `ros2 launch` fail.
        raise RuntimeError(f"{node} ended with status {event.returncode}")
    return [Shutdown(reason=f"{node} has finished")]


def nodes(context: LaunchContext) -> list[Action]:
    given = context.launch_configurations
    words = [f"{name}:={value}" for name, value in given.items() if name in ARGUMENTS or name.startswith("consensus.")]
    if any(Path(word).name == Path(__file__).name for word in sys.argv):  # Not included, so every argument is ours.
        words += context.argv
    # `ros2` runs in the system's interpreter, and the nodes' libraries may be in a venv.
    moh = ExecutableInPackage("moh", "moh_ros").perform(context)
    plan = subprocess.run([moh, "launch", "--plan", *words], capture_output=True, text=True, check=False)
    if plan.returncode:
        raise RuntimeError(plan.stderr.strip())
    return [
        Node(
            package="moh_ros",
            executable=process["node"],
            namespace=process["namespace"] or None,
            parameters=[
                {name: ParameterValue(value, value_type=type(value)) for name, value in process["parameters"].items()}
            ],
            output="screen",
            on_exit=partial(on_exit, process["node"]),
        )
        for process in json.loads(plan.stdout)
    ]


def generate_launch_description() -> LaunchDescription:
    arguments = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    return LaunchDescription([*arguments, OpaqueFunction(function=nodes)])
