"""Boxes and neighbourhoods of (H, W) boolean masks."""

import math

import cv2
import numpy as np

Window = tuple[slice, slice]


def window_around(mask: np.ndarray, padding: float = 0) -> Window:
    """Return the slices of the mask's bounding box, grown by `padding` pixels as far as the frame allows."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    grow = int(padding)
    return slice(max(top - grow, 0), top + height + grow), slice(max(left - grow, 0), left + width + grow)


def within(mask: np.ndarray, radius: float) -> np.ndarray:
    """Return the pixels whose Euclidean distance to the mask is at most `radius`.

    The disc is laid down row by row, which is exact and several times faster than a distance transform.
    """
    near = np.zeros(mask.shape, bool)
    if not mask.any():
        return near
    window = window_around(mask, radius)
    widened: np.ndarray = mask[window].astype(np.uint8)
    target, reached = np.zeros_like(widened), 0
    for shift in range(min(int(radius), len(target) - 1), -1, -1):
        half_width = int(math.sqrt(radius**2 - shift**2))
        if half_width > reached:
            widened = cv2.dilate(widened, np.ones((1, 2 * (half_width - reached) + 1), np.uint8))
            reached = half_width
        rows = len(target) - shift
        target[shift:] |= widened[:rows]
        target[:rows] |= widened[shift:]
    near[window] = target.view(bool)
    return near
