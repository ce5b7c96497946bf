"""Several losses as one."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class TotalLoss(nn.Module):
    """The weighted sum of several losses, each given the same logits and target.

    Args:
        losses: the terms.
        weights: one for each, 1 by default. A term of weight 0 is not computed.

    Example:
        >>> TotalLoss([nn.L1Loss(), nn.MSELoss()], [1, 0.5])(torch.zeros(1), torch.full((1,), 2.0)).item()
        4.0
    """

    def __init__(self, losses: Sequence[nn.Module], weights: Sequence[float] | None = None) -> None:
        super().__init__()
        self.losses = nn.ModuleList(losses)
        self.weights = weights or [1] * len(losses)

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        terms = zip(self.weights, self.losses, strict=True)
        return torch.stack([weight * loss(logits, target) for weight, loss in terms if weight]).sum()
