"""The simulated arm and its table, laid at random and stepped by whoever owns the clock."""

import atexit
from functools import cache
from itertools import combinations
from math import hypot, radians
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np

from moh_ros.errors import MohError
from moh_ros.sim.kinematics import HOME, JOINTS
from moh_ros.sim.success import CHECKS, DROPS, TASKS, simulated_task

SHIFT = 0.06  # Metres either way, along x and y.
TURN = radians(35)  # Either way, for the bread and the pen.
MAX_SPREAD = 3.0
SPOT = (0.66, -0.03)

SCENE = Path(__file__).with_name("scene.xml")
CAMERAS = ("scene", "wrist")
TICK = 0.01  # Seconds between commands.
IMAGE_SIZE = (96, 96)
SNAPSHOT = mujoco.mjtState.mjSTATE_QPOS | mujoco.mjtState.mjSTATE_MOCAP_POS

_ARM = len(JOINTS)
_RING = np.arange(DROPS) * 2 * np.pi / 5 + np.arange(DROPS) // 5 * np.pi / 5
_MILK = np.stack([0.0105 * np.cos(_RING), 0.0105 * np.sin(_RING), 0.022 + 0.0105 * (np.arange(DROPS) // 5)], axis=1)


class _Zone(NamedTuple):
    centre: tuple[float, float]
    reach: tuple[float, float]  # The distances from the arm's axis at which the task can be done.
    radius: float  # Of the discs that the object and the fingers around it need.
    discs: tuple[float, ...] = (0.0,)  # Their offsets along x.
    turns: bool = False


_ZONES = {
    "bottle": _Zone((0.68, -0.17), (0.6, 0.84), 0.04),
    "cup": _Zone((0.67, 0.14), (0.58, 0.8), 0.055),
    "bread": _Zone((0.38, -0.16), (0.3, 0.7), 0.045, turns=True),
    "bowl": _Zone((0.46, -0.41), (0.36, 0.71), 0.08),
    "pen": _Zone((0.42, 0.12), (0.3, 0.7), 0.055, turns=True),
    "cabinet": _Zone((0.48, 0.4), (0.48, 0.72), 0.085, (-0.16, -0.08, 0.02, 0.12)),
}


def _fits(layout: dict[str, np.ndarray]) -> bool:
    discs = [("spot", *SPOT, 0.04)]
    for name, (x, y, _) in layout.items():
        zone = _ZONES[name]
        if not zone.reach[0] <= hypot(x, y) <= zone.reach[1]:
            return False
        discs += [(name, x + offset, y, zone.radius) for offset in zone.discs]
    return all(a[0] == b[0] or hypot(a[1] - b[1], a[2] - b[2]) >= a[3] + b[3] for a, b in combinations(discs, 2))


def check_spread(spread: float) -> None:
    if not 0 <= spread <= MAX_SPREAD:
        raise MohError(f"spread must be from 0 to {MAX_SPREAD}, not {spread}: wider layouts leave the arm's reach")


def draw_layout(rng: np.random.Generator, spread: float = 1.0) -> dict[str, np.ndarray]:
    """Each object's (x, y, yaw). `spread` scales the ranges; at 1, every layout in them fits."""
    check_spread(spread)
    while True:
        layout = {
            name: np.array([*zone.centre, 0]) + spread * rng.uniform(-1, 1, 3) * [SHIFT, SHIFT, TURN * zone.turns]
            for name, zone in _ZONES.items()
        }
        if _fits(layout):
            return layout


def open_renderer(model: mujoco.MjModel, size: tuple[int, int]) -> mujoco.Renderer:
    """An off-screen renderer of `size` = (width, height)."""
    model.vis.global_.offwidth, model.vis.global_.offheight = size
    try:
        return mujoco.Renderer(model, size[1], size[0], max_geom=500)
    except Exception as error:  # Each OpenGL loader fails in its own way.
        raise MohError(
            f"cannot render without a display ({error}); on Debian or Ubuntu: "
            "sudo apt install libegl1 libegl-mesa0 libgl1-mesa-dri libopengl0"
        ) from error


class World:
    """All vectors are in the order of `JOINTS`. Use a world from one thread: its OpenGL context belongs to it."""

    def __init__(self, spread: float = 1.0, image_size: tuple[int, int] = IMAGE_SIZE) -> None:
        self.model = mujoco.MjModel.from_xml_path(str(SCENE))
        self.data = mujoco.MjData(self.model)
        self._spread, self._image_size = spread, image_size
        self._renderer: mujoco.Renderer | None = None
        self._viewer: Any = None
        self.reset(TASKS[0], 0)

    def reset(
        self, task: str, seed: int, episode: int = 0, *, demonstration: bool = False, joints: np.ndarray | None = HOME
    ) -> None:
        """Lay the table anew, with the arm at rest at `joints`, or going on as it was if that is None.

        Demonstrations draw from a random stream of their own, so no seed evaluates on a layout that was trained on.
        """
        if seed < 0:
            raise MohError(f"seed must be 0 or more, not {seed}")
        self.task = simulated_task(task)
        stream = np.random.SeedSequence(seed, spawn_key=(int(demonstration), TASKS.index(self.task), episode))
        self.rng = np.random.default_rng(stream)
        model, data = self.model, self.data
        arm = data.qpos[: _ARM + 1].copy(), data.qvel[: _ARM + 1].copy(), self.commanded
        mujoco.mj_resetData(model, data)
        data.qpos[: _ARM + 1], data.qvel[: _ARM + 1], data.ctrl[:] = arm
        layout = draw_layout(self.rng, self._spread)
        for name, (x, y, yaw) in layout.items():
            body = model.body(name)
            if body.mocapid[0] >= 0:
                data.mocap_pos[body.mocapid[0]] = x, y, 0
            else:
                data.joint(body.jntadr[0]).qpos = x, y, 0, np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)
        data.qpos[-3 * DROPS :] = (_MILK + np.append(layout["bottle"][:2], 0)).ravel()
        data.joint("drawer").qpos = model.joint("drawer").range[1]
        if joints is not None:
            self.place_arm(joints)
        mujoco.mj_forward(model, data)

    def place_arm(self, joints: np.ndarray) -> None:
        """Put the arm at rest at `joints`, at once."""
        self.data.qpos[: _ARM + 1] = *joints, joints[-1]
        self.data.qvel[: _ARM + 1] = 0
        self.command(joints)
        mujoco.mj_forward(self.model, self.data)

    def command(self, positions: np.ndarray) -> None:
        """Set the (8,) positions that the servos pursue until the next command."""
        self.data.ctrl[:] = positions

    def step(self, seconds: float = TICK) -> None:
        """Advance the physics, by a whole number of its 5 ms steps."""
        mujoco.mj_step(self.model, self.data, round(seconds / self.model.opt.timestep))

    @property
    def time(self) -> float:
        """Seconds since the reset."""
        return self.data.time

    @property
    def commanded(self) -> np.ndarray:
        return self.data.ctrl.copy()

    @property
    def positions(self) -> np.ndarray:
        return self.data.qpos[:_ARM].copy()

    @property
    def velocities(self) -> np.ndarray:
        return self.data.qvel[:_ARM].copy()

    def arm_touches(self) -> bool:
        """Whether the arm is in contact with anything."""
        roots = self.model.body_rootid[self.model.geom_bodyid[self.data.contact.geom]]
        return bool((roots == self.model.body("base").id).any())

    def succeeded(self) -> bool:
        return CHECKS[self.task](self.data)

    def render(self) -> dict[str, np.ndarray]:
        """Each camera's picture, as (height, width, 3) RGB bytes."""
        self._renderer = self._renderer or open_renderer(self.model, self._image_size)
        images = {}
        for camera in CAMERAS:
            self._renderer.update_scene(self.data, camera)
            images[camera] = self._renderer.render()
        return images

    def snapshot(self) -> np.ndarray:
        """Where everything is now, for `write_video` to draw later."""
        state = np.empty(mujoco.mj_stateSize(self.model, SNAPSHOT))
        mujoco.mj_getState(self.model, self.data, state, SNAPSHOT)
        return state

    def show(self) -> None:
        """Open a viewer window on the first call, and bring it up to date on each."""
        if self._viewer is None:
            import glfw
            from mujoco.viewer import launch_passive

            if not glfw.init():  # MuJoCo would end the process.
                raise MohError("the viewer needs a display, and none could be opened")
            self._viewer = launch_passive(self.model, self.data, show_left_ui=False, show_right_ui=False)
        if self._viewer.is_running():
            self._viewer.sync()

    def close(self) -> None:
        for window in (self._renderer, self._viewer):
            if window is not None:
                window.close()
        self._renderer = self._viewer = None


@cache
def shared_world(spread: float) -> World:
    """This process's world, for one episode after another."""
    world = World(spread)
    world.render()  # First, so that the OpenGL display's own exit handler runs after ours.
    atexit.register(world.close)
    return world
