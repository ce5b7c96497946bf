"""The arithmetic of label relaxation (Owen et al.), done only inside each structure's bounding box."""

from collections.abc import Iterable

import cv2
import numpy as np


def dilate(mask: np.ndarray, side: int) -> np.ndarray:
    """Dilate an (H, W) boolean or 0/1 uint8 mask with a square, centred as SciPy centres it. Return uint8."""
    anchor = (side - 1) // 2
    return cv2.dilate(mask.view(np.uint8), np.ones((side, side), np.uint8), anchor=(anchor, anchor))


def relax(labels: np.ndarray, structures: Iterable[int], *, t: int, d: float) -> np.ndarray:
    """Return the (H, W) float32 heatmap of the values `structures` in an (H, W) label map. See `RelaxLabel`."""
    heat = np.zeros(labels.shape, np.float32)
    reach = t // 2 + 1
    for structure in structures:
        mask = np.ascontiguousarray(labels == structure).view(np.uint8)
        left, top, width, height = cv2.boundingRect(mask)
        if width == 0:
            continue
        box = np.s_[max(top - reach, 0) : top + height + reach, max(left - reach, 0) : left + width + reach]
        grown = dilate(mask[box], t)
        if grown.all():  # the box ends in background unless it ends at the frame's edge, so this is a full frame
            return np.ones_like(heat)
        rise = np.expm1(cv2.distanceTransform(grown, cv2.DIST_L2, cv2.DIST_MASK_PRECISE) * np.float32(-1 / d))
        np.maximum(heat[box], rise / rise.min(), out=heat[box])
    return heat
