"""Videos for people: drawn afterwards from snapshots, with the shadows and curves that the policy's cameras skip."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import mujoco
import numpy as np
from PIL import Image

from moh_ros.errors import MohError, UnknownNameError
from moh_ros.progress import track
from moh_ros.sim.world import SCENE, SNAPSHOT, open_renderer

_AGREED, _REJECTED, _WHITE = (40, 220, 90), (255, 140, 40), (255, 255, 255)


class Plan(NamedTuple):
    """A chunk: the tool's `path` (1 + steps, 3) from where it was observed, and how many steps are `agreed`."""

    path: np.ndarray
    agreed: int


class Frame(NamedTuple):
    snapshot: np.ndarray  # From `World.snapshot`.
    plan: Plan | None = None


def draw(frames: Sequence[Frame], size: tuple[int, int]) -> Iterator[np.ndarray]:
    """An RGB picture of `size` = (width, height) for each frame."""
    model = mujoco.MjModel.from_xml_path(str(SCENE))
    quality = model.vis.quality
    quality.shadowsize, quality.numslices, quality.numstacks = 2048, 20, 8
    model.geom_rgba[model.geom_bodyid == model.body("cup").id, 3] = 0.16  # So that the milk shows.
    data = mujoco.MjData(model)
    with closing(open_renderer(model, (2 * size[0], 2 * size[1]))) as renderer:
        for snapshot, plan in track(frames, "Drawing the video"):
            mujoco.mj_setState(model, data, snapshot, SNAPSHOT)
            mujoco.mj_forward(model, data)
            renderer.update_scene(data, "video")
            picture = renderer.render()
            if plan:
                _draw_path(picture, plan, data.camera("video"), model.camera("video").fovy[0])
                _draw_steps(picture, plan)
            yield cv2.resize(picture, size, interpolation=cv2.INTER_AREA)


def _draw_path(picture: np.ndarray, plan: Plan, camera: Any, fovy: float) -> None:
    """Over the picture, since the hand would hide most of it."""
    height, width = picture.shape[:2]
    right, up, back = ((plan.path - camera.xpos) @ camera.xmat.reshape(3, 3)).T
    focal = height / 2 / np.tan(np.radians(fovy) / 2)
    pixels = np.rint([width / 2 - focal * right / back, height / 2 + focal * up / back]).astype(int).T.tolist()
    for step, (start, end) in reversed(list(enumerate(pairwise(pixels)))):
        colour = _AGREED if step < plan.agreed else _REJECTED
        cv2.line(picture, start, end, colour, height // 260, cv2.LINE_AA)
        cv2.circle(picture, end, height // 160, colour, cv2.FILLED, cv2.LINE_AA)


def _draw_steps(picture: np.ndarray, plan: Plan) -> None:
    """A bar with a cell for each step of the chunk."""
    unit, steps = len(picture) // 40, len(plan.path) - 1
    cell = min(unit, picture.shape[1] // (2 * steps))
    for step in range(steps):
        left = unit + step * cell
        picture[unit : 2 * unit, left : left + cell - cell // 5] = _AGREED if step < plan.agreed else _REJECTED
    text, font = f"{plan.agreed} of {steps} steps run", cv2.FONT_HERSHEY_SIMPLEX
    cv2.putText(picture, text, (unit, 7 * unit // 2), font, unit / 22, _WHITE, max(1, unit // 10), cv2.LINE_AA)


def write_video(frames: Sequence[Frame], path: Path, fps: float, size: tuple[int, int] = (640, 400)) -> None:
    """Write an .mp4 or a .gif of frames that were taken `fps` times a second."""
    if path.suffix not in (".mp4", ".gif"):
        raise UnknownNameError("video format", path.suffix, (".mp4", ".gif"))
    if not frames:
        raise MohError(f"{path}: nothing happened, so there is no video")
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".gif":
        images = [Image.fromarray(picture) for picture in draw(frames, size)]
        # With one palette and no dither, still pixels stay equal, and the file stores only what moves.
        palette = images[len(images) // 2].quantize(255, Image.Quantize.MAXCOVERAGE, kmeans=2)
        first, *rest = (image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images)
        first.save(path, save_all=True, append_images=rest, duration=1000 / fps, loop=0)
        return
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), fps, size)
    if not writer.isOpened():
        raise MohError(f"cannot write {path}")
    for picture in draw(frames, size):
        writer.write(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))
    writer.release()
