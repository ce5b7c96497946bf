"""Several losses as one."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class TotalLoss(nn.Module):
    """The weighted sum of `losses`, each given the same logits and target. One of weight 0 is not computed."""

    def __init__(self, losses: Sequence[nn.Module], weights: Sequence[float] | None = None) -> None:
        super().__init__()
        self.losses = nn.ModuleList(losses)
        self.weights = weights or [1] * len(losses)

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        terms = zip(self.weights, self.losses, strict=True)
        return torch.stack([weight * loss(logits, target) for weight, loss in terms if weight]).sum()
