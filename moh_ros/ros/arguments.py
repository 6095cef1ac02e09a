"""The launch arguments. The launch file imports this in `ros2`'s interpreter, so it needs only the standard library."""

import signal

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
REFUSED = 2  # The exit status of a node that refuses its parameters or its surroundings.
LOST_RECORDING = 3  # The exit status of a recorder that could not write every message.
INTERRUPTED = 130  # That of a run that a signal has ended early.

ARGUMENTS = {  # Name: default and description. Empty text leaves the choice to the node.
    "task": ("", "A key of config/tasks.yaml, or an instruction."),
    "robot": ("sim", "A shipped robot, or the path of a robot file."),
    "model": ("demo", "A shipped model, or the path of a bundle."),
    "backend": ("auto", "What runs the model: auto, torch, onnx, tensorrt or cuda."),
    "precision": ("bf16", "Of the matrix multiplications on a GPU: bf16 or fp8."),
    "record": ("", "A folder that gets one new bag for each rollout or demonstration."),
    "params_file": ("", "A ROS parameter file for the nodes. Arguments win over it."),
    "autostart": ("", "Begin without a call to moh/start. By default the simulator does, and hardware does not."),
    "dry_run": ("", "Publish everything but commands."),
    "speed_scale": ("", "Slows the whole motion, from 1 down to 0.01."),
    "role": ("all", "all; policy or arm, on each of two hosts; or teleop, to record demonstrations."),
    "leader": ("", "With role:=teleop: run the streamer, so that a leader drives the arm through it."),
    "namespace": ("", "The namespace of the nodes and of their relative topics."),
    "use_sim_time": ("", "Follow /clock, which the simulator then publishes."),
    "episodes": ("", "End after this many, with status 1 if one failed. By default, go on."),
    "timeout": ("", "Seconds after which each rollout is stopped."),
    "seed": ("", "Simulator: chooses the layouts."),
    "viewer": ("", "Simulator: open a window."),
    "video": ("", "Simulator: a new .mp4 or .gif file that gets the first episode."),
}


def ends_launch(node: str, status: int) -> bool:
    """Whether a node's exit ends the launch. If not, the other nodes stay up, and the streamer holds the arm."""
    return node in ("moh_sim", "moh_episodes") or status == REFUSED
