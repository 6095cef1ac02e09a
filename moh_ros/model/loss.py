"""The three-part MoH loss."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from moh_ros.model.config import DEFAULT_HORIZONS
from moh_ros.model.ops import fuse


@dataclass(frozen=True)
class LossOptions:
    balance_weight: float = 0.001
    reweight: bool = False  # The ablation without MoH: weigh the steps as the default horizons would.


class Loss(NamedTuple):
    total: Tensor
    mix: Tensor
    individual: Tensor
    balance: Tensor


def moh_loss(
    predictions: Tensor, logits: Tensor, target: Tensor, active: Tensor, power: int, options: LossOptions
) -> Loss:
    """Scores `predictions` (B, H, N, A) and gate `logits` (B, H, N) against `target` (B, H, A).

    `power` is 2 for the squared error and 1 for the absolute one.
    """
    mixture = fuse(predictions, logits, active)
    step_error = (mixture.fused - target).abs().pow(power).mean((0, 2))
    mix = (step_error * _early_weights(step_error)).sum() if options.reweight else step_error.mean()
    if active.shape[1] == 1:
        return Loss(mix, mix, torch.zeros_like(mix), torch.zeros_like(mix))
    errors = (predictions - target[:, :, None]).abs().pow(power).mean((0, 3))
    individual = ((errors * active).sum(0) / active.sum(0)).sum()
    balance = _imbalance(mixture.gate_weights.mean(0), active)
    total = mix + individual + options.balance_weight * balance
    return Loss(total, mix, individual, balance)


def _imbalance(weights: Tensor, active: Tensor) -> Tensor:
    """The balance loss: the squared coefficient of variation of `weights` (H, N), in each interval between horizons."""
    interval = (active[:, :-1].int().diff(dim=1, prepend=torch.zeros_like(active[:, :1]).int())).T.float()
    use = (interval[..., None] * weights).sum(1) / interval.sum(1, keepdim=True)
    present = torch.ones_like(use).triu()
    count = present.sum(1)
    mean = use.sum(1) / count
    variance = ((use - mean[:, None]).square() * present).sum(1) / (count - 1)
    return (variance / (mean.square() + 1e-10)).mean()


def _early_weights(step_error: Tensor) -> Tensor:
    position = torch.arange(len(step_error), device=step_error.device) * DEFAULT_HORIZONS[-1] / len(step_error)
    weights = torch.stack([(position < h) / h for h in DEFAULT_HORIZONS]).sum(0)
    return weights / weights.sum()
