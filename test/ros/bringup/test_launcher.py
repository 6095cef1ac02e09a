"""Whole launches, as processes."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import rclpy
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray

from moh_ros import protocol
from moh_ros.control.robot import load_robot
from moh_ros.data.bag_source import BagSource
from moh_ros.data.bags.reader import read_bag, read_text
from moh_ros.errors import MohError
from moh_ros.ros.arguments import LOST_RECORDING, REFUSED
from moh_ros.ros.bringup import launcher as bringup
from moh_ros.ros.bringup.plan import Process
from moh_ros.ros.main import NODES


def launch(ros, model, *arguments):
    return ros.run("-m", "moh_ros", "launch", "task:=pour_milk", f"model:={model}", "backend:=torch", *arguments)


def children(launcher):
    """Each node's process id. A command line must name its own node alone."""
    found = {}
    for pid in Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split():
        [name] = [name for name in NODES if name in Path(f"/proc/{pid}/cmdline").read_text()]
        found[name] = int(pid)
    return found


def ended(ros, process):
    ros.until(lambda: process.poll() is not None)
    return process.returncode


def episode_of(bag):
    source = BagSource(bag)
    return source.read(source.layout(), lambda _: None)


def moving(commands):
    return len(commands) > 20 and commands[-1].data[0] - commands[-20].data[0] > 0.02


def test_the_shipped_policy_pours_the_milk(ros, tmp_path):
    """A starved machine may cost an episode, so it is enough that one of three succeeds."""
    for seed in range(3):
        folder = tmp_path / str(seed)
        launcher = launch(ros, "demo", "episodes:=1", f"seed:={seed}", f"record:={folder}")
        if ended(ros, launcher) == 0:
            break
    assert launcher.returncode == 0, launcher.output()
    [bag] = folder.iterdir()
    assert str(bag) in launcher.output() and read_text(bag, "moh/outcome") == "success"


@pytest.mark.parametrize(
    ("number", "arguments"),
    [(signal.SIGINT, []), (signal.SIGTERM, ["namespace:=cell/left", "use_sim_time:=true"])],
    ids=["SIGINT", "SIGTERM, in a namespace, on simulated time"],
)
def test_a_signal_in_mid_motion_gives_a_limited_stop_a_whole_bag_and_a_clean_exit(
    ros, bundle, tmp_path, assert_within_limits, number, arguments
):
    space = "/cell/left" if arguments else ""
    commands = ros.collect(Float64MultiArray, f"{space}/arm_controller/commands")
    sent = ros.stamped(Float64MultiArray, f"{space}/arm_controller/commands")
    launcher = launch(ros, bundle, f"record:={tmp_path / 'bags'}", *arguments)
    ros.until(lambda: moving(commands))
    assert set(children(launcher)) == set(NODES)
    assert ros.set(f"{space}/moh_policy", "consensus.ratio", 1.4).successful
    assert ros.set(f"{space}/moh_policy", "task", "pen_in_drawer").successful
    ros.spin(0.5)
    commands.clear()
    ros.until(lambda: moving(commands))
    os.killpg(launcher.pid, number)
    assert ended(ros, launcher) == 0 and "Traceback" not in launcher.output()

    count = 0
    while count < (count := len(commands)):
        ros.spin(0.3)
    assert_within_limits(sent, *(load_robot("sim").limit(kind)[:7] for kind in ("velocity", "acceleration", "jerk")))
    [bag] = (tmp_path / "bags").iterdir()
    tasks = [entry.parse().data for entry in read_bag(bag, ["/moh/task"])]
    assert (tasks[0], tasks[-1]) == ("pour the milk", "put the pen in the drawer") and bundle in read_text(
        bag, "moh/info"
    )
    changes = [change for entry in read_bag(bag, ["/parameter_events"]) for change in entry.parse().changed_parameters]
    assert ("consensus.ratio", 1.4) in [(change.name, change.value.double_value) for change in changes]
    last = protocol.decode_status(list(read_bag(bag, [protocol.STATUS]))[-1].parse())
    assert not last.state.in_rollout and not last.braking
    with pytest.raises(MohError, match=r"cut short by the end of the launch|had a fault"):
        episode_of(bag)


def test_the_others_stay_up_when_the_policy_dies_and_all_end_with_the_launcher(ros, bundle):
    commands = ros.collect(Float64MultiArray, "arm_controller/commands")
    launcher = launch(ros, bundle)
    ros.until(lambda: moving(commands))
    nodes = children(launcher)
    os.kill(nodes.pop("moh_policy"), signal.SIGKILL)
    ros.until(lambda: "pour_milk: failure" in launcher.output())
    assert "s: no chunk from the policy" in launcher.output()
    assert children(launcher) == nodes and "moh_policy died" in launcher.output()

    launcher.kill()
    ros.until(lambda: not {"moh_sim", "moh_streamer"} & set(ros.probe.get_node_names()))


@pytest.mark.parametrize("other", ["controller_manager", "driver"])
def test_a_simulated_launch_never_reaches_a_real_arm(ros, bundle, other):
    commands = ros.collect(Float64MultiArray, "arm_controller/commands")
    node, home = ros.add(rclpy.node.Node, other), load_robot("sim").poses["home"]
    if other == "driver":
        publisher = node.create_publisher(JointState, "joint_states", 10)
        node.create_timer(0.01, lambda: publisher.publish(JointState(name=list(home), position=list(home.values()))))
    launcher = launch(ros, bundle, "role:=arm")
    assert ended(ros, launcher) == REFUSED
    assert "must never reach a real arm" in launcher.output() and not commands


def test_a_node_without_torch_names_its_interpreter_and_the_fix(ros, bundle):
    script = "import sys; sys.modules['torch'] = None; from moh_ros.ros.main import main; main()"
    node = ros.run("-c", script, "moh_policy", "--ros-args", "-p", f"model:={bundle}", "-p", "task:=pour_milk")
    assert ended(ros, node) == REFUSED
    assert f"{sys.executable} cannot import torch" in node.output() and "pip install" in node.output()


@pytest.mark.skipif(not shutil.which("ros2"), reason="needs a sourced workspace, with ros2 on the PATH")
def test_ros2_launch_runs_an_episode_and_refuses_a_wrong_task(ros):
    command = ["ros2", "launch", "moh_ros", "arm.launch.py", "episodes:=1"]
    refused = subprocess.run([*command, "task:=juggle"], capture_output=True, text=True, timeout=120)
    assert refused.returncode and "pour the milk" in refused.stdout + refused.stderr
    assert subprocess.run([*command, "task:=pour_milk"], timeout=300).returncode == 0


@pytest.mark.skipif(not shutil.which("ros2"), reason="needs a sourced workspace, with ros2 on the PATH")
def test_ros2_launch_refuses_a_mistyped_argument_and_runs_the_manuals_include(ros, tmp_path):
    def run(*words):
        return subprocess.run(["ros2", "launch", *words], cwd=tmp_path, capture_output=True, text=True, timeout=300)

    refused = run("moh_ros", "arm.launch.py", "task:=pour_milk", "episodes:=1", "dry_rn:=true")
    assert refused.returncode and "unknown launch argument 'dry_rn'" in refused.stdout + refused.stderr

    manual = (Path(__file__).parents[3] / "docs/getting-started.md").read_text()
    for name, language in (("params.yaml", "yaml"), ("cell.launch.py", "python")):
        (tmp_path / name).write_text(re.search(f"```{language}\n(.*?)```", manual, re.DOTALL)[1])
    result = run("./cell.launch.py", "episodes:=1", "record:=bags", "argument_of_the_cell:=1")
    assert result.returncode == 0, result.stdout
    [bag] = (tmp_path / "bags").iterdir()
    assert '"ratio": 1.4' in read_text(bag, "moh/info") and list(read_bag(bag, ["/left/camera/wrist/image_raw"]))


def test_a_lost_recording_fails_a_launch_whose_episodes_succeeded(monkeypatch):
    scripts = {"moh_recorder": f"exit {LOST_RECORDING}", "moh_sim": "sleep 0.3"}
    monkeypatch.setattr(bringup, "SIGNALS", ())
    monkeypatch.setattr(bringup, "start", lambda process: subprocess.Popen(["sh", "-c", scripts[process.node]]))
    assert bringup.run([Process(node, "", {}) for node in scripts]) == LOST_RECORDING
