"""No command is in collision on real arms' URDFs, as MuJoCo judges it. MOH_GUARD_TICKS=200000 makes these long."""

import os
import sysconfig
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import moh_ros.sim.world
from moh_ros.control.robot import Robot, load_robot
from moh_ros.errors import MohError

mujoco = moh_ros.sim.world.mujoco
SHARE = Path(sysconfig.get_path("purelib"), "cmeel.prefix", "share")
ROBOTS = SHARE / "example-robot-data" / "robots"
TICKS = int(os.environ.get("MOH_GUARD_TICKS", 3000))


def panda():
    data = load_robot("sim").model_dump()
    names = {name: f"panda_{name}" for name in data["poses"]["home"]} | {"gripper": "panda_finger_joint1"}
    for section in [data["poses"]["home"], *(group["joints"] for group in data["groups"].values())]:
        for name in list(section):
            section[names[name]] = section.pop(name)
    return data | {"obstacles": {"table": {"plane": [0, 0, 1]}}}


ARMS = {  # A robot file, a URDF, an SRDF, and the middle of a thin shelf.
    "panda": (panda, "panda_description/urdf/panda.urdf", "panda_description/srdf/panda.srdf", [0.4, 0.4, 0.3]),
    "ur5": (load_robot("ur5e").model_dump, "ur_description/urdf/ur5_robot.urdf", None, [0.3, -0.4, 0.3]),
    "so101": (load_robot("so101").model_dump, "so_arm_description/urdf/so101.urdf", None, [0.15, 0.25, 0.12]),
}
SHELF = np.array([0.2, 0.2, 0.005])


class Judge:
    """MuJoCo, which reads the URDF and makes the hulls itself. It excuses the SRDF's pairs, and joined links."""

    def __init__(self, robot, urdf, srdf):
        tree = ElementTree.fromstring(urdf.read_text().replace("package://", f"{SHARE}/"))
        for link in tree.iter("link"):
            link[:] = link.findall("collision")
        options = {"strippath": "false", "fusestatic": "false", "boundmass": "1", "boundinertia": "1"}
        ElementTree.SubElement(ElementTree.SubElement(tree, "mujoco"), "compiler", options)
        spec = mujoco.MjSpec.from_string(ElementTree.tostring(tree, encoding="unicode"))
        table, shelf = robot.obstacles["table"], robot.obstacles["shelf"]
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[2, 2, 1], pos=table.xyz)
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=SHELF / 2, pos=shelf.xyz)
        for pair in ElementTree.parse(srdf).iter("disable_collisions") if srdf else ():
            spec.add_exclude(bodyname1=pair.get("link1"), bodyname2=pair.get("link2"))
        first = next(joint for joint in tree.findall("joint") if joint.get("name") == robot.joint_names[0])
        spec.add_exclude(bodyname1=first.find("parent").get("link"), bodyname2=first.find("child").get("link"))
        self.model = spec.compile()
        self.data = mujoco.MjData(self.model)
        names = [
            self.model.joint(joint).name.replace("finger_joint2", "finger_joint1") for joint in range(self.model.nq)
        ]
        self.columns = [robot.joint_names.index(name) for name in names]

    def contacts(self, command):
        self.data.qpos = command[self.columns]
        mujoco.mj_kinematics(self.model, self.data)
        mujoco.mj_collision(self.model, self.data)
        bodies = self.model.geom_bodyid[self.data.contact.geom]
        return {tuple(self.model.body(body).name for body in pair) for pair in bodies}


def storm(make_rig, robot, judge, ticks):
    """Noisy dashes for random poses, mostly in collision, at random latencies and speeds, with stops and homes."""
    random, lower, upper = np.random.default_rng(0), robot.limit("min"), robot.limit("max")
    goal = robot.pose("home")

    def policy(rig, request):
        if random.random() < 0.3:
            poses = np.clip(rig.pose + random.normal(size=(12, len(goal))), lower, upper)
            goal[:] = next(filter(judge.contacts, poses), poses[0])
        steps, way = random.integers(2, 30), goal - rig.pose
        moves = way / (np.abs(way).max() + 0.1) + random.normal(size=(steps, len(way))) * random.choice([0, 0.3, 1])
        return np.clip(rig.pose + np.cumsum(moves, axis=0) * random.choice([0.02, 0.08, 0.15]), lower, upper)

    rig, actions = make_rig(policy, robot=robot), []
    while len(rig.sent) < ticks:
        rig.run(random.uniform(0.1, 2))
        rig.latency, rig.executor.motion.speed = random.choice([0, 0.05, 0.3]), random.choice([1, 1, 1, 1, 0.4])
        events = rig.executor.motion.guard_events
        actions += [events.popleft().action.value for _ in range(len(events))]
        with suppress(MohError):
            for event in ["start", "start", "start", "start", "stop", "stop home"][random.integers(6)].split():
                getattr(rig.executor, event)()
    rig.assert_limits()
    return np.array(rig.sent), actions


@pytest.mark.skipif(not ROBOTS.exists(), reason="needs example-robot-data")
@pytest.mark.parametrize("arm", ARMS)
def test_no_command_is_in_collision(make_rig, arm):
    dump, urdf, srdf, shelf = ARMS[arm]
    data, urdf, srdf = dump(), ROBOTS / urdf, srdf and ROBOTS / srdf
    data["description"] = {"urdf": str(urdf), "srdf": srdf and str(srdf)}
    data["obstacles"]["shelf"] = {"box": SHELF.tolist(), "xyz": shelf}
    robot = Robot.parse(data | {"safety": {"home_speed": 1}}, arm)
    judge = Judge(robot, urdf, srdf)

    commands, actions = storm(make_rig, robot, judge, TICKS)
    print({action: actions.count(action) for action in set(actions)})
    assert set().union(*map(judge.contacts, commands)) == set()
    assert "ended" in actions and "leaving" not in actions
    assert np.abs(np.diff(commands, axis=0)).max(axis=1).mean() > 0.002  # It does not pass by standing.

    unguarded, _ = storm(make_rig, Robot.parse(data | {"safety": {"guard": False}}, arm), judge, 1000)
    assert any(map(judge.contacts, unguarded))
