"""The nodes' topics and services, and what they tell each other: in standard messages, without a shared clock.

While the streamer wants a chunk, it repeats a request whose token says which step is being executed. The policy
answers each serial once, with the token that was the latest when it observed. So a lost request, or a policy that
starts late, costs one repeat; and the streamer drops, on its own clock, what is old or of another rollout.

Decoding takes messages of rclpy and of bags alike. Only encoding imports ROS.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from moh_ros.control.messages import ActionChunk, GuardAction, GuardEvent, Request, State, Status
from moh_ros.errors import MohError

REQUEST = "moh/request"  # std_msgs/Header, streamer to policy. Best effort, depth 1.
CHUNK = "moh/chunk"  # trajectory_msgs/JointTrajectory, policy to streamer. Latched, so discovery cannot lose one.
HOLD = "moh/hold"  # diagnostic_msgs/DiagnosticStatus, policy to streamer. Reliable.
STATUS = "moh/status"  # diagnostic_msgs/DiagnosticStatus, from the streamer at each change. Latched.
COMMAND = "moh/command"  # sensor_msgs/JointState, from the streamer: the command in force, up to 100 times a second.
EMERGENCY_STOP = "moh/emergency_stop"  # std_msgs/Bool, of any QoS; also a std_srvs/Trigger service.
START, STOP, HOME, RESET = "moh/start", "moh/stop", "moh/home", "moh/reset"  # std_srvs/Trigger.
TAKE_OVER, HAND_BACK = "moh/take_over", "moh/hand_back"  # std_srvs/Trigger.
TAKEOVER = "moh/takeover"  # std_msgs/Bool, from a button: a change to true takes over, and one to false hands back.
ROBOT_TOPIC, TASK_TOPIC, INFO_TOPIC = "moh/robot", "moh/task", "moh/info"
URDF_TOPIC = "moh/urdf"  # std_msgs/String, only in bags: a JSON list, with the text of each URDF of the description.

# For people and bags.
DISAGREEMENT = "moh/disagreement"  # std_msgs/Float64MultiArray, (H,). The first label is "step " and the chunk's token.
SCORES = "moh/scores"  # The same, of what the consensus rule compares with the threshold.
THRESHOLD = "moh/threshold"  # std_msgs/Float64.
GATE_WEIGHTS = "moh/gate_weights"  # std_msgs/Float64MultiArray, (H, horizons), labelled likewise.
INFERENCE = "moh/inference"  # diagnostic_msgs/DiagnosticArray with the chunk's header: steps, threshold, times, stamps.
MARKERS = "moh/markers"  # visualization_msgs/MarkerArray: the tools' predicted paths, and the obstacles.
GUARD = "moh/guard"  # diagnostic_msgs/DiagnosticStatus, from the streamer each time that the collision guard acts.

OUTCOME = "moh/outcome"  # std_msgs/String, at the end of an episode: success, failure or not judged.
RESULT = "moh/result"  # std_msgs/String, just before that: an `Ending` as JSON.
GOAL, GOAL_REPLY = "moh/goal", "moh/goal_reply"  # std_msgs/String: a `GoalRequest` and a `GoalReply`, as JSON.
RUN_TASK = "moh/run_task"  # moh_interfaces/action/RunTask.
BAG = "moh/bag"  # diagnostic_msgs/KeyValue, from the recorder: a rollout, and the path of its bag once that is closed.
PUSH = "moh_sim/push"  # std_msgs/Float64MultiArray: offsets that the simulated arm adds to its commands.
SIM_SNAPSHOT = "moh_sim/snapshot"  # std_msgs/Float64MultiArray: `World.snapshot`, with each frame.
SIM_RESET, SIM_SUCCEEDED, SIM_FILM = "moh_sim/reset", "moh_sim/succeeded", "moh_sim/end_film"  # std_srvs/Trigger.
RECORD_START, RECORD_STOP, RECORD_DISCARD = "moh/record/start", "moh/record/stop", "moh/record/discard"

REPEAT = 0.01  # Seconds between the repeats of an open request.
FORMAT = 1  # Of a bag, as moh/info and its metadata give it.
LIVE = SENT, LED = "sent", "leader"  # The `frame_id` on moh/command: `LED` while it follows a person's leader.
DRY_RUN = "dry_run"  # In their place, if nothing is sent.
NOT_JUDGED = "not judged"  # On moh/outcome, besides success and failure.
PRE_ROLL = 0.25  # Seconds before its start that a bag holds: the first chunk's inputs, and what overtook the status.


@dataclass(frozen=True)
class Hold:
    """The policy voids all that it has sent for a rollout: for a fault such as a stale camera, or for a new task."""

    rollout: str
    reason: str
    is_fault: bool = True


def format_token(request: Request) -> str:
    return f"{request.rollout}/{request.serial}/{request.step:.9f}/{request.stamp:.6f}/{request.speed:g}"


def parse_token(token: str) -> Request:
    try:
        rollout, serial, *rest = token.split("/")
        step, stamp, speed = map(float, rest)
        if math.isfinite(step + stamp) and step >= 0 and 0 < speed <= 1:
            return Request(rollout, int(serial), step, stamp, speed)
    except ValueError:
        pass
    raise MohError(f"{token[:80]!r} is no token of the form rollout/serial/step/stamp/speed")


def encode_request(request: Request, stamp: Any) -> Any:
    from std_msgs.msg import Header

    return Header(stamp=stamp, frame_id=format_token(request))


def decode_request(message: Any) -> Request:
    return parse_token(message.frame_id)


def encode_chunk(steps: ActionChunk, stamp: Any) -> Any:
    """`stamp` is that of the observation's newest frame. A joint with velocity actions has NaN for its positions."""
    from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

    message = JointTrajectory(joint_names=list(steps.joint_names))
    message.header.stamp, message.header.frame_id = stamp, format_token(steps.request)
    for number, values in enumerate(np.asarray(steps.values, dtype=float), start=1):
        point = JointTrajectoryPoint()
        point.time_from_start.sec, point.time_from_start.nanosec = divmod(round(number * 1e9 / steps.rate_hz), 10**9)
        if steps.is_velocity is not None and steps.is_velocity.any():
            point.velocities.frombytes(np.where(steps.is_velocity, values, np.nan).tobytes())
            values = np.where(steps.is_velocity, np.nan, values)
        point.positions.frombytes(values.tobytes())
        message.points.append(point)
    return message


def decode_chunk(message: Any) -> ActionChunk:
    request, names, points = parse_token(message.header.frame_id), tuple(message.joint_names), message.points
    seconds = points[-1].time_from_start.sec + points[-1].time_from_start.nanosec / 1e9 if len(points) else 0.0
    shapes = {(len(point.positions), len(point.velocities)) for point in points}
    if seconds <= 0 or shapes not in ({(len(names), 0)}, {(len(names), len(names))}):
        raise MohError("the chunk is malformed: it needs points with a time, and one position for each joint")
    values, is_velocity = np.array([point.positions for point in points]), None
    if len(points[0].velocities):
        is_velocity = np.isnan(values).all(axis=0)
        values = np.where(is_velocity, [point.velocities for point in points], values)
    return ActionChunk(request, names, values, round(len(points) / seconds, 4), is_velocity)


def encode_hold(hold: Hold) -> Any:
    return _diagnostic(2 * hold.is_fault, "fault" if hold.is_fault else "task", hold.reason, hold.rollout)


def decode_hold(message: Any) -> Hold:
    return Hold(message.hardware_id, message.message, message.name != "task")


def encode_status(status: Status) -> Any:
    from diagnostic_msgs.msg import KeyValue

    failed = status.state in (State.FAULT, State.EMERGENCY_STOP)
    message = _diagnostic(2 * failed, status.state.value, status.reason, status.rollout)
    message.values = [KeyValue(key=key, value=str(getattr(status, key))) for key in ("braking", "stops")]
    return message


def decode_status(message: Any) -> Status:
    values = {pair.key: pair.value for pair in message.values}
    braking, stops = values.get("braking") == "True", int(values.get("stops", 0))
    return Status(State(message.name), message.hardware_id, message.message, braking, stops)


def encode_guard(event: GuardEvent, rollout: str) -> Any:
    from diagnostic_msgs.msg import KeyValue

    message = _diagnostic(event.action is not GuardAction.MOVED, event.action.value, str(event), rollout)
    message.values = [KeyValue(key="link", value=event.link), KeyValue(key="other", value=event.other)]
    return message


def _diagnostic(level: int, name: str, text: str, rollout: str) -> Any:
    from diagnostic_msgs.msg import DiagnosticStatus

    return DiagnosticStatus(level=bytes([level]), name=name, message=text, hardware_id=rollout)
