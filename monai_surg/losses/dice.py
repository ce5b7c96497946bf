"""Soft Dice over the pixels that count."""

import torch
from torch import Tensor, nn


class SoftDiceLoss(nn.Module):
    """1 - (2 sum(p t) + s) / (sum(p) + sum(t) + s), averaged over classes and samples.

    Between two equal soft maps this is not zero, so it also sharpens: that is the form of Fu et al.

    Args:
        softmax: whether the input is logits.
        soft_label: use sum(min(p, t)) as the overlap. That is the same for hard targets, and least at a soft one.
        batch: sum over the batch before dividing, which steadies classes that are small or often absent.
    """

    def __init__(
        self,
        *,
        softmax: bool = True,
        include_background: bool = True,
        soft_label: bool = False,
        batch: bool = False,
        smooth: float = 1e-5,
    ) -> None:
        super().__init__()
        self.softmax = softmax
        self.first = 0 if include_background else 1
        self.soft_label = soft_label
        self.axes = (0, 2, 3) if batch else (2, 3)
        self.smooth = smooth

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        probabilities = prediction.softmax(1) if self.softmax else prediction
        probabilities, valid, target = probabilities[:, self.first :], target.sum(1, True), target[:, self.first :]
        counted = probabilities * valid
        overlap = torch.minimum(counted, target) if self.soft_label else probabilities * target
        total = counted.sum(self.axes) + target.sum(self.axes)
        return 1 - ((2 * overlap.sum(self.axes) + self.smooth) / (total + self.smooth)).mean()
