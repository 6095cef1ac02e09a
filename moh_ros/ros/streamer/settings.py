"""The parameters of moh_streamer."""

from pydantic import Field

from moh_ros.ros.settings import argument
from moh_ros.schema import Record


class StreamerSettings(Record):
    robot: str = argument("robot")
    autostart: bool = Field(False, frozen=True, description="Start one rollout as soon as arm and policy are there.")
    record: str = argument("record")
    dry_run: bool = argument("dry_run", False)
    speed_scale: float = argument("speed_scale", 1.0, live=True, ge=0.01, le=1)
    home_pose: str = Field("home", description="The pose of the robot file to which moh/home moves.")
