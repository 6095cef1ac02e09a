import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from sensor_msgs.msg import JointState
from std_msgs.msg import String
from std_srvs.srv import Trigger

from moh_ros import protocol
from moh_ros.control.messages import State, Status
from moh_ros.data.bags.reader import read_text
from moh_ros.resources import shipped
from moh_ros.ros.episodes import launch_script
from moh_ros.ros.episodes.client import GoalClient
from moh_ros.ros.episodes.goals import Goal
from moh_ros.ros.episodes.node import SERVICES, EpisodesNode
from moh_ros.ros.graph import recorder_is_ready
from moh_ros.ros.node import LATCHED
from moh_ros.ros.policy.node import PolicyNode
from moh_ros.ros.recorder.node import RecorderNode
from moh_ros.ros.simulator.node import SimNode
from moh_ros.ros.streamer.node import StreamerNode


@pytest.fixture
def calls(ros):
    """The probe serves all that the node could call, and agrees."""
    called = []
    for name in SERVICES:
        ros.probe.create_service(
            Trigger, name, lambda *_, name=name: called.append(name) or Trigger.Response(success=True)
        )
    return called


def test_failed_episodes_end_with_status_one_and_a_stop_by_the_user_lasts(ros, bundle, monkeypatch):
    monkeypatch.setattr(launch_script, "TIME_LIMIT", 1.5)
    ros.add(PolicyNode, parameters={"model": bundle, "backend": "torch", "task": "pour_milk"})
    ros.add(SimNode, parameters={"task": "pour_milk"})
    episodes = ros.add(EpisodesNode, parameters={"task": "pour_milk", "episodes": 2})
    ros.add(StreamerNode)
    ros.until(lambda: "moh_streamer" in ros.health and ros.health["moh_streamer"].message.startswith("running"))
    assert ros.call("moh/stop").success
    ros.spin(1.6)
    assert ros.says("moh_episodes", "episode 1, stopped")["episodes"] == "0"
    ros.until(lambda: ros.call("moh/start").success)
    ros.until(episodes.finished.done)
    assert episodes.finished.result() == 1 and episodes.health().values["episodes"] == 2
    assert [ros.call(protocol.SIM_RESET).message for _ in range(2)] == ["2", "2"]


def test_the_simulators_own_episode_gives_way_to_a_goal_and_stays_away(ros, bundle):
    ros.add(PolicyNode, parameters={"model": bundle, "backend": "torch", "task": "pour_milk"})
    ros.add(SimNode, parameters={"task": "pour_milk", "camera_rate": 10.0})
    ros.add(EpisodesNode, parameters={"task": "pour_milk"})
    ros.add(StreamerNode)
    outcomes, client = ros.collect(String, protocol.OUTCOME), GoalClient(ros)
    ros.says("moh_streamer", "running")
    result = client.send(Goal(task="bread_in_bowl", timeout=0.5))
    assert (result.outcome, result.bag) == ("timeout", "")
    ros.says("moh_episodes", "waiting for moh/start")
    assert [message.data for message in outcomes][-2:] == ["not judged", "failure"]
    assert ros.call(protocol.SIM_SUCCEEDED).message == "bread_in_bowl is not done"


def test_a_count_of_episodes_is_refused_for_a_task_that_cannot_be_judged(ros, caplog):
    ros.add(SimNode, parameters={"task": "juggle"})
    episodes = ros.add(EpisodesNode, parameters={"task": "juggle", "episodes": 1})
    ros.until(episodes.finished.done)
    assert episodes.finished.result() == 2 and "valid: pour_milk" in caplog.text


def test_on_hardware_it_calls_nothing_and_each_bag_gets_its_outcome(ros, calls, make_sensors, tmp_path):
    real = tmp_path / "real.yaml"
    real.write_text(shipped("config/robots/sim.yaml").read_text().replace("simulated: true", "simulated: false"))
    episodes = ros.add(EpisodesNode, parameters={"robot": str(real), "autostart": True})
    recorder = ros.add(RecorderNode, parameters={"robot": str(real), "record": str(tmp_path / "bags")})
    for topic, text in (("moh/task", "wave"), ("moh/info", "{}")):
        ros.probe.create_publisher(String, topic, LATCHED).publish(String(data=text))
    status = ros.probe.create_publisher(DiagnosticStatus, protocol.STATUS, LATCHED)
    status.publish(protocol.encode_status(Status(State.STOPPED)))
    make_sensors()
    ros.until(lambda: recorder_is_ready(ros.probe))
    endings = [(State.FAULT, "too far", "failure"), (State.STOPPED, "", "not judged")]
    for number, (state, reason, outcome) in enumerate(endings, start=1):
        bags = set((tmp_path / "bags").iterdir())
        status.publish(protocol.encode_status(Status(State.RUNNING, str(number))))
        ros.says("moh_episodes", f"episode {number}")
        ros.spin(0.5)
        status.publish(protocol.encode_status(Status(state, str(number), reason)))
        ros.until(lambda: recorder.health().message == "waiting")
        values, [bag] = episodes.health().values, set((tmp_path / "bags").iterdir()) - bags
        assert (values["outcome"], values["ending"]) == (outcome, reason or "stopped") and values["seconds"] >= 0.5
        assert read_text(bag, "moh/outcome") == outcome
    ros.spin(0.5)
    assert not calls


def test_set_up_for_the_simulator_it_never_starts_another_arm(ros, bundle, calls):
    ros.probe.create_publisher(JointState, "joint_states", 1)
    ros.add(PolicyNode, parameters={"model": bundle, "backend": "torch", "task": "pour_milk"})
    ros.add(EpisodesNode)
    ros.says("moh_episodes", "moh/start: waiting")
    ros.spin(1)
    assert protocol.SIM_RESET in calls and protocol.START not in calls
