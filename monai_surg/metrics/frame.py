"""Every score of one class in one frame."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from monai_surg.metrics.detection import REACH, presence_at_margins
from monai_surg.metrics.hausdorff import hd95
from monai_surg.metrics.overlap import MARGIN, Counts, at_height, pixel_counts


class FrameScore(NamedTuple):
    """Dice and HD95, and the counts that are pooled over frames. `_band` means with the band ignored."""

    dice: float
    hd95: float
    pixels: Counts
    pixels_band: Counts
    presence: Counts
    presence_band: Counts


def score_frame(
    prediction: np.ndarray, structures: Sequence[np.ndarray], annotated: np.ndarray | None = None
) -> FrameScore:
    """Score one predicted class against the union of the true `structures` that it stands for.

    All are (H, W) boolean masks. What is predicted outside `annotated` counts nowhere.
    """
    if annotated is not None:
        prediction = prediction & annotated
    truth = reduce(np.logical_or, structures)
    margin, reach = at_height(MARGIN, len(truth)), at_height(REACH, len(truth))
    plain = pixel_counts(prediction, truth)
    banded = pixel_counts(prediction, truth, margin) if plain.fp else plain
    found = presence_at_margins(prediction, structures, reach, [0, margin])
    return FrameScore(plain.f1, hd95(prediction, truth), plain, banded, *found)
