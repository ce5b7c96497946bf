"""Soft Dice over the pixels that count."""

from torch import Tensor, nn


class SoftDiceLoss(nn.Module):
    """1 - (2 sum(p t) + s) / (sum(p) + sum(t) + s), averaged over classes and samples.

    Between two equal soft maps this is not zero, so it also sharpens: that is the form of Fu et al.

    Args:
        softmax: whether the input is logits.
        include_background: whether the first channel counts as a class.
        soft_label: use sum(min(p, t)) as the overlap. That is the same for hard targets, and least at a soft one.
        batch: sum over the batch before dividing, which steadies classes that are small or often absent.
        smooth: s.

    Example:
        >>> import torch
        >>> target = torch.tensor([[[[1.0, 0.0]], [[0.0, 1.0]]]])
        >>> round(SoftDiceLoss()(torch.zeros(1, 2, 1, 2), target).item(), 4)
        0.5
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
        counted = probabilities * target.sum(1, True)
        predicted = counted.sum(self.axes)
        if self.soft_label:  # min(p, t), in a form with a cheaper gradient
            overlap = predicted - (counted - target).relu_().sum(self.axes)
        else:
            overlap = (probabilities * target).sum(self.axes)
        dice = (2 * overlap + self.smooth) / (predicted + target.sum(self.axes) + self.smooth)
        return 1 - dice[..., self.first :].mean()
