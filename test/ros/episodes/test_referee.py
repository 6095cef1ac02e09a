from dataclasses import replace

import pytest

from moh_ros.control.messages import Request, State, Status
from moh_ros.control.robot import load_robot
from moh_ros.ros.episodes.cell import CellState
from moh_ros.ros.episodes.goals import LEASE, Goal, GoalRequest, GoalServer, Ticket
from moh_ros.ros.episodes.referee import EndRules, Referee

ROBOT, RULES = load_robot("sim"), EndRules(timeout=20, rest=3, is_watched=True)


def play(joint, position, chunk_seconds=0.3, speed=1.0, verdict="", heard_until=99):
    """The ending and its time, for a command that is `position(seconds)` from home."""
    cell = CellState(ROBOT, "wave")
    cell.set_status(Status(State.RUNNING, "r"), 0)
    referee, home = Referee(cell, RULES, 0), ROBOT.poses["home"]
    referee.verdict = verdict
    for now in (tick / 20 for tick in range(1000)):
        if now < heard_until:
            cell.set_command(home | {joint: home[joint] + position(now)}, now)
            cell.request = Request("r", int(now / chunk_seconds), 0, now, speed)
        if ending := referee.find_ending(now):
            return ending[0], round(now)


@pytest.mark.parametrize(
    ("joint", "position", "options", "ending"),
    [
        ("joint1", lambda now: min(now, 2), {}, ("finished", 5)),
        ("joint1", lambda now: min(now, 2), {"verdict": "failure"}, ("failure", 5)),
        ("joint1", lambda now: min(now, 2), {"speed": 0.5}, ("finished", 8)),
        ("joint1", lambda now: min(now, 2) + 0.004 * (now * 20 % 2), {}, ("finished", 5)),
        ("joint1", lambda now: 0.02 * now, {}, ("timeout", 20)),
        ("gripper", lambda now: -0.002 * now, {}, ("timeout", 20)),
        ("joint1", lambda now: 0.1 * (now // 4), {"chunk_seconds": 4}, ("timeout", 20)),
        ("joint1", lambda now: max(now - 6, 0), {}, ("timeout", 20)),
        ("joint1", lambda now: 0, {}, ("finished", 9)),
        ("joint1", lambda now: now, {"heard_until": 2}, ("fault", 5)),
    ],
    ids=["rests", "not done", "slowed", "jitters", "creeps", "grips", "slow model", "hesitates", "still", "dead"],
)
def test_only_a_policy_that_holds_the_arm_still_has_finished(joint, position, options, ending):
    assert play(joint, position, **options) == ending


def test_a_takeover_is_counted_and_is_neither_rest_nor_the_policys_time():
    cell, endings = CellState(ROBOT, "wave"), {}
    referee = Referee(cell, RULES, 0)
    for now in (tick / 20 for tick in range(1400)):
        cell.set_status(Status(State.TAKEOVER if 2 <= now < 60 else State.RUNNING, "r"), now)
        cell.set_command(ROBOT.poses["home"] | {"joint1": min(now, 1)}, now)
        cell.request = Request("r", int(now * 3), 0, now)
        endings.setdefault(referee.find_ending(now), (round(now), round(referee.seconds)))
    assert endings["finished", "the policy has come to rest"] == (63, 5) and len(endings) == 2 and cell.takeovers == 1


@pytest.mark.parametrize(("stops", "delay", "was_stopped"), [(1, 0.1, False), (2, 0.1, True), (1, 9, True)])
def test_a_stop_of_its_own_hides_no_other(stops, delay, was_stopped):
    cell, status = CellState(ROBOT, "wave"), Status(State.STOPPED, stops=5)
    cell.set_status(status, 0)
    cell.expect_own_stop(0)
    cell.set_status(replace(status, stops=5 + stops), delay)
    assert cell.was_stopped == was_stopped


def test_a_goal_runs_once_in_the_session_that_it_was_meant_for_and_ends_with_its_client():
    tickets = []
    server, restarted = (GoalServer(lambda goal: tickets.append(Ticket(goal)) or tickets[-1], False, "") for _ in "12")
    request = GoalRequest(id="a", session=server.answer(GoalRequest(id="hello"), 0).session, goal=Goal(task="wave"))
    for now in range(5):
        server.answer(request, now)
        restarted.answer(request, now)
        server.cancel_abandoned(now + 0.9)
    assert [ticket.cancel for ticket in tickets] == [""]
    server.cancel_abandoned(4.1 + LEASE)
    assert "silent" in tickets[0].cancel
