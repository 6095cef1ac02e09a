"""Where each kind of client puts its pictures and its state in a request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from moh_ros.errors import MohError

Request = Mapping[Any, Any]
_ALOHA_CAMERAS = ("cam_high", "cam_left_wrist", "cam_right_wrist")


@dataclass(frozen=True)
class ClientFormat:
    name: str
    state: tuple[str, ...]  # The keys of the state's parts.
    cameras: tuple[str, ...] = ()  # The scene's key, then the wrist's. Without them, "images" maps names to pictures.
    exact_steps: int | None = None  # The length of chunk on which openpi's own client insists.

    def read_state(self, request: Request) -> np.ndarray:
        return np.concatenate([np.atleast_1d(_array(request, key)) for key in self.state], axis=None)

    def read_images(self, request: Request, cameras: Sequence[str], unmasked: Sequence[str]) -> dict[str, np.ndarray]:
        """A picture for each `unmasked` one of the model's `cameras`: by name, or else by its place on the robot."""
        pictures = request if self.cameras else request.get("images")
        if not isinstance(pictures, dict):
            raise MohError(f"the request needs 'images', a map with the keys {', '.join(unmasked)}")
        keys = {name: name for name in unmasked}
        theirs = self.cameras or _ALOHA_CAMERAS
        if self.cameras or (theirs[0] in pictures and not set(cameras) & set(theirs)):
            by_place = sorted(cameras, key=lambda name: ("wrist" in name, "right" in name))
            keys = dict(zip(by_place, theirs, strict=False))
            if not set(unmasked) <= set(keys) or any(key in pictures for key in theirs[len(cameras) :]):
                raise MohError(f"the model's cameras {', '.join(unmasked)} do not fit the client's {', '.join(theirs)}")
        return {name: _picture(pictures, keys[name]) for name in unmasked}


CLIENTS = (
    ClientFormat("LIBERO", ("observation/state",), ("observation/image", "observation/wrist_image")),
    ClientFormat(
        "DROID",
        ("observation/joint_position", "observation/gripper_position"),
        ("observation/exterior_image_1_left", "observation/wrist_image_left"),
        exact_steps=10,
    ),
    ClientFormat("ALOHA, RoboTwin or plain", ("state",)),
)


def recognize(request: Request) -> ClientFormat:
    for client in CLIENTS:
        if client.state[0] in request:
            return client
    valid = "; ".join(f"{', '.join((*(each.cameras or ('images',)), *each.state))} ({each.name})" for each in CLIENTS)
    raise MohError(f"the request holds no state; valid keys: {valid}")


def _array(source: Request, key: str) -> np.ndarray:
    if key not in source:
        raise MohError(f"the request has no {key!r}")
    value = source[key]
    if isinstance(value, list) and all(isinstance(item, int | float) for item in value):
        value = np.array(value, float)
    if not isinstance(value, np.ndarray | int | float) or np.asarray(value).dtype.kind not in "fiu":
        raise MohError(f"{key!r} must be an array of numbers")
    return np.asarray(value)


def _picture(source: Request, key: str) -> np.ndarray:
    """Channels first or last, as bytes or as floats from 0 to 1."""
    image = _array(source, key)
    if image.ndim == 3 and image.shape[0] == 3 != image.shape[2]:
        image = image.transpose(1, 2, 0)
    if image.dtype.kind != "f":
        return image
    if not ((image >= 0) & (image <= 1.001)).all():
        raise MohError(f"{key!r} holds floats, which must be from 0 to 1")
    return (255 * image).round().astype(np.uint8)
