"""What only a simulator can do for an episode, without ROS: lay the table, judge the task, and film."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from moh_ros.control.messages import State, Status
from moh_ros.errors import MohError
from moh_ros.protocol import HAND_BACK, NOT_JUDGED
from moh_ros.ros.settings import SimSettings
from moh_ros.sim.expert import scatter_start
from moh_ros.sim.success import TASKS, simulated_task
from moh_ros.sim.video import Frame, write_video
from moh_ros.sim.world import World
from moh_ros.tasks import task_key

FPS = 20

_log = logging.getLogger(__name__)


class Scene:
    """`task` and the streamer's `status` are set from outside. A service's answer is returned, or else raised."""

    def __init__(self, world: World, settings: SimSettings) -> None:
        self._world, self._settings = world, settings
        self.task, self.status = settings.task, Status(State.STOPPED)
        self._layout, self._is_used = -1, True
        self._frames: list[Frame] = []
        self._video: Future[None] | None = None

    def set_status(self, status: Status) -> None:
        self.status = status
        self._is_used |= status.state.in_rollout

    def lay(self) -> str:
        """Gives the layout's number under the seed. A demonstration also gets the arm put near home.

        A layout that no rollout has met comes again, so that a repeated call skips none.
        """
        if self._settings.role == "teleop" and not self.status.is_resting:
            raise MohError(f"the streamer moves the arm; call {HAND_BACK} first")
        task = task_key(self.task) if task_key(self.task) in TASKS else TASKS[0]
        self._layout += self._is_used
        if self._settings.role == "teleop":
            self._world.reset(task, self._settings.seed, self._layout, demonstration=True)
            scatter_start(self._world)
        else:
            self._world.reset(task, self._settings.seed, self._layout, joints=None)
            self._is_used = self.status.state.in_rollout
        return str(self._layout)

    def judge(self) -> str:
        try:
            self._world.task = task = simulated_task(self.task)
        except MohError as error:
            raise MohError(f"{NOT_JUDGED}: {error}") from None
        if not self._world.succeeded():
            raise MohError(f"{task} is not done")
        return f"{task} is done"

    def shoot(self) -> None:
        """Call it `FPS` times a second. It raises what has gone wrong with the drawing."""
        if self._video is None and self.status.state.in_rollout:
            self._frames.append(Frame(self._world.snapshot()))
        elif self._video and self._video.done():
            self._video.result()

    def end_film(self) -> str:
        """Draws the rollouts up to the first call, on a thread. It is refused until the file is written."""
        if self._video is None and self._frames:
            self._video = ThreadPoolExecutor(1).submit(self._draw, Path(self._settings.video).expanduser().absolute())
        if self._video and (not self._video.done() or self._video.exception()):
            raise MohError("drawing the video")
        return self._settings.video

    def _draw(self, path: Path) -> None:
        _log.info("drawing the video")
        write_video(self._frames, path, FPS)
        _log.info("video: %s", path)
