"""Cross-entropy against soft targets."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class SoftCrossEntropyLoss(nn.Module):
    """-sum(t log softmax(logits)), averaged over each sample's pixels that count and then over samples.

    Unweighted, it is least at the target. A sample in which no pixel counts adds 0.

    Args:
        weights: one for each class, background first. The average over pixels is then a weighted one.

    Example:
        >>> target = torch.tensor([[[[1.0, 0.0]], [[0.0, 0.0]]]])  # a pixel of background, and one that is ignored
        >>> round(SoftCrossEntropyLoss()(torch.zeros(1, 2, 1, 2), target).item(), 4)  # log 2
        0.6931
    """

    def __init__(self, *, weights: Sequence[float] | None = None) -> None:
        super().__init__()
        self.weights = None if weights is None else torch.tensor(weights)[:, None, None]

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        if self.weights is not None:
            self.weights = self.weights.to(target.device)
            target = target * self.weights
        axes = (1, 2, 3)
        return (-(target * logits.log_softmax(1)).sum(axes) / target.sum(axes).clamp(min=1)).mean()
