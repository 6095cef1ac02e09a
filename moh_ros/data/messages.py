"""The standard ROS messages without ROS: build, serialise and parse them."""

import struct
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from moh_ros.errors import MohError


@cache
def typestore() -> Typestore:
    """The types that we read are laid out alike on every distribution from Humble on."""
    store = get_typestore(Stores.ROS2_JAZZY)
    for name, command in (("JointGroupCommand", "float32[]"), ("JointSingleCommand", "float32")):
        store.register(get_types_from_msg(f"string name\n{command} cmd", f"interbotix_xs_msgs/msg/{name}"))
    return store


def parse(msgtype: str, data: bytes) -> Any:
    """Not by `Typestore.deserialize_cdr`, which refuses the spare bytes that rclpy's `serialize_message` leaves."""
    store = typestore()
    if msgtype not in store.types:
        raise MohError(f"{msgtype} is no standard message type")
    if data[:2] not in (b"\0\0", b"\0\1"):
        raise MohError("a message is not in CDR")
    definition = store.get_msgdef(msgtype)
    read = definition.deserialize_cdr_le if data[1] else definition.deserialize_cdr_be
    try:
        return read(data[4:], 0, definition.cls, store)[0]
    except (SerdeError, struct.error, ValueError) as error:
        raise MohError(f"a message is damaged: {error}") from None


def build(msgtype: str, **fields: Any) -> Any:
    """A message of a type such as `std_msgs/msg/String`. Every field is required; arrays of numbers are NumPy's."""
    return typestore().types[msgtype](**fields)


def header(time_ns: int, frame_id: str = "") -> Any:
    stamp = build("builtin_interfaces/msg/Time", sec=time_ns // 10**9, nanosec=time_ns % 10**9)
    return build("std_msgs/msg/Header", stamp=stamp, frame_id=frame_id)


def text(value: str) -> Any:
    return build("std_msgs/msg/String", data=value)


def joint_state(time_ns: int, names: Sequence[str], positions: Any, velocities: Any = ()) -> Any:
    return build(
        "sensor_msgs/msg/JointState",
        header=header(time_ns),
        name=list(names),
        position=np.array(positions, float),
        velocity=np.array(velocities, float),
        effort=np.empty(0),
    )


def command(values: Any) -> Any:
    """What a forward controller takes."""
    layout = build("std_msgs/msg/MultiArrayLayout", dim=[], data_offset=0)
    return build("std_msgs/msg/Float64MultiArray", layout=layout, data=np.array(values, float))


def image(time_ns: int, rgb: np.ndarray, frame_id: str = "") -> Any:
    """An `rgb8` message of (H, W, 3) uint8 pixels."""
    height, width, _ = rgb.shape
    return build(
        "sensor_msgs/msg/Image",
        header=header(time_ns, frame_id),
        height=height,
        width=width,
        encoding="rgb8",
        is_bigendian=0,
        step=3 * width,
        data=rgb.ravel(),
    )
