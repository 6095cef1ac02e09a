import shlex

import pytest

from moh_ros.errors import MohError
from moh_ros.resources import shipped
from moh_ros.ros.bringup.plan import plan


@pytest.fixture
def planned(bundle, tmp_path):
    real = tmp_path / "real.yaml"
    real.write_text(shipped("config/robots/sim.yaml").read_text().replace("simulated: true", "simulated: false"))

    def make(text):
        words = [f"model:={bundle}", "task:=pour_milk", *shlex.split(text.replace("REAL", str(real)))]
        return {process.node.removeprefix("moh_"): process.parameters for process in plan(words)}

    return make


@pytest.mark.parametrize(
    ("text", "nodes"),
    [
        ("", "policy sim streamer"),
        ("record:=bags", "policy sim streamer recorder"),
        ("robot:=REAL", "policy streamer"),
        ("role:=policy record:=bags", "policy"),
        ("role:=arm robot:=REAL record:=bags model:=on_the_other_host", "streamer recorder"),
        ("role:=teleop record:=bags", "sim recorder"),
    ],
)
def test_each_role_has_its_processes(planned, text, nodes):
    assert list(planned(text)) == nodes.split()


def test_hardware_waits_for_start_unless_told_otherwise(planned):
    assert not planned("robot:=REAL")["streamer"].get("autostart")
    assert planned("robot:=REAL autostart:=True")["streamer"]["autostart"] is True


def test_arguments_reach_their_nodes_in_their_types(planned):
    nodes = planned(
        "consensus.ratio:=14e-1 consensus.min_steps:=4 record:=2024 dry_run:=true seed:=7 use_sim_time:=true"
    )
    assert (nodes["policy"]["consensus.ratio"], nodes["policy"]["consensus.min_steps"]) == (1.4, 4)
    assert (nodes["recorder"]["record"], nodes["streamer"]["dry_run"], nodes["sim"]["seed"]) == ("2024", True, 7)
    assert all(parameters["use_sim_time"] for parameters in nodes.values())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("task:=pour_mlik", "'pour the milk'.*pour_milk, bread_in_bowl"),
        ("task:=", "no task is given.*pour_milk"),
        ("model:=dmeo", "unknown model 'dmeo'; valid:"),
        ("robot:=ur55", "valid: .*fr3"),
        ("robot:=", "valid: .*fr3"),
        ("robot:=ur5e", "is not one of robot ur5e"),
        ("backend:=tensort", "valid: auto, torch"),
        ("consensus.ration:=1", r"valid: .*consensus\.ratio"),
        ("consensus.min_steps:=0", "min_steps"),
        ("consensus.fixed_steps:=31", "30 steps"),
        ("episodes:=two", "integer"),
        ("episodes:=-1", "episodes"),
        ("dry_run:=maybe", "boolean"),
        ("namespace:=left-arm", "no ROS name"),
        ("role:=gpu", "valid: all, policy, arm, teleop"),
        ("role:=teleop", "record:=DIR"),
        ("robot:=REAL episodes:=1", "only for a simulated robot"),
        ("task=pour_milk", "name:=value"),
    ],
)
def test_a_wrong_argument_is_refused_before_anything_runs(planned, text, message):
    with pytest.raises(MohError, match=message):
        planned(text)
