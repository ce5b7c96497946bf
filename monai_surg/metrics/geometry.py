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

    One pass finds the distance up or down to the mask, which says how wide the disc still is, and a second spreads
    that sideways. This is exact, and several times faster than a distance transform.
    """
    near = np.zeros(mask.shape, bool)
    if not mask.any():
        return near
    window, most = window_around(mask, radius), int(radius) + 1
    kind = np.min_scalar_type(most)
    widths = np.array([0, *(int(math.sqrt(radius**2 - away**2)) + 1 for away in reversed(range(most)))], kind)
    upright = _fade(mask[window] * kind.type(most), most)
    across = cv2.LUT(upright, np.resize(widths, 256)) if kind == np.uint8 else widths[upright]
    near[window] = cv2.transpose(_fade(cv2.transpose(across), most)) > 0
    return near


def _fade(levels: np.ndarray, most: int) -> np.ndarray:
    """In place, let each level of up to `most` spread along the first axis, one lower for each pixel that it goes."""
    step = 1
    while step < min(most, len(levels)):
        lower = cv2.subtract(levels, (step, 0, 0, 0))  # type: ignore[call-overload]
        np.maximum(levels[step:], lower[:-step], out=levels[step:])
        np.maximum(levels[:-step], lower[step:], out=levels[:-step])
        step *= 2
    return levels
