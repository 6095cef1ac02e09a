"""Short names for instructions, from `config/tasks.yaml`."""

from functools import cache

from moh_ros.errors import MohError
from moh_ros.resources import shipped
from moh_ros.schema import read_yaml

TIME_LIMIT = 20.0  # Seconds for one simulated episode.
DEFAULT_TIMEOUT, MAX_TIMEOUT = 60.0, 86400.0  # Seconds, for a task with an end.


@cache
def instructions() -> dict[str, str]:
    """Each task's key and its text."""
    tasks = read_yaml(path := shipped("config/tasks.yaml"), as_text=True) or {}
    if not isinstance(tasks, dict) or not all(isinstance(text, str) for text in tasks.values()):
        raise MohError(f"{path}: each line should be `key: instruction`, with quotes around any brackets")
    return tasks


def instruction(task: str) -> str:
    """The text of a task's key. Free text is its own instruction."""
    return instructions().get(task, task)


def task_key(task: str) -> str:
    """The key of a task that is given by its key or its text. Other text comes back as it is."""
    return next((key for key, text in instructions().items() if text.casefold() == task.strip().casefold()), task)


def require_task(task: str) -> str:
    if not task.strip():
        raise MohError("no task is given; pass task:=KEY or task:='an instruction'")
    return task
