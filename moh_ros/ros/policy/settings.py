"""The parameters of moh_policy."""

from moh_ros.backends.names import check_names
from moh_ros.policy.consensus import Consensus
from moh_ros.policy.deployment import Deployment
from moh_ros.ros.settings import argument
from moh_ros.schema import Record


class PolicySettings(Record):
    task: str = argument("task", live=True)
    consensus: Consensus = Consensus()
    robot: str = argument("robot")
    model: str = argument("model", live=True)
    backend: str = argument("backend")
    precision: str = argument("precision")

    def check(self, deployment: Deployment) -> None:
        """Refuses settings that the model cannot meet."""
        check_names(self.backend, self.precision)
        deployment.consensus(self.consensus)
        deployment.check_task(self.task)
