"""Every score of one class in one frame, and whether each of its structures was found."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import cv2
import numpy as np

from monai_surg.metrics.boundary import TOLERANCE, hd95, nsd
from monai_surg.metrics.geometry import window_around, within
from monai_surg.metrics.overlap import MARGIN, Counts, at_height, pixel_counts

REACH = 30.0
"""How far from a structure a predicted pixel is still given to it, in pixels at a frame height of 480."""
_FOUND_AT_IOU = 0.5


class FrameScore(NamedTuple):
    """Dice, HD95 and NSD, and the counts that are pooled over frames. `_band` means with the band ignored."""

    dice: float
    hd95: float
    pixels: Counts
    pixels_band: Counts
    presence: Counts
    presence_band: Counts
    nsd: float


def presence(prediction: np.ndarray, structures: Sequence[np.ndarray], reach: float, margin: float = 0) -> Counts:
    """Count structures found, false alarms and structures missed, in (H, W) boolean masks.

    Each predicted pixel goes to the nearest true structure within `reach` pixels. A structure is found when its
    share overlaps it with an IoU of 0.5 or more, ignoring a band of `margin` pixels. A poorer share is a false
    alarm and a miss. Each connected region of the prediction that has pixels left over is one more false alarm.

    >>> presence(np.array([[True, False, False, True]]), [np.array([[True, False, False, False]])], reach=1)
    Counts(tp=1, fp=1, fn=0)
    """
    return _presence_at_margins(prediction, structures, reach, [margin])[0]


def _presence_at_margins(
    prediction: np.ndarray, structures: Sequence[np.ndarray], reach: float, margins: Sequence[float]
) -> list[Counts]:
    """`presence` for several widths of the band, sharing out the prediction once."""
    shown = [structure for structure in structures if structure.any()]
    shares = _share_out(prediction, shown, reach)
    left_over = prediction.copy()
    for share in shares:
        left_over &= ~share
    strays = _regions_touching(prediction, left_over)
    claimed = sum(bool(share.any()) for share in shares)
    counts = []
    for margin in margins:
        found = sum(_is_found(share, structure, margin) for share, structure in zip(shares, shown, strict=True))
        counts.append(Counts(found, claimed - found + strays, len(shown) - found))
    return counts


def _share_out(prediction: np.ndarray, structures: Sequence[np.ndarray], reach: float) -> list[np.ndarray]:
    if len(structures) <= 1 or not prediction.any():
        return [prediction & within(structure, reach) for structure in structures]
    window = window_around(prediction, reach)
    distances = np.stack(
        [cv2.distanceTransform((~s[window]).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE) for s in structures]
    )
    owner = np.full(prediction.shape, -1, np.int16)
    predicted = prediction[window]
    nearby = distances[:, predicted]
    owner[window][predicted] = np.where(nearby.min(0) <= reach, nearby.argmin(0), -1)
    return [owner == index for index in range(len(structures))]


def _is_found(share: np.ndarray, structure: np.ndarray, margin: float) -> bool:
    plain = pixel_counts(share, structure)
    # The band removes false positives only, so it decides nothing at a high IoU or a low recall.
    if plain.iou >= _FOUND_AT_IOU or plain.recall < _FOUND_AT_IOU or not margin:
        return plain.iou >= _FOUND_AT_IOU
    return pixel_counts(share, structure, margin).iou >= _FOUND_AT_IOU


def _regions_touching(mask: np.ndarray, pixels: np.ndarray) -> int:
    if not pixels.any():
        return 0
    window = window_around(mask)
    _, regions = cv2.connectedComponents(mask[window].view(np.uint8), connectivity=8)
    return int(np.count_nonzero(np.bincount(regions[pixels[window]])))


def score_frame(
    prediction: np.ndarray,
    structures: Sequence[np.ndarray],
    annotated: np.ndarray | None = None,
    *,
    tolerance: float = TOLERANCE,
) -> FrameScore:
    """Score one predicted class against the union of the true `structures` that it stands for.

    Args:
        prediction: an (H, W) boolean mask, as are the others.
        structures: the truth, one mask for each structure that `presence` should count.
        annotated: the pixels that count. By default, all.
        tolerance: that of NSD, in pixels at a frame height of 480.
    """
    if annotated is not None:
        prediction = prediction & annotated
    truth = reduce(np.logical_or, structures)
    margin, reach = at_height(MARGIN, len(truth)), at_height(REACH, len(truth))
    plain = pixel_counts(prediction, truth)
    banded = pixel_counts(prediction, truth, margin) if plain.fp else plain
    found, found_banded = _presence_at_margins(prediction, structures, reach, [0, margin])
    surface = nsd(prediction, truth, at_height(tolerance, len(truth)))
    return FrameScore(plain.f1, hd95(prediction, truth), plain, banded, found, found_banded, surface)
