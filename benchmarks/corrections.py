"""Do corrections help? A weak policy, the same with takeovers, and the same with as many seconds of demonstrations.

    python benchmarks/corrections.py DIR

The weak policy runs in a real launch, in real time. The scripted expert watches the true scene as a person would. When
the rollout goes wrong it takes over with a leader that is somewhere else, and hands back once the bread is lifted. All
three models are trained from scratch for the same steps, and scored on the same layouts. Of both kinds of new data,
only the successes are used. What is in DIR is kept, so a killed run goes on.
"""

import argparse
import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Sequence
from math import atan2, inf, sin
from pathlib import Path

import mujoco
import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.node import Node
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray

from moh_ros import protocol
from moh_ros.control.messages import State, Status
from moh_ros.control.robot import load_robot
from moh_ros.data.bag_source import BagSource
from moh_ros.intervals import paired_interval, wilson
from moh_ros.report.bag_summary import ASSISTED, summarize_bag
from moh_ros.ros.main import use_transport_profile
from moh_ros.ros.node import LATCHED, LATEST
from moh_ros.ros.spin import Remote, keep_private
from moh_ros.sim.expert import Expert
from moh_ros.sim.kinematics import HOME, JOINTS, pose_at
from moh_ros.sim.world import SNAPSHOT, World

MOH = (sys.executable, "-m", "moh_ros")
TASK, ROBOT = "bread_in_bowl", load_robot("sim")
ELSEWHERE = HOME + np.array([0.5, 0.3, 0.2, -0.3, 0.2, 0.4, -0.6, 0])  # Where the leader rests.
LEADER_PERIOD = 0.02
ATTEMPTS = 2  # Takeovers in a rollout. Bread that has fallen against the bowl is beyond the expert.
PATIENCE = 4.0  # Seconds that the policy gets for the grasp, and again for the bowl.


def holds_bread(world: World) -> bool:
    near = np.linalg.norm(pose_at(world.positions)[:3] - world.data.body("bread").xipos) < 0.035
    return bool(near and world.commanded[-1] < 0.012 < world.positions[-1] < 0.03)


def goes_wrong(world: World) -> bool:
    """Whether the hand comes down in the wrong place or at the wrong angle, or has shut on nothing."""
    x, y, height, _, roll, opening = pose_at(world.positions)
    bread = world.data.body("bread")
    to_bowl = np.linalg.norm((bread.xipos - world.data.body("bowl").xpos)[:2])
    if holds_bread(world):
        return bool(height < 0.08 and 0.04 < to_bowl < 0.12)
    if to_bowl < world.model.geom("bowl").size[0] or bread.xipos[2] > 0.03:  # It is there, or still falling.
        return False
    askew = abs(sin(atan2(y, x) - roll - atan2(bread.xmat[3], bread.xmat[0])))
    is_off = np.linalg.norm([x, y] - bread.xipos[:2]) > 0.02 or askew > 0.4
    return bool(opening < 0.008 or (height < 0.085 and is_off))


class Corrector(Expert):
    """The plan from mid-task. With the bread in the hand it goes on to the bowl; else it ends with the bread lifted."""

    def __init__(self, world: World) -> None:
        self._holds, self.hand_back_at = holds_bread(world), inf
        super().__init__(world)
        self.hand_back_at = min(self.hand_back_at, self.duration)

    def _pick(self, name: str, height: float, half_width: float) -> None:
        if self._holds:
            self._move(0.6, z=0.13, opening=0.0)
        else:
            super()._pick(name, height, half_width)
            self.hand_back_at = self.duration + 0.3


class Supervisor(Remote):
    """Publishes a leader all the time, and uses it where a person would."""

    def __init__(self) -> None:
        super().__init__(Node("supervisor"))
        self._world, self._pose, self._status = World(), ELSEWHERE, Status(State.STOPPED)
        self._command = JointState(position=HOME.tolist())
        self._leader = self.node.create_publisher(JointState, ROBOT.leader.joint_states[0], 10)
        self._snapshot: Float64MultiArray | None = None
        subscribe = self.node.create_subscription
        subscribe(Float64MultiArray, protocol.SIM_SNAPSHOT, lambda state: setattr(self, "_snapshot", state), LATEST)
        subscribe(JointState, protocol.COMMAND, lambda command: setattr(self, "_command", command), LATEST)
        subscribe(DiagnosticStatus, protocol.STATUS, self._on_status, LATCHED)

    def watch(self, launch: subprocess.Popen[bytes]) -> None:
        since, held, attempts = time.monotonic(), False, Counter[str]()
        while launch.poll() is None:
            self._lead(ELSEWHERE)
            if self._status.state is not State.RUNNING or self._snapshot is None:
                since = time.monotonic()
                continue
            if holds_bread(world := self._look()) and not held:
                since = time.monotonic()
            held = holds_bread(world)
            if attempts[self._status.rollout] < ATTEMPTS and (goes_wrong(world) or time.monotonic() - since > PATIENCE):
                attempts[self._status.rollout] += 1
                self._correct()

    def _correct(self) -> None:
        self.call(protocol.TAKE_OVER)
        self.until(lambda: self._lead(ELSEWHERE) or self._status.state is not State.RUNNING, "the takeover")
        while self._status.state is State.TAKEOVER and not (self._is_led and self._play()):
            self._lead(self._pose)
        if self._status.state is State.TAKEOVER:
            self.call(protocol.HAND_BACK)
            self.until(lambda: self._lead(self._pose) or self._status.state is not State.TAKEOVER, "the policy")

    def _play(self) -> bool:
        """Gives whether the plan came to its end. If the streamer pauses, a new one is needed."""
        expert, began = Corrector(self._look()), time.monotonic()
        offset = np.append((self._pose - expert.command(0))[:-1], 0)
        while self._is_led and (seconds := time.monotonic() - began) < expert.hand_back_at:
            self._lead(expert.command(seconds) + offset)
        return self._is_led

    @property
    def _is_led(self) -> bool:
        return self._command.header.frame_id == protocol.LED

    def _lead(self, pose: np.ndarray) -> None:
        self._pose = pose
        self._leader.publish(JointState(name=JOINTS, position=pose.tolist()))
        self.spin(LEADER_PERIOD)

    def _look(self) -> World:
        assert self._snapshot is not None
        world = self._world
        world.task = TASK
        mujoco.mj_setState(world.model, world.data, np.array(self._snapshot.data), SNAPSHOT)
        mujoco.mj_kinematics(world.model, world.data)
        world.command(np.array(self._command.position))
        return world

    def _on_status(self, message: DiagnosticStatus) -> None:
        self._status = protocol.decode_status(message)


def supervise(model: Path, folder: Path, rollouts: int) -> None:
    """Records rollouts until `folder` has that many."""
    if (done := len(list(folder.glob("*")))) >= rollouts:
        return
    words = {"model": model, "task": TASK, "record": folder, "episodes": rollouts - done, "seed": 1000 + done}
    arguments = [f"{name}:={value}" for name, value in (words | {"consensus.fixed_steps": 8, "timeout": 10}).items()]
    launch = subprocess.Popen([*MOH, "launch", *arguments])
    use_transport_profile()
    rclpy.init(args=[])
    try:
        Supervisor().watch(launch)
    finally:
        launch.terminate()
        rclpy.try_shutdown()


def moh(*words: object) -> str:
    return subprocess.run([*MOH, *map(str, words)], check=True, stdout=subprocess.PIPE, text=True).stdout


def demonstrations(folder: Path, episodes: int, seed: int) -> list[Path]:
    if not folder.exists():
        moh("demos", folder, "--task", TASK, "--episodes", episodes, "--seed", seed, "--workers", 1)
    return sorted(folder.iterdir())


def seconds_of(bag: Path) -> float:
    """Of a person's time: a whole demonstration, or a rollout's takeovers with their waits."""
    if (summary := summarize_bag(bag)).takeovers:
        return sum(span.end - span.start for span in summary.events.states if span.subject == State.TAKEOVER.value)
    return len(BagSource(bag).read(BagSource(bag).layout(), lambda _: None).states) / ROBOT.training.rate_hz


def train(model: Path, bags: Sequence[Path], options: argparse.Namespace) -> Path:
    if not (model / "manifest.json").exists():
        recipe = ("--steps", options.steps, "--seed", options.seed, "--augment", 0.5, "--validation", 0)
        moh("train", *bags, "--out", model, *recipe, "--workers", 1)
    return model


def score(model: Path, episodes: int) -> list[bool]:
    if not (file := model.with_name(f"{model.name}-{episodes}.json")).exists():
        file.write_text(moh("eval", model, "--episodes", episodes, "--fixed-steps", 8, "--workers", 1, "--json"))
    failed = json.loads(file.read_text())["tasks"][TASK]["failed"]
    return [episode not in failed for episode in range(episodes)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--demonstrations", type=int, default=12, help="of the weak policy")
    parser.add_argument("--rollouts", type=int, default=24)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="of the training that is scored")
    parser.add_argument("--episodes", type=int, default=150, help="of each evaluation; 0 only records")
    parser.add_argument("--domain", default="41", help="a ROS_DOMAIN_ID that no robot uses")
    options = parser.parse_args()
    folder = options.folder
    keep_private(options.domain)
    first = demonstrations(folder / "first", options.demonstrations, seed=1)
    supervise(train(folder / f"weak-{options.seed}", first, options), folder / "rollouts", options.rollouts)
    if not options.episodes:
        return

    corrected = [bag for bag in sorted((folder / "rollouts").iterdir()) if summarize_bag(bag).result == ASSISTED]
    seconds = sum(map(seconds_of, corrected))
    fresh = demonstrations(folder / "fresh", round(seconds / 3), seed=2)  # Each takes over 3 s.
    totals = np.cumsum(list(map(seconds_of, fresh)))
    fresh = fresh[: np.searchsorted(totals, seconds) + 1]
    print(f"{len(corrected)} rollouts with {seconds:.0f} s of takeovers", end="; ")
    print(f"{len(fresh)} demonstrations of {totals[len(fresh) - 1]:.0f} s")
    scores = {
        name: score(train(folder / f"{name}-{options.seed}", [*first, *more], options), options.episodes)
        for name, more in {"weak": [], "corrections": corrected, "demonstrations": fresh}.items()
    }
    for name, results in scores.items():
        low, high = wilson(sum(results), len(results))
        print(f"{name}: {sum(results)} of {len(results)} ({low:.0%} to {high:.0%})")
    for name, other in (("corrections", "weak"), ("demonstrations", "weak"), ("corrections", "demonstrations")):
        low, high = paired_interval(scores[name], scores[other])
        gain = np.mean(scores[name]) - np.mean(scores[other])
        print(f"{name} over {other}: {100 * gain:+.0f} points ({100 * low:+.0f} to {100 * high:+.0f})")


if __name__ == "__main__":
    main()
