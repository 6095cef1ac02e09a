"""Tasks with an end, on a hardware robot file."""

import io
import json
import re
import shutil
import signal
from importlib.util import find_spec
from pathlib import Path

import pytest
from std_msgs.msg import String

from moh_ros import protocol
from moh_ros.control.messages import State
from moh_ros.data.bag_source import BagSource
from moh_ros.data.bags.reader import read_bag
from moh_ros.data.rollouts import read_result
from moh_ros.errors import MohError
from moh_ros.report.results import read_results
from moh_ros.ros.episodes import goals
from moh_ros.trials.plan import read_plan
from moh_ros.trials.session import run_trials


def test_each_way_to_end_stops_the_arm_and_is_in_a_bag_of_its_own(ros, make_lab):
    lab, judge = make_lab(), ros.probe.create_publisher(String, protocol.OUTCOME, 10)

    def another_client():
        assert lab.run().reason == goals.BUSY and lab.status.state.in_rollout
        return "enough"

    for options, outcome, reason, succeeded in [
        ({"timeout": 0.6}, "timeout", "time is up", None),
        ({"then": another_client}, "cancelled", "enough", None),
        ({"then": lambda: judge.publish(String(data="Success"))}, "success", "judged on moh/outcome", True),
        ({"then": lambda: ros.call(protocol.STOP) and None}, "cancelled", "stopped", None),
        ({"then": lambda: ros.call(protocol.EMERGENCY_STOP) and None}, "fault", "emergency stop", False),
    ]:
        result = lab.run("running" * ("then" in options), task="bread_in_bowl", **options)
        assert (result.outcome, result.reason) == (outcome, reason) and lab.status.is_resting
        stored = read_result(Path(result.bag))
        assert (stored.outcome, stored.reason, stored.succeeded) == (outcome, reason, succeeded)
        assert stored.task == "put the bread in the bowl"
        if reason in ("time is up", "enough"):
            with pytest.raises(MohError, match="its task did not finish"):
                (source := BagSource(Path(result.bag))).read(source.layout(), lambda _: None)
    assert len(list(lab.bags.iterdir())) == 5

    judge.publish(String(data="success"))  # After the stop.
    ros.until(lambda: read_result(Path(result.bag)).label == "success")
    refused = lab.run(home=True)
    assert (refused.outcome, refused.bag) == ("fault", "") and "moh/reset" in refused.reason


def test_a_goal_that_is_ended_before_its_start_never_starts(ros, make_lab):
    lab = make_lab()
    assert "pour the milk" in lab.run(task="juggle").reason
    lab.pose["joint1"] = 1.5
    ros.spin(0.2)
    for then, reason in [(lambda: "enough", "enough"), (lambda: ros.call(protocol.STOP) and None, "stopped")]:
        result = lab.run("homing", then, home=True)
        assert (result.outcome, result.reason) == ("cancelled", reason) and lab.status.is_resting
        assert lab.pose["joint1"] > 0.1
    # This stop finds the arm at rest.
    assert lab.run("accepted", lambda: ros.call(protocol.STOP) and None).reason == "stopped"
    ros.spin(0.5)
    assert not lab.status.rollout and not list(lab.bags.iterdir())


def test_the_model_changes_between_rollouts_or_else_stays(ros, make_lab, bundle, resting_bundle, tmp_path):
    lab, broken = make_lab(rest_time=0.3), shutil.copytree(bundle, tmp_path / "broken")
    next(broken.glob("*.safetensors")).write_bytes(b"torn")
    result = lab.run(settings={"model": str(broken), "consensus.fixed_steps": 3})
    assert result.outcome == "fault" and "the last model stays" in result.reason

    def change():
        assert "only between rollouts" in ros.set("moh_policy", "model", resting_bundle).reason
        ros.until(lambda: lab.pose["joint1"] > 0.05)
        return "enough"

    assert lab.run("running", change).policy["consensus"]["fixed_steps"] == 0
    turned = lab.pose["joint1"]
    result = lab.run(settings={"model": resting_bundle, "consensus.min_steps": 14})
    assert (result.outcome, result.reason) == ("finished", "the policy has come to rest")
    sent = [entry.parse().position[0] for entry in read_bag(Path(result.bag), [protocol.COMMAND])]
    assert max(sent) <= turned + 1e-6 and sent[-1] == pytest.approx(-0.1, abs=0.01)
    info = read_result(Path(result.bag)).info
    assert (info["model"], info["consensus"]["min_steps"]) == (resting_bundle, 14)

    info = lab.run(run=False).policy
    assert (info["model"], info["consensus"]["min_steps"]) == (bundle, 12)
    policy = next(node for node in ros.nodes if node.get_name() == "moh_policy")
    ros.until(lambda: policy.has_parameter("model") and policy.get_parameter("model").value == bundle)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "killed"])
def test_the_arm_stops_with_its_client(ros, make_lab, monkeypatch, number):
    lab = make_lab()
    process = ros.run("-m", "moh_ros", "run", "pen_in_drawer", "--timeout", "500", "--json")
    ros.until(lambda: lab.statuses and lab.status.state is State.RUNNING)
    process.send_signal(number)
    if number == signal.SIGKILL:
        monkeypatch.setattr(goals, "LEASE", 0.5)
    ros.until(lambda: process.poll() is not None and lab.status.is_resting)
    ros.says("moh_recorder", "waiting")
    [bag] = lab.bags.iterdir()
    assert read_result(bag).outcome == "cancelled"
    if number == signal.SIGINT:
        printed = json.loads(process.output())
        assert (process.returncode, printed["outcome"], printed["bag"]) == (130, "cancelled", str(bag))


def test_episodes_and_a_timeout_end_a_launch_on_hardware(ros, make_lab):
    lab = make_lab(episodes=2, timeout=1.0, autostart=True)
    ros.until(lab.episodes.finished.done)
    ros.says("moh_recorder", "waiting")
    assert lab.episodes.finished.result() == 0 and "homing" in [status.name for status in lab.statuses]
    assert [read_result(bag).outcome for bag in lab.bags.iterdir()] == ["timeout"] * 2


@pytest.mark.skipif(not getattr(find_spec("moh_interfaces"), "origin", None), reason="needs `make interfaces`")
def test_the_manuals_action_client_runs_two_tasks_and_cancels_a_third(ros, make_lab, tmp_path):
    lab, judge = make_lab(), ros.probe.create_publisher(String, protocol.OUTCOME, 10)
    script = re.search("```python\n(.*?)```", (Path(__file__).parents[3] / "docs/trials.md").read_text(), re.DOTALL)[1]
    (tmp_path / "breakfast.py").write_text(script)
    process = ros.run("breakfast.py")
    for played in range(2):
        ros.until(lambda played=played: lab.episodes.health().values["episodes"] == played)
        ros.until(lambda: lab.episodes.health().message == "running")
        judge.publish(String(data="success"))
    ros.until(lambda: process.poll() is not None)
    assert process.returncode == 0 and len(script.splitlines()) < 30
    results = [read_result(bag) for bag in sorted(lab.bags.iterdir())]
    assert [(result.task.split()[2], result.outcome) for result in results] == [
        ("bread", "success"),
        ("milk", "success"),
        ("pen", "cancelled"),
    ]


def test_trials_are_blind_and_resume_with_nothing_lost(make_lab, bundle, resting_bundle, tmp_path, monkeypatch, capfd):
    lab, file = make_lab(), tmp_path / "plan.yaml"
    conditions = {"alpha": {"consensus.fixed_steps": 16}, "beta": {"model": resting_bundle}}

    def sit(typed, **changes):
        file.write_text(
            json.dumps({"task": "pour_milk", "timeout": 0.4, "trials": 1, "conditions": conditions} | changes)
        )
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        return run_trials(read_plan(file), lab.client)

    capfd.readouterr()
    with pytest.raises(MohError, match="the input has ended"):
        sit("\n")  # Before the first label.
    assert not re.search("alpha|beta|resting|16 steps", "".join(capfd.readouterr()))
    with pytest.raises(MohError, match=r"has changed .*timeout was 0\.4, and is now 0\.5"):
        sit("", timeout=0.5)
    results = read_results(sit("what\nr\n\nS\n\nfailure\n"), workers=1)

    alpha, beta = ([bag.events.info for bag in condition.counted] for condition in results.conditions)
    assert [(info.model, info.consensus.fixed_steps) for info in alpha + beta] == [(bundle, 16), (resting_bundle, 0)]
    assert [(bag.trial.number, bag.result) for bag in results.bags] == [(1, "retried"), (1, "success"), (2, "failure")]
    assert not re.search("alpha|beta", " ".join(bag.path.name for bag in results.bags))
    assert lab.run(run=False).policy["consensus"]["fixed_steps"] == 0
