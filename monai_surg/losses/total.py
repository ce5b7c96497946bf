"""Several losses as one."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class TotalLoss(nn.Module):
    """The sum of `losses`, each given the same logits and target."""

    def __init__(self, losses: Sequence[nn.Module]) -> None:
        super().__init__()
        self.losses = nn.ModuleList(losses)

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        return torch.stack([loss(logits, target) for loss in self.losses]).sum()
