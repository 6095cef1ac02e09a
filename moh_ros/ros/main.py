"""The nodes' executables. `python -m moh_ros.ros.main moh_policy --ros-args ...` runs one without an install."""

import atexit
import gc
import logging
import os
import signal
import sys
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from moh_ros.errors import MohError, UnknownNameError, missing_module
from moh_ros.resources import shipped
from moh_ros.ros.arguments import REFUSED, SIGNALS

NODES = {
    "moh_policy": ("policy", "PolicyNode"),
    "moh_streamer": ("streamer", "StreamerNode"),
    "moh_episodes": ("episodes", "EpisodesNode"),
    "moh_sim": ("simulator", "SimNode"),
    "moh_recorder": ("recorder", "RecorderNode"),
}
RANGE = "ROS_AUTOMATIC_DISCOVERY_RANGE"
PROFILE_VARIABLES = ("FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE")


def use_transport_profile(node: str = "") -> None:
    """Give this process a Fast DDS profile, unless the user has one of their own.

    The streamer's does without shared memory, and any other keeps camera frames.
    """
    from rclpy.utilities import get_rmw_implementation_identifier

    environment, profile = os.environ, shipped("config/fastdds.xml")
    given = [Path(environment[name]) for name in PROFILE_VARIABLES if name in environment]
    is_own = any(path.resolve() != profile.resolve() for path in given) or Path("DEFAULT_FASTDDS_PROFILES.xml").exists()
    if is_own or "fastrtps" not in get_rmw_implementation_identifier():
        return
    localhost_only = environment.get("ROS_LOCALHOST_ONLY") == "1"
    on_localhost = environment.get(RANGE) == "LOCALHOST" and environment.get("ROS_DISTRO") != "humble"
    if node == "moh_streamer" and (localhost_only or (on_localhost and not environment.get("ROS_STATIC_PEERS"))):
        profile = profile.with_stem("fastdds_streamer_localhost")
        profile.stat()  # Without it, the traffic would leave this host.
        environment.pop("ROS_LOCALHOST_ONLY", None)
        environment[RANGE] = "SYSTEM_DEFAULT"
    elif node == "moh_streamer":
        profile = profile.with_stem("fastdds_streamer")
    elif localhost_only:  # On Humble, the profile's UDP transport would let traffic past that.
        return
    for name in PROFILE_VARIABLES:
        environment.pop(name, None)
    up_to_jazzy = int(version("rclpy").split(".")[0]) < 9
    environment[PROFILE_VARIABLES[up_to_jazzy]] = str(profile)


def run(name: str) -> int:
    """Run a node, and return its exit status."""
    try:
        if name not in NODES:
            raise UnknownNameError("node", name, NODES)
        from moh_ros.ros.spin import spin

        use_transport_profile(name)
        package, node = NODES[name]
        return spin(lambda: getattr(import_module(f"moh_ros.ros.{package}.node"), node)())
    except KeyboardInterrupt:
        return 0
    except ModuleNotFoundError as error:
        fault = missing_module(error, "onnx,sim")
    except (MohError, OSError) as error:
        fault = str(error)
    print(f"{name}: error: {fault}", file=sys.stderr)
    return REFUSED


def _abandon(*_: object) -> None:
    for number in SIGNALS:  # Ctrl-C comes twice: from the terminal, and from the launcher.
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def main() -> None:
    """Run the node that the executable, or else the first argument, is named after."""
    name = Path(sys.argv[0]).name if Path(sys.argv[0]).name in NODES else "".join(sys.argv[1:2])
    for number in SIGNALS:  # Until the node spins nothing moves, and loading can take minutes.
        signal.signal(number, _abandon)
    gc.disable()  # Until it spins, too: collecting during the imports adds a quarter to the start.
    logging.basicConfig(format=f"[{name}] %(message)s")
    logging.getLogger("moh_ros").setLevel(logging.INFO)
    status = run(name)
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(status)  # The node has closed what it had; tearing torch down would take a second more.


if __name__ == "__main__":
    main()
