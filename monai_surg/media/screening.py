"""Telling, without a model, that a frame shows only darkness, the inside of a trocar, or no tissue."""

from enum import StrEnum

import cv2
import numpy as np

from monai_surg.media.field_of_view import FieldOfView, find_field, keep

THUMBNAIL = (40, 64)
DIM = 24  # levels above black, below which an 8-bit picture is mostly noise
LEAST_LIT = 0.04
_LEAST_TISSUE = 0.15
_MOST_WALL = 0.28  # an instrument close to the lens, or a specimen bag, leaves less smooth grey than this


class Mark(StrEnum):
    """What kind of frame a model was given."""

    FAMILIAR = "familiar"
    UNUSUAL = "unusual"
    NOT_SURGERY = "not_surgery"
    TROCAR = "trocar"
    DARK = "dark"

    @property
    def withheld(self) -> bool:
        """Whether nothing is drawn or counted on such a frame by default."""
        return self not in (Mark.FAMILIAR, Mark.UNUSUAL)

    @property
    def reason(self) -> str:
        """The mark in a few words, for an overlay."""
        return _REASONS[self]


_REASONS = {
    Mark.FAMILIAR: "Like the training frames",
    Mark.UNUSUAL: "Unlike the training frames",
    Mark.NOT_SURGERY: "Not surgery",
    Mark.TROCAR: "Inside the trocar",
    Mark.DARK: "Too dark",
}


def thumbnail(pixels: np.ndarray) -> np.ndarray:
    """A (3, H, W) uint8 picture as (40, 64, 3)."""
    # Area averaging is many times faster by a whole factor.
    near = cv2.resize(pixels.transpose(1, 2, 0), (4 * THUMBNAIL[1], 4 * THUMBNAIL[0]))
    return cv2.resize(near, THUMBNAIL[::-1], interpolation=cv2.INTER_AREA)


def screen_frame(frame: np.ndarray, field: FieldOfView | None = None) -> Mark | None:
    """`screen` for a whole (3, H, W) RGB uint8 frame. Without `field`, it is found in this frame alone."""
    field = field or find_field(frame)
    return screen(keep(thumbnail(field.box.crop(frame)).transpose(2, 0, 1), field.box_mask(THUMBNAIL)))


def screen(pixels: np.ndarray) -> Mark | None:
    """Return `DARK`, `TROCAR` or `NOT_SURGERY` for a (3, h, w) field of view, or None if it may be surgery.

    Tissue is warm in colour, from purple through red to yellow. A trocar's wall is smooth, grey and shaded, and has
    a darker opening. A face has the colours of tissue, so it takes a model to turn that down.
    """
    small = pixels.transpose(1, 2, 0) if pixels.shape[1:] == THUMBNAIL else thumbnail(pixels)
    red, green, blue = small.transpose(2, 0, 1).astype(np.float32, order="C")
    brightest, weakest = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    black = min(brightest[10:-10, 16:-16].min(), 16)  # limited-range video has its black at 16
    lit = brightest > black + DIM
    if lit.mean() < LEAST_LIT:
        return Mark.DARK
    bumps = np.abs(cv2.Laplacian(green, cv2.CV_32F))
    wall = (brightest > 50) & (red < 1.12 * green) & (weakest > 0.7 * brightest) & (bumps < 0.05 * green)
    if wall.mean() > _MOST_WALL:
        dim, usual, bright = np.percentile(green[wall], (10, 50, 90))
        opening = (brightest > 0) & (green < usual / 2) & (red > 1.1 * green)
        if bright - dim > 0.1 * usual and opening.mean() > 0.02:  # a slide has no shading, and smoke no opening
            return Mark.TROCAR
    tissue = lit & (red >= 0.97 * brightest) & (red > np.maximum(1.1 * weakest, weakest + 6))
    return Mark.NOT_SURGERY if tissue.sum() < _LEAST_TISSUE * lit.sum() else None
