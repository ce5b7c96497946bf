"""Scores made of pixel counts. Masks are (H, W) boolean arrays, and a score with nothing to measure is NaN."""

import math
from typing import Any, NamedTuple

import numpy as np

from monai_surg.metrics.geometry import within

MARGIN = 10.0
"""The width of the ignored band outside a structure, in pixels at a frame height of 480."""


class Counts(NamedTuple):
    """True positives, false positives and false negatives, of pixels or of structures."""

    tp: int
    fp: int
    fn: int

    @property
    def iou(self) -> float:
        return _ratio(*self.fraction("iou"))

    @property
    def precision(self) -> float:
        return _ratio(*self.fraction("precision"))

    @property
    def recall(self) -> float:
        return _ratio(*self.fraction("recall"))

    @property
    def f1(self) -> float:
        """For pixels, this is Dice."""
        return _ratio(*self.fraction("f1"))

    def fraction(self, score: str) -> tuple[Any, Any]:
        """The numerator and the denominator of one of those four. The counts may be arrays."""
        tp, fp, fn = self
        return tp, tp + {"iou": fp + fn, "precision": fp, "recall": fn, "f1": (fp + fn) / 2}[score]


def at_height(pixels: float, height: int) -> float:
    """Scale a length that is stated at a frame height of 480."""
    return pixels * height / 480


def outside_band(prediction: np.ndarray, truth: np.ndarray, margin: float) -> np.ndarray:
    """Return the prediction without its pixels in the band of `margin` pixels just outside the truth."""
    return prediction & (truth | ~within(truth, margin))


def pixel_counts(prediction: np.ndarray, truth: np.ndarray, margin: float = 0) -> Counts:
    """Count pixels, ignoring a band of `margin` pixels outside the truth.

    >>> pixel_counts(np.array([[True, True, True]]), np.array([[True, False, False]]), margin=1)
    Counts(tp=1, fp=1, fn=0)
    """
    if margin:
        prediction = outside_band(prediction, truth, margin)
    both = int(np.count_nonzero(prediction & truth))
    return Counts(both, int(np.count_nonzero(prediction)) - both, int(np.count_nonzero(truth)) - both)


def dice(prediction: np.ndarray, truth: np.ndarray) -> float:
    """2 |P and T| / (|P| + |T|): 0 for a miss or a false alarm, and NaN when both are empty.

    >>> dice(np.array([[True, True, True]]), np.array([[True, False, False]]))
    0.5
    """
    return pixel_counts(prediction, truth).f1


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else math.nan
