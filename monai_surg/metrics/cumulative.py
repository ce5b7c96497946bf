"""The frame scores as MONAI metrics.

Each takes `y_pred` and `y` as (B, 1, H, W) label maps, or as lists of (1, H, W) maps of any sizes. Value i + 1 is
the i-th class, and pixels that are 255 in `y` count nowhere. A `y_pred` of several channels (logits,
probabilities or one-hot, background first) is reduced by argmax, and so is a one-hot `y`.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai.metrics import CumulativeIterationMetric

from monai_surg.metrics.boundary import TOLERANCE, hd95, nsd
from monai_surg.metrics.frame import REACH, presence
from monai_surg.metrics.overlap import MARGIN, Counts, at_height, dice, pixel_counts

_IGNORE = 255


class _ClassMetric(CumulativeIterationMetric):
    """Measures each class of each frame.

    Args:
        classes: the number of classes after the background. Or, for each predicted class, the values in `y` that
            it stands for: `[[3, 4]]` scores predicted value 1 against the true structures 3 and 4.
        per_class: whether `aggregate` returns a value for each class, NaN where undefined, in place of their mean.
    """

    def __init__(self, classes: int | Sequence[Sequence[int]] = 1, *, per_class: bool = False) -> None:
        super().__init__()
        self.parts = [[value + 1] for value in range(classes)] if isinstance(classes, int) else classes
        self.per_class = per_class

    @abstractmethod
    def _measure(self, prediction: np.ndarray, structures: np.ndarray) -> float | Counts: ...

    def _pool(self, frames: torch.Tensor) -> torch.Tensor:
        return frames.nanmean(0)

    def _compute_tensor(self, y_pred: torch.Tensor, y: torch.Tensor | None = None, **_: Any) -> torch.Tensor:
        if y is None or y.ndim != 4 or (len(y), *y.shape[2:]) != (len(y_pred), *y_pred.shape[2:]):
            raise ValueError(
                f"y_pred is {tuple(y_pred.shape)} and y is {None if y is None else tuple(y.shape)}. "
                "Give both as (B, C, H, W), with the same B, H and W."
            )
        measured = [
            [
                self._measure((predicted == value) & (true != _IGNORE), np.stack([true == part for part in parts]))
                for value, parts in enumerate(self.parts, 1)
            ]
            for predicted, true in zip(_label_maps(y_pred), _label_maps(y), strict=True)
        ]
        return torch.tensor(measured, dtype=torch.float64, device=y_pred.device)

    def aggregate(self) -> torch.Tensor:
        """The score of all frames since the last `reset`."""
        frames = self.get_buffer()
        if frames is None:
            raise ValueError("No frame has been scored. Call the metric on a batch first.")
        scores = self._pool(frames)
        return scores if self.per_class else scores.nanmean()


class FrameDiceMetric(_ClassMetric):
    """Mean Dice over frames. Unlike `DiceMetric`, it counts a false alarm on an empty frame, as 0.

    Args:
        classes: the number of classes after the background, or for each predicted class its values in `y`.
        per_class: whether `aggregate` returns a value for each class, in place of their mean.

    Example:
        >>> truth = torch.tensor([[[[1, 1, 0]]], [[[0, 0, 0]]]])
        >>> predicted = torch.tensor([[[[1, 1, 0]]], [[[0, 0, 1]]]])  # a perfect frame, and a false alarm
        >>> metric = FrameDiceMetric()
        >>> _ = metric(predicted, truth)
        >>> metric.aggregate().item()
        0.5
    """

    def _measure(self, prediction: np.ndarray, structures: np.ndarray) -> float:
        return dice(prediction, np.logical_or.reduce(structures))


class HD95Metric(_ClassMetric):
    """Mean HD95 over frames, in pixels. A miss or a false alarm counts as the frame's diagonal.

    Args:
        classes: the number of classes after the background, or for each predicted class its values in `y`.
        per_class: whether `aggregate` returns a value for each class, in place of their mean.

    Example:
        >>> metric = HD95Metric()
        >>> _ = metric(torch.zeros(1, 1, 3, 4), torch.ones(1, 1, 3, 4))  # a miss in a frame of 3 by 4
        >>> metric.aggregate().item()
        5.0
    """

    def _measure(self, prediction: np.ndarray, structures: np.ndarray) -> float:
        return hd95(prediction, np.logical_or.reduce(structures))


class NSDMetric(_ClassMetric):
    """Mean normalised surface Dice over frames. A miss or a false alarm counts as 0.

    Args:
        classes: the number of classes after the background, or for each predicted class its values in `y`.
        tolerance: how far apart two boundaries may lie and still agree, in pixels at a frame height of 480.
        per_class: whether `aggregate` returns a value for each class, in place of their mean.

    Example:
        >>> truth = torch.zeros(1, 1, 480, 640)
        >>> truth[..., 100:200, 100:200] = 1
        >>> metric = NSDMetric(tolerance=5)
        >>> _ = metric(truth.roll(4, -1), truth)  # four pixels off
        >>> metric.aggregate().item()
        1.0
    """

    def __init__(
        self, classes: int | Sequence[Sequence[int]] = 1, *, tolerance: float = TOLERANCE, per_class: bool = False
    ) -> None:
        super().__init__(classes, per_class=per_class)
        self.tolerance = tolerance

    def _measure(self, prediction: np.ndarray, structures: np.ndarray) -> float:
        return nsd(prediction, np.logical_or.reduce(structures), at_height(self.tolerance, len(prediction)))


class _CountMetric(_ClassMetric):
    """Pools counts over frames, and then takes one score of them."""

    def __init__(
        self, score: str, classes: int | Sequence[Sequence[int]] = 1, *, band: bool = False, per_class: bool = False
    ) -> None:
        if score not in ("iou", "precision", "recall", "f1"):
            raise ValueError(f"score is '{score}'. Choose iou, precision, recall or f1.")
        super().__init__(classes, per_class=per_class)
        self.score = score
        self.margin = MARGIN if band else 0

    def _pool(self, frames: torch.Tensor) -> torch.Tensor:
        return frames.new_tensor([getattr(Counts(*counts), self.score) for counts in frames.sum(0).tolist()])


class PixelMetric(_CountMetric):
    """IoU, precision, recall or F1, pooled over the pixels of all frames.

    Args:
        score: iou, precision, recall or f1.
        band: whether to ignore a band outside each structure, 10 pixels wide at a frame height of 480.
        classes: the number of classes after the background, or for each predicted class its values in `y`.
        per_class: whether `aggregate` returns a value for each class, in place of their mean.

    Example:
        >>> metric = PixelMetric("iou")
        >>> _ = metric(torch.tensor([[[[1, 1, 1, 1]]]]), torch.tensor([[[[1, 0, 0, 0]]]]))
        >>> metric.aggregate().item()
        0.25
    """

    def _measure(self, prediction: np.ndarray, structures: np.ndarray) -> Counts:
        return pixel_counts(prediction, np.logical_or.reduce(structures), at_height(self.margin, len(prediction)))


class PresenceMetric(_CountMetric):
    """Precision, recall or F1 of finding each structure, as `presence` counts them.

    Args:
        score: precision, recall or f1.
        band: whether to ignore a band outside each structure, 10 pixels wide at a frame height of 480.
        classes: the number of classes after the background, or for each predicted class its values in `y`.
        per_class: whether `aggregate` returns a value for each class, in place of their mean.

    Example:
        >>> metric = PresenceMetric("recall", [[3, 4]])  # predicted value 1 stands for the structures 3 and 4
        >>> _ = metric(torch.tensor([[[[1, 1, 0, 0]]]]), torch.tensor([[[[3, 3, 0, 4]]]]))
        >>> metric.aggregate().item()
        0.5
    """

    def _measure(self, prediction: np.ndarray, structures: np.ndarray) -> Counts:
        height = len(prediction)
        return presence(prediction, list(structures), at_height(REACH, height), at_height(self.margin, height))


def _label_maps(batch: torch.Tensor) -> np.ndarray:
    labels = (batch.argmax(1) if batch.shape[1] > 1 else batch[:, 0]).cpu()
    if labels.is_floating_point() and not torch.equal(labels, labels.round()):
        raise ValueError("A one-channel input holds fractions. Threshold it first, with AsDiscrete(threshold=0.5).")
    return np.ascontiguousarray(labels.int().numpy())
