"""The parameters of moh_episodes."""

from moh_ros.ros.settings import argument
from moh_ros.schema import Record


class EpisodeSettings(Record):
    task: str = argument("task")
    robot: str = argument("robot")
    record: str = argument("record")
    autostart: bool = argument("autostart", True)
    episodes: int = argument("episodes", 0, ge=0, lt=2**63)
