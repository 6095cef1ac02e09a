"""The parameters of moh_sim."""

from typing import Literal

from pydantic import Field

from moh_ros.ros.settings import argument
from moh_ros.schema import Record


class SimSettings(Record):
    task: str = argument("task")
    robot: str = argument("robot")
    role: str = argument("role")
    seed: int = argument("seed", 0, ge=0, lt=2**63)
    viewer: bool = argument("viewer", False)
    video: str = argument("video")
    controllers: Literal["humble", "jazzy"] = Field("jazzy", frozen=True, description="Whose controllers to imitate.")
    camera_rate: float = Field(30.0, ge=1, le=100, frozen=True, description="Frames a second, of each camera.")
