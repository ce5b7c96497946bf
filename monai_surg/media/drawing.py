"""Drawing masks and heatmaps over frames. Each function takes a (3, H, W) RGB uint8 frame and returns a new one."""

from collections.abc import Sequence
from functools import lru_cache
from importlib.metadata import distribution

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from monai_surg.media.images import IGNORE

# Tissue is red, pink and pale yellow, so the first colours are far from those. They also differ in lightness and
# along the blue-yellow axis, which red-green colour blindness leaves intact.
_COLOURS = (
    (0, 230, 255),
    (255, 240, 0),
    (30, 80, 255),
    (0, 170, 90),
    (255, 255, 255),
    (170, 110, 255),
    (255, 140, 0),
    (160, 255, 150),
    (0, 110, 130),
    (255, 0, 200),
    (60, 0, 140),
    (110, 120, 0),
)
#: The (256, 3) RGB colour of each mask value. Background is black, unlabelled is grey, and colours repeat after twelve.
PALETTE = np.concatenate([[(0, 0, 0)], np.resize(_COLOURS, (255, 3))]).astype(np.uint8)
PALETTE[IGNORE] = 128

_FILL_OPACITY = 0.35
_HEAT_OPACITY = 0.7


def draw_mask(frame: np.ndarray, labels: np.ndarray, *, fill: bool = False, names: Sequence[str] = ()) -> np.ndarray:
    """Outline each class of an (H, W) uint8 mask, just inside its edge, with a shadow just outside.

    Args:
        fill: tint the inside too.
        names: the classes of values 1, 2, ... for a legend.
    """
    canvas = frame.transpose(1, 2, 0).copy()
    if fill:
        colours = cv2.applyColorMap(labels, PALETTE[:, None])
        cv2.copyTo(cv2.addWeighted(canvas, 1 - _FILL_OPACITY, colours, _FILL_OPACITY, 0), labels, canvas)
    side = 2 * max(round(min(labels.shape) / 240), 1) + 1
    near_edge = np.flatnonzero(cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, np.ones((side, side), np.uint8)) > 0)
    values, pixels = labels.take(near_edge), canvas.reshape(-1, 3)
    shadow = (pixels.take(near_edge, axis=0) >> 1) * (values == 0)[:, None]
    pixels.view("V3")[near_edge] = (PALETTE.take(values, axis=0) + shadow).view("V3")  # a pixel at a time, not a byte
    return _with_legend(canvas, names)


def draw_heatmap(
    frame: np.ndarray,
    scores: np.ndarray,
    *,
    box: tuple[int, int, int, int] | None = None,
    names: Sequence[str] = (),
) -> np.ndarray:
    """Tint a frame with each class's colour, as strongly as that class is probable.

    Args:
        scores: (classes, h, w) probabilities without the background's, at any size.
        box: the (top, left, bottom, right) that the scores cover; the whole frame by default.
    """
    canvas = frame.transpose(1, 2, 0).copy()
    region = canvas[box[0] : box[2], box[1] : box[3]] if box else canvas
    weights = _HEAT_OPACITY * scores
    tint = np.einsum("khw,kc->hwc", weights, PALETTE[1 : len(scores) + 1].astype(np.float32), optimize=True)
    kept = cv2.merge([255 * (1 - weights.sum(0))] * 3)
    tint, kept = (cv2.resize(cv2.convertScaleAbs(small), region.shape[1::-1]) for small in (tint, kept))
    region[:] = cv2.add(cv2.multiply(region, kept, scale=1 / 255), tint)
    return _with_legend(canvas, names)


def _with_legend(canvas: np.ndarray, names: Sequence[str]) -> np.ndarray:
    if names:
        legend = _legend(tuple(names), max(canvas.shape[0] // 36, 8))
        height, width = np.minimum(legend.shape[:2], canvas.shape[:2])
        corner = canvas[-height:, :width]
        corner[:] = np.maximum(corner >> 2, legend[:height, :width])
    return canvas.transpose(2, 0, 1)


@lru_cache(maxsize=16)
def _legend(names: tuple[str, ...], size: int) -> np.ndarray:
    font = ImageFont.truetype(
        str(distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf")), size
    )
    lines = [" ".join(name.replace("_", " ").split()) for name in names]
    gap = size // 3
    width = round(max(map(font.getlength, lines))) + size + 4 * gap
    image = Image.new("RGB", (width, len(lines) * (size + gap) + gap))
    pen = ImageDraw.Draw(image)
    for row, line in enumerate(lines):
        top = gap + row * (size + gap)
        pen.rectangle((gap, top, gap + size - 1, top + size - 1), fill=tuple(PALETTE[row + 1].tolist()))
        pen.text((size + 2 * gap, top + size / 2), line, font=font, fill="white", anchor="lm")
    return np.asarray(image)
