"""The action moh/run_task, where moh_interfaces is built."""

from collections.abc import Callable
from typing import Any

from rclpy.action import ActionServer, CancelResponse
from rclpy.task import Future

from moh_ros import protocol
from moh_ros.errors import MohError
from moh_ros.ros.episodes.goals import Goal, GoalResult, Ticket
from moh_ros.ros.interfaces import interface
from moh_ros.ros.node import MohNode

FEEDBACK_STEP = 0.25  # Seconds of a task between two feedbacks.


class RunTaskServer:
    """Call `report` often. Every goal is accepted, since only an aborted one can carry the reason for its refusal."""

    def __init__(self, node: MohNode, submit: Callable[[Goal], Ticket]) -> None:
        self._submit, self.note = submit, protocol.RUN_TASK
        self._open: list[tuple[Any, Ticket, Any]] = []
        self._sent: tuple[str, float] | None = None
        try:
            self._type = interface("moh_interfaces/action/RunTask", protocol.RUN_TASK)
        except MohError as error:
            self.note = str(error)
            return
        server: Any = ActionServer(
            node, self._type, protocol.RUN_TASK, self._execute, cancel_callback=lambda _: CancelResponse.ACCEPT
        )
        node.closing.callback(server.destroy)

    def report(self) -> None:
        """Passes on cancels, feedback and results."""
        for entry in list(self._open):
            handle, ticket, done = entry
            if handle.is_cancel_requested:
                ticket.cancel = ticket.cancel or "cancelled by its client"
            if ticket.result:
                self._open.remove(entry)
                done.set_result(ticket.result)
            elif (progress := (ticket.activity, ticket.seconds // FEEDBACK_STEP)) != self._sent:
                self._sent = progress
                handle.publish_feedback(self._type.Feedback(activity=ticket.activity, seconds=ticket.seconds))

    async def _execute(self, handle: Any) -> Any:
        fields = {name: getattr(handle.request, name) for name in ("task", "timeout", "home")}
        done: Any = Future()
        try:
            self._open.append((handle, self._submit(Goal.parse(fields, "the goal")), done))
            result = await done
        except MohError as error:
            result = GoalResult(outcome="fault", reason=str(error))
        if result.is_good:
            handle.succeed()
        elif result.outcome == "cancelled" and handle.is_cancel_requested:
            handle.canceled()
        else:
            handle.abort()
        return self._type.Result(**result.model_dump(include={"outcome", "reason", "bag", "seconds"}))
