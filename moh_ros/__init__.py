"""Mixture-of-Horizons policies on ROS 2 arms, in real time."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from moh_ros.errors import MohError

if TYPE_CHECKING:
    from moh_ros.policy.consensus import consensus_steps
    from moh_ros.policy.policy import Policy, load_policy
    from moh_ros.policy.runner import Chunk

__all__ = ["Chunk", "MohError", "Policy", "consensus_steps", "load_policy"]


def __getattr__(name: str) -> Any:
    # Resolved on first use, so that the streamer and `moh --help` never import torch.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "consensus" if name == "consensus_steps" else "policy"
    return getattr(import_module(f"moh_ros.policy.{module}"), name)
