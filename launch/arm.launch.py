"""The processes that `moh launch` would run, as launch actions."""

import json
import subprocess
from functools import partial
from pathlib import Path

from launch.actions import DeclareLaunchArgument, GroupAction, IncludeLaunchDescription, OpaqueFunction, Shutdown
from launch.events.process import ProcessExited
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.substitutions import ExecutableInPackage
from launch_ros.utilities import prefix_namespace

from launch import Action, LaunchContext, LaunchDescription
from moh_ros.ros.arguments import ARGUMENTS, LOST_RECORDING, ends_launch

# Command-line arguments that `ros2 launch` reads itself.
LAUNCH_OPTIONS = ("launch-prefix", "sigterm_timeout", "sigkill_timeout", "emulate_tty")
PARAMETERS = ("home_pose", "rest_time", "camera_rate", "controllers")  # An include passes these on too.


def on_exit(node: str, event: ProcessExited, context: LaunchContext) -> list[Action]:
    if context.is_shutdown and event.returncode == LOST_RECORDING:
        raise RuntimeError(f"{node} could not write all its bags")
    if context.is_shutdown or not ends_launch(node, event.returncode):
        return []
    if event.returncode:  # Only an exception makes `ros2 launch` fail.
        raise RuntimeError(f"{node} ended with status {event.returncode}")
    return [Shutdown(reason=f"{node} has finished")]


def is_top_level(context: LaunchContext) -> bool:
    """Whether `ros2 launch` was given this file, and not one that includes it."""
    root = getattr(context.locals.event, "launch_description", LaunchDescription())
    includes = [entity for entity in root.entities if isinstance(entity, IncludeLaunchDescription)]
    return any(Path(entity.launch_description_source.location) == Path(__file__) for entity in includes)


def nodes(context: LaunchContext) -> list[Action]:
    given = context.launch_configurations
    names = [name for name in given if name in (*ARGUMENTS, *PARAMETERS) or name.startswith("consensus.")]
    words = [f"{name}:={given[name]}" for name in names]
    if is_top_level(context):  # Then every argument is meant for this file, and a mistyped one is refused.
        words += [word for word in context.argv if not word.startswith(LAUNCH_OPTIONS)]
    if pushed := given.get("ros_namespace"):  # The parameter file is matched against the nodes' full names.
        words.append(f"namespace:={prefix_namespace(pushed, given.get('namespace') or None)}")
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
    # Declared last and in a scope of their own, so that a default is never taken for an argument that was given.
    return LaunchDescription([OpaqueFunction(function=nodes), GroupAction(arguments)])
