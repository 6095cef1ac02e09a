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
        ("", "policy sim streamer episodes"),
        ("record:=bags", "policy sim streamer episodes recorder"),
        ("robot:=REAL", "policy streamer episodes"),
        ("role:=policy record:=bags", "policy"),
        ("role:=arm robot:=REAL record:=bags model:=on_the_other_host", "streamer episodes recorder"),
        ("role:=teleop record:=bags", "sim recorder"),
        ("role:=teleop record:=bags leader:=true", "sim streamer recorder"),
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
        ("timeout:=-1", "timeout"),
        ("dry_run:=maybe", "boolean"),
        ("namespace:=left-arm", "no ROS name"),
        ("role:=gpu", "valid: all, policy, arm, teleop"),
        ("role:=teleop", "record:=DIR"),
        ("robot:=REAL seed:=1", "only for a simulated robot"),
        ("task=pour_milk", "name:=value"),
    ],
)
def test_a_wrong_argument_is_refused_before_anything_runs(planned, text, message):
    with pytest.raises(MohError, match=message):
        planned(text)


@pytest.fixture
def with_file(bundle, tmp_path, planned):
    def make(text, *words):
        path = tmp_path / "params.yaml"
        path.write_text(text.replace("REAL", str(tmp_path / "real.yaml")))
        processes = plan([f"model:={bundle}", f"params_file:={path}", *words])
        return {process.node.removeprefix("moh_"): process.parameters for process in processes}

    return make


def section(node, parameters):
    return f"'{node}': {{ros__parameters: {{{parameters}}}}}\n"


def test_an_argument_wins_over_a_named_section_and_that_over_a_wildcard(with_file):
    text = (
        section("moh_policy", "consensus: {ratio: 2, min_steps: 4}, task: pour_milk, backend: torch")
        + section("/**", "consensus.ratio: 1.2, speed_scale: 0.5, seed: 3, use_sim_time: true, record: 2024")
        + section("controller_manager", "update_rate: 100, joints: [a, b]")
    )
    nodes = with_file(text, "seed:=7", "speed_scale:=")
    policy, sim = nodes["policy"], nodes["sim"]
    assert (policy["consensus.ratio"], policy["consensus.min_steps"], policy["backend"]) == (2.0, 4, "torch")
    assert (sim["seed"], sim["task"], nodes["streamer"]["speed_scale"]) == (7, "pour_milk", 0.5)
    assert nodes["recorder"]["record"] == "2024" and all(values["use_sim_time"] for values in nodes.values())


def test_a_file_chooses_the_robot_and_the_simulators_section_never_starts_hardware(with_file):
    text = section("moh_streamer", "robot: REAL") + section("moh_episodes", "autostart: true, episodes: 1")
    nodes = with_file(text, "task:=pour_milk")
    assert list(nodes) == ["policy", "streamer", "episodes"]
    assert nodes["policy"]["robot"] == nodes["streamer"]["robot"]
    assert "autostart" not in nodes["streamer"] and not nodes["episodes"]["autostart"]
    assert "sim" in with_file(text, "task:=pour_milk", "robot:=sim")


@pytest.mark.parametrize(
    ("text", "applies"),
    [
        *((section(name, "dry_run: true"), True) for name in ("/cell/left/moh_streamer", "/**/moh_streamer")),
        *((section(name, "dry_run: true"), True) for name in ("/cell/*/moh_streamer", "cell/**", "/*/*/*")),
        ("cell: {left: {moh_streamer: {ros__parameters: {dry_run: true}}}}", True),
        *((section(name, "dry_run: true"), False) for name in ("/cell/right/moh_streamer", "/*/moh_streamer", "/*")),
    ],
)
def test_a_section_applies_to_the_full_names_that_it_matches(with_file, text, applies):
    nodes = with_file(section("/**", "task: pour_milk") + text, "namespace:=cell/left")
    assert nodes["streamer"].get("dry_run", False) is applies


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        (section("/**", "dry_rn: true"), "", "params.yaml: 'dry_rn'; valid: .*dry_run"),
        (section("moh_policy", "dry_run: true"), "", "parameter of /moh_policy"),
        (section("moh_stremer", "dry_run: true"), "", "'/moh_stremer'; valid: .*/moh_streamer"),
        (section("moh_streamer", "dry_run: true"), "namespace:=left", "valid: .*/left/moh_streamer"),
        (section("/right/**", "dry_run: true"), "namespace:=left", "no parameter for /left/moh_policy"),
        (section("/**", "dry_run: maybe"), "", "params.yaml: dry_run.*boolean"),
        (section("/**", "speed_scale: 2"), "", "speed_scale"),
        (section("/**", "seed: [1, 2]"), "", "not a list"),
        (section("/**", "consensus.fixed_steps: 31"), "", "30 steps"),
        (section("/**", "robot: sim") + section("moh_streamer", "robot: REAL"), "", "two values of robot"),
        (section("/**", "dry_run: true"), "role:=teleop record:=bags", "would not keep the arm still"),
        ("moh_streamer: {ros_parameters: {dry_run: true}}", "", "`ros__parameters:`"),
        ("a: &a {b: *a}", "", "params.yaml"),
        ("", "", "`ros__parameters:`"),
        ("", "params_file:=absent.yaml", "absent.yaml"),
    ],
)
def test_a_wrong_parameter_file_is_refused_before_anything_runs(with_file, text, words, message):
    with pytest.raises(MohError, match=message):
        with_file(text, "task:=pour_milk", *words.split())
