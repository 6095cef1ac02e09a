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
    "moh_sim": ("simulator", "SimNode"),
    "moh_recorder": ("recorder", "RecorderNode"),
}
PROFILE_VARIABLES = ("FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE")


def use_transport_profile() -> None:
    """Give this process the Fast DDS profile that keeps camera frames, unless the user has one."""
    own = any(variable in os.environ for variable in PROFILE_VARIABLES) or Path("DEFAULT_FASTDDS_PROFILES.xml").exists()
    # On Humble, the profile's UDP transport would let traffic past ROS_LOCALHOST_ONLY.
    if not own and os.environ.get("ROS_LOCALHOST_ONLY") != "1":
        up_to_jazzy = int(version("rclpy").split(".")[0]) < 9
        os.environ[PROFILE_VARIABLES[up_to_jazzy]] = str(shipped("config/fastdds.xml"))


def run(name: str) -> int:
    """Run a node, and return its exit status."""
    try:
        if name not in NODES:
            raise UnknownNameError("node", name, NODES)
        from moh_ros.ros.spin import spin

        use_transport_profile()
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
