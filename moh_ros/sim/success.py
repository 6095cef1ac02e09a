"""Whether a task is done, judged from the physics alone."""

from collections.abc import Callable
from math import cos, radians

import mujoco
import numpy as np

from moh_ros.errors import UnknownNameError
from moh_ros.tasks import task_key

DROPS = 20


def _local(data: mujoco.MjData, geom: str, points: np.ndarray) -> np.ndarray:
    frame = data.geom(geom)
    return (points - frame.xpos) @ frame.xmat.reshape(3, 3)


def _upright(data: mujoco.MjData, body: str) -> bool:
    return data.body(body).xmat[8] > cos(radians(5)) and abs(data.body(body).xpos[2]) < 0.003


def _released(data: mujoco.MjData, body: str) -> bool:
    """At rest, and touched by neither finger."""
    model = data.model
    pairs = model.geom_bodyid[data.contact.geom]
    touching = pairs[(pairs == model.body(body).id).any(axis=1)]
    held = np.isin(touching, [model.body("left_finger").id, model.body("right_finger").id]).any()
    first = model.body(body).dofadr[0]
    velocity = data.qvel[first : first + 6]
    return bool(not held and np.linalg.norm(velocity[:3]) < 0.02 and np.linalg.norm(velocity[3:]) < 0.3)


def milk_in_cup(data: mujoco.MjData) -> float:
    """The share of the drops that are inside the cup."""
    drops = _local(data, "cup", data.qpos[-3 * DROPS :].reshape(-1, 3))
    radius, half_height, _ = data.model.geom("cup").size
    return float(np.mean((np.hypot(drops[:, 0], drops[:, 1]) < radius) & (np.abs(drops[:, 2]) < half_height)))


def _poured(data: mujoco.MjData) -> bool:
    on_spot = np.linalg.norm(_local(data, "spot", data.body("bottle").xpos)) < 0.03
    standing = on_spot and _upright(data, "bottle") and _upright(data, "cup")
    return bool(standing and milk_in_cup(data) >= 0.8 and _released(data, "bottle"))


def _bread_in_bowl(data: mujoco.MjData) -> bool:
    x, y, z = _local(data, "bowl", data.body("bread").xipos)
    return bool(np.hypot(x, y) < data.model.geom("bowl").size[0] and 0 < z < 0.04 and _released(data, "bread"))


def _pen_in_drawer(data: mujoco.MjData) -> bool:
    pen = _local(data, "tray", data.body("pen").xipos)
    inside = (np.abs(pen[:2]) < data.model.geom("tray").size[:2]).all() and 0 < pen[2] < 0.03
    return bool(inside and data.joint("drawer").qpos[0] < 0.015 and _released(data, "pen"))


CHECKS: dict[str, Callable[[mujoco.MjData], bool]] = {
    "pour_milk": _poured,
    "bread_in_bowl": _bread_in_bowl,
    "pen_in_drawer": _pen_in_drawer,
}
TASKS = tuple(CHECKS)


def simulated_task(task: str) -> str:
    """The key of a task, given by key or instruction, that the simulator can judge."""
    if (key := task_key(task)) not in CHECKS:
        raise UnknownNameError("simulated task", task, TASKS)
    return key
