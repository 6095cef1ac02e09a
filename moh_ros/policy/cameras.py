"""Gives cameras to a pretrained model's slots by what their names say that they are."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import product

_WRIST = re.compile(r"wrist|hand|gripper|effector|\b(ee|eef|tool|tcp)\b")
_SCENE = re.compile(
    r"scene|base|front|top|high|head|side|exter|agent|third|static|global|world|table|overview|main|\b(up|low|rear)\b"
)


def order_cameras(slots: Sequence[str], cameras: Sequence[str]) -> tuple[str, ...]:
    """Puts `cameras` in the order of the model's `slots` that they fit best. Both are lists of names.

    A camera takes the slot of its own name, else one of its kind (wrist or scene) and side, else a free one. Cameras
    whose names tell nothing keep their order, and those for which no slot is left come last.
    """
    pairs = sorted(
        product(range(len(slots)), range(len(cameras))),
        key=lambda pair: (-_likeness(slots[pair[0]], cameras[pair[1]]), pair[0], abs(pair[0] - pair[1])),
    )
    slot_of: dict[int, int] = {}
    for slot, camera in pairs:
        if camera not in slot_of and slot not in slot_of.values():
            slot_of[camera] = slot
    return tuple(cameras[i] for i in sorted(range(len(cameras)), key=lambda i: slot_of.get(i, len(slots))))


def trained_cameras(slots: Sequence[str], renames: Mapping[str, str], statistics: Iterable[str]) -> dict[str, str]:
    """Each camera key of a LeRobot policy's dataset, and the one of its `slots` that it filled, in the slots' order.

    `renames` is its `rename_map`, and `statistics` are the names of its normaliser's tensors. A fine-tuned policy
    keeps its base model's slots, filled or not.
    """
    origins = {new: old for old, new in renames.items()}
    seen = {key.rpartition(".")[0] for key in statistics} | set(origins)
    filled = [key for key in slots if key in seen] or [key for key in slots if "empty_camera" not in key]
    return {origins.get(key, key): key for key in filled}


def _likeness(slot: str, camera: str) -> float:
    if slot == camera:
        return float("inf")
    first, second = _words(slot), _words(camera)
    shared = set(first) & set(second) - {"cam", "camera", "image", "images", "rgb", "observation"}
    return 4 * _kind(first) * _kind(second) + 2 * _side(first) * _side(second) + len(shared) / (len(shared) + 1)


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]


def _kind(words: list[str]) -> int:
    """1 for a camera on the arm, -1 for one that watches the scene, 0 if the name does not tell."""
    text = " ".join(words)
    return 1 if _WRIST.search(text) else -1 if _SCENE.search(text) else 0


def _side(words: list[str]) -> int:
    return bool({"left", "l"} & set(words)) - bool({"right", "r"} & set(words))
