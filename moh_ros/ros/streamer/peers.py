"""One of each: a rollout needs one streamer and one policy with the same robot file, and the arm that it names."""

import json
from typing import Any

from std_msgs.msg import String

from moh_ros import protocol
from moh_ros.control.robot import Robot
from moh_ros.errors import MohError
from moh_ros.protocol import ROBOT_TOPIC
from moh_ros.ros.graph import LINGERS, other_publishers, real_arm, simulator_alone
from moh_ros.ros.node import LATCHED, MohNode


class Peers:
    def __init__(self, node: MohNode, robot: Robot) -> None:
        self._node, self._robot = node, robot
        self._status, self._chunk, self._description = map(
            node.resolve_topic_name, (protocol.STATUS, protocol.CHUNK, ROBOT_TOPIC)
        )
        self.conflict = "starting"  # Why no rollout may run among these nodes; empty if one may.
        self.arm: str | None = None  # Empty for hardware, else a run of the simulator; None if nothing may be sent.
        self.mismatch: str | None = None  # None until a policy has told its robot.
        node.create_subscription(String, ROBOT_TOPIC, self._on_robot, LATCHED)

    def inspect(self) -> None:
        """A simulated robot's commands must never reach a real arm."""
        node, robot = self._node, self._robot
        self.arm = (simulator_alone(node, robot.joint_states) or None) if robot.simulated else ""
        self.conflict = self._find_second()
        if self.arm is None:
            other = real_arm(node, robot.joint_states)
            self.conflict = f"robot {robot.name} is simulated, but {other or 'moh_sim is not there'}"
        if not node.count_publishers(self._description):
            self.mismatch = None

    def _find_second(self) -> str:
        node = self._node
        if others := other_publishers(node, self._status):
            return (
                f"a second streamer runs: {others} also publishes {self._status}; end it, even if it is a dry run, "
                f"or give it another namespace ({LINGERS})"
            )
        if node.count_publishers(self._chunk) > 1:
            names = " and ".join(info.node_name for info in node.get_publishers_info_by_topic(self._chunk))
            return f"a second policy runs: {names} publish {self._chunk}; end one ({LINGERS})"
        return ""

    def _on_robot(self, message: String) -> None:
        try:
            theirs = Robot.parse(json.loads(message.data), f"the policy's robot file on {self._description}")
        except (MohError, ValueError) as error:
            self.mismatch = str(error)
            return
        # On two hosts, the same URDF may have two paths.
        dumps = [robot.model_dump(exclude={"description"}) for robot in (self._robot, theirs)]
        key = _first_difference(dumps[0], dumps[1])
        self.mismatch = key and (
            f"the policy has another robot file ({theirs.name}) than the streamer ({self._robot.name}): they differ "
            f"in {key.lstrip('.')}; give both the same robot:="
        )


def _first_difference(ours: Any, theirs: Any, where: str = "") -> str:
    """The dotted key at which two dumps first differ; empty if they do not."""
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        return "" if ours == theirs else where
    keys = ours | theirs
    return next(filter(None, (_first_difference(ours.get(k), theirs.get(k), f"{where}.{k}") for k in keys)), "")
