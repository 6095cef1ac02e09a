"""The parameters of moh_recorder."""

from pydantic import Field

from moh_ros.ros.settings import argument
from moh_ros.schema import Record


class RecorderSettings(Record):
    task: str = Field("", description="The instruction of the next demonstration. A rollout takes the policy's.")
    robot: str = argument("robot")
    role: str = argument("role")
    record: str = argument("record")
