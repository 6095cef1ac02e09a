"""The runner takes any policy and any action space, with no bundle and no torch."""

import numpy as np

from moh_ros.control.joint_space import robot_space
from moh_ros.control.messages import Request
from moh_ros.control.robot import load_robot
from moh_ros.embodiment import Dimension, Embodiment
from moh_ros.policy.action_spaces import ChainedSpace, DeltaSpace
from moh_ros.policy.consensus import Consensus
from moh_ros.policy.runner import Chunk, PolicyRunner


class Ramp:
    """A policy of one horizon, whose actions grow from the state by one a step."""

    horizons = (10,)

    def predict(self, images, state, prompt, noise=None):
        actions = state + np.arange(1, 11)[:, None]
        return Chunk(actions, np.zeros(10), np.ones((10, 1)), actions)


def test_a_policy_without_horizons_drives_a_robot_in_its_own_order_and_units():
    robot = load_robot("so101")
    dimensions = tuple(Dimension(joint=name) for name in reversed(robot.model_names))
    space = robot_space(robot, Embodiment(rate_hz=30, state=dimensions, actions=dimensions))
    measured = np.array([np.arange(6) / 10, np.full(6, 9.0)])
    result = PolicyRunner(Ramp(), space).infer({}, measured, "wave", Consensus(fixed_steps=3))
    reply = space.reply(Request("r", 0, 0.0, 0.0), result.targets)
    assert reply.joint_names == robot.joint_names[::-1] and reply.values.shape == (3, 6)
    np.testing.assert_allclose(reply.values[:, -1], np.radians([1, 2, 3]), rtol=1e-4)
    np.testing.assert_allclose(reply.values[:, 1], 0.4 + np.radians([1, 2, 3]), rtol=1e-4)


def test_each_space_of_a_chain_is_given_the_state_on_its_own_outer_side():
    robot = load_robot("so101")
    joints = robot_space(robot, robot.embodiment())
    space, measured = ChainedSpace(joints, DeltaSpace([0, 1], 6)), np.full((2, 6), 0.5)
    commands = np.tile(measured + np.radians(2), (4, 1, 1))
    labels = space.labels(commands, measured)
    np.testing.assert_allclose(labels[:, :3], [[2, 2, np.degrees(0.5) + 2]] * 4, rtol=1e-4)
    np.testing.assert_allclose(space.targets(labels, measured), commands[:, 0])
