"""The scripted expert as a teleoperator: it records demonstrations through ROS, in real time, as a person would.

    moh launch role:=teleop task:=pour_milk record:=demonstrations
    python benchmarks/teleoperate.py --episodes 150

The expert plans in a world of its own, laid by the same seed. The simulated arm is pushed off the commanded path
meanwhile, so that the recordings show the way back. A demonstration that fails is discarded.
"""

import argparse
import time

import rclpy
from rclpy.node import Node
from std_msgs.msg import Float64MultiArray

from moh_ros import protocol
from moh_ros.control.robot import load_robot
from moh_ros.errors import MohError
from moh_ros.progress import track
from moh_ros.ros.graph import simulator_alone
from moh_ros.ros.main import use_transport_profile
from moh_ros.ros.spin import Remote
from moh_ros.sim.expert import Disturbance, Expert, scatter_start
from moh_ros.sim.world import TICK, World


class Teleoperator(Remote):
    def __init__(self, task: str, seed: int) -> None:
        super().__init__(Node("teleoperator"))
        self._task, self._seed, self._robot, self._world = task, seed, load_robot("sim"), World()
        self._push = self.node.create_publisher(Float64MultiArray, protocol.PUSH, 1)
        self._outputs = [
            (self.node.create_publisher(Float64MultiArray, group.command_topic, 10), self._robot.columns(group))
            for group in self._robot.groups.values()
        ]

    def demonstrate(self) -> bool:
        self.until(lambda: simulator_alone(self.node, self._robot.joint_states), "the simulator, and no other arm")
        self._world.reset(self._task, self._seed, int(self.call(protocol.SIM_RESET).message), demonstration=True)
        scatter_start(self._world)
        expert = Expert(self._world)
        disturbance = Disturbance(expert, self._world.rng)
        self.spin(protocol.PRE_ROLL + 0.05)
        self.until(lambda: self.call(protocol.RECORD_START).success, "the recorder to start")
        began = time.monotonic()
        while (seconds := time.monotonic() - began) < expert.duration:
            command = expert.command(seconds)
            self._push.publish(Float64MultiArray(data=(disturbance.command(seconds) - command).tolist()))
            for publisher, columns in self._outputs:
                publisher.publish(Float64MultiArray(data=command[columns].tolist()))
            time.sleep(TICK - (time.monotonic() - began) % TICK)
        success = self.call(protocol.SIM_SUCCEEDED).success
        self.call(protocol.RECORD_STOP if success else protocol.RECORD_DISCARD)
        return success


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--episodes", type=int, default=150)
    parser.add_argument("--task", default="pour_milk", help="as in the launch")
    parser.add_argument("--seed", type=int, default=0, help="as in the launch")
    options = parser.parse_args()
    use_transport_profile()
    rclpy.init(args=[])
    teleoperator = Teleoperator(options.task, options.seed)
    for _ in track(range(options.episodes), "Demonstrating"):
        if not any(teleoperator.demonstrate() for _ in range(10)):
            raise MohError("the expert failed 10 times in a row; do --task and --seed match the launch?")
    rclpy.shutdown()


if __name__ == "__main__":
    main()
