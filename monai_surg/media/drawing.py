"""Drawing masks, heatmaps and text over frames.

`draw_mask` and `draw_heatmap` take a (3, H, W) RGB uint8 frame and return a new one. The rest draw in place, on a
`Picture` with planes of its own, so that video is drawn on as it was decoded.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib.metadata import distribution

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from monai_surg.media.images import IGNORE
from monai_surg.media.picture import Picture

# Tissue is red, pink and pale yellow, and often dark, so every colour is light and the first are far from those. The
# first five also differ in lightness or along the blue-yellow axis, which red-green colour blindness leaves intact.
_COLOURS = (
    (0, 230, 255),
    (255, 240, 0),
    (175, 120, 255),
    (20, 185, 40),
    (255, 70, 170),
    (255, 255, 255),
    (255, 130, 0),
    (170, 255, 150),
    (125, 160, 215),
    (0, 205, 155),
    (255, 200, 140),
    (160, 170, 50),
)
#: The (256, 3) RGB colour of each mask value. Background is black, unlabelled is grey, and colours repeat after twelve.
PALETTE = np.concatenate([[(0, 0, 0)], np.resize(_COLOURS, (255, 3))]).astype(np.uint8)
PALETTE[IGNORE] = 128

FILL_OPACITY = 0.35
HEAT_OPACITY = 0.7

#: Says, for a plane's (H, W), which of its pixels are inside a region.
Region = Callable[[tuple[int, int]], np.ndarray]


def draw_mask(frame: np.ndarray, labels: np.ndarray, *, fill: bool = False, names: Sequence[str] = ()) -> np.ndarray:
    """Outline each class of an (H, W) uint8 mask.

    Args:
        fill: tint the inside too.
        names: the classes of values 1, 2, ... for a legend.
    """
    canvas = Picture(frame).copy()
    if fill:
        tint(canvas, labels, PALETTE, FILL_OPACITY)
    outline(canvas, labels, PALETTE)
    write_legend(canvas, names, PALETTE[1 : len(names) + 1])
    return canvas.rgb()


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
    canvas = Picture(frame).copy()
    tint_by_probability(canvas, scores, PALETTE[1 : len(scores) + 1], HEAT_OPACITY, box or (0, 0, *canvas.shape))
    write_legend(canvas, names, PALETTE[1 : len(names) + 1])
    return canvas.rgb()


def black_like(picture: Picture) -> Picture:
    """A black picture of the same size and kind."""
    pairs = zip(picture.planes, picture.levels(PALETTE[0]), strict=True)
    return Picture([np.full(plane.shape, black) for plane, black in pairs], picture.colorspace)


def blank_outside(picture: Picture, inside: Region) -> Picture:
    """A copy of a picture that is black outside a region."""
    canvas = black_like(picture)
    for source, target in zip((picture if picture.colorspace else picture.copy()).planes, canvas.planes, strict=True):
        cv2.copyTo(source, inside(source.shape).view(np.uint8), target)
    return canvas


def outline(canvas: Picture, labels: np.ndarray, palette: np.ndarray, opacity: float = 1) -> None:
    """Draw a line just inside each class's edge and a shadow just outside. `labels` may be half the canvas's size."""
    height, width = labels.shape
    side = 2 * max(round(min(height, width) / 240), 1) + 1
    near_edge = np.flatnonzero(cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, np.ones((side, side), np.uint8)) > 0)
    values, (rows, columns) = labels.take(near_edge), np.divmod(near_edge, width)
    weights = np.where(values, np.float32(opacity), np.float32(opacity / 2))
    for plane, levels in zip(canvas.planes, canvas.levels(palette).T, strict=True):
        scale = len(plane) / height
        if scale < 1:
            even = np.flatnonzero((rows | columns) & 1 == 0)
            places, level, weight = rows[even] // 2 * (width // 2) + columns[even] // 2, values[even], weights[even]
        elif scale > 1:
            corners = np.array([[0], [1], [2 * width], [2 * width + 1]])
            places, level, weight = 2 * (near_edge + rows * width) + corners, values, weights
        else:
            places, level, weight = near_edge, values, weights
        pixels = plane.reshape(-1)
        pixels[places] = pixels.take(places) * (1 - weight) + (levels.take(level) * weight + 0.5)


def tint(canvas: Picture, labels: np.ndarray, palette: np.ndarray, opacity: float) -> None:
    """Tint each class of a uint8 mask, of any size, with its colour."""
    shapes = {plane.shape for plane in canvas.planes}
    sized = {shape: cv2.resize(labels, shape[::-1], interpolation=cv2.INTER_NEAREST) for shape in shapes}
    for plane, levels in zip(canvas.planes, canvas.levels(palette).T.copy(), strict=True):
        mask = sized[plane.shape]
        cv2.copyTo(cv2.addWeighted(plane, 1 - opacity, cv2.LUT(mask, levels), opacity, 0), mask, plane)


def tint_by_probability(
    canvas: Picture,
    scores: np.ndarray,
    colours: np.ndarray,
    opacity: float,
    box: tuple[int, int, int, int],
    inside: Region | None = None,
) -> None:
    """Tint a (top, left, bottom, right) box by (K, h, w) probabilities of (K, 3) colours, only `inside` a region."""
    weights = opacity * scores
    kept = cv2.convertScaleAbs(1 - weights.sum(0), alpha=255)
    tints = np.tensordot(canvas.levels(colours).T.astype(np.float32), weights, 1)
    for plane, added in zip(canvas.planes, tints, strict=True):
        top, left, bottom, right = (side * len(plane) // canvas.shape[0] for side in box)
        part = plane[top:bottom, left:right]
        large_kept, large_added = (cv2.resize(small, part.shape[::-1]) for small in (kept, cv2.convertScaleAbs(added)))
        mask = inside(plane.shape)[top:bottom, left:right].view(np.uint8) if inside else None
        cv2.add(cv2.multiply(part, large_kept, scale=1 / 255), large_added, part, mask)


def write_legend(canvas: Picture, names: Sequence[str], colours: np.ndarray) -> None:
    """Name (K, 3) colours in the bottom left corner."""
    if names:
        text = _text(tuple(names), tuple(map(tuple, colours.tolist())), max(canvas.shape[0] // 36, 8))
        _paste(canvas, text, max(canvas.shape[0] - len(text), 0))


def write_note(canvas: Picture, note: str) -> None:
    """Write a line in the top left corner."""
    _paste(canvas, _text((note,), (), max(canvas.shape[0] // 28, 8)), 0)


def _paste(canvas: Picture, pixels: np.ndarray, top: int) -> None:
    for plane, levels in zip(canvas.planes, canvas.levels(pixels).transpose(2, 0, 1), strict=True):
        step = canvas.shape[0] // len(plane)
        levels = levels[::step, ::step]
        part = plane[top // step :][: len(levels), : levels.shape[1]]
        part[:] = levels[: len(part), : part.shape[1]]


@lru_cache(maxsize=16)
def _text(lines: tuple[str, ...], swatches: tuple[tuple[int, ...], ...], size: int) -> np.ndarray:
    """White lines on black, as (h, w, 3) with even sides. Each follows a square of its colour, if there are any."""
    font = ImageFont.truetype(
        str(distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf")), size
    )
    lines = tuple(" ".join(line.replace("_", " ").split()) for line in lines)
    gap = size // 3
    indent = 2 * gap + size * bool(swatches)
    width, height = indent + round(max(map(font.getlength, lines))) + 2 * gap, len(lines) * (size + gap) + gap
    image = Image.new("RGB", (width + width % 2, height + height % 2))
    pen = ImageDraw.Draw(image)
    for row, line in enumerate(lines):
        top = gap + row * (size + gap)
        if swatches:
            pen.rectangle((gap, top, gap + size - 1, top + size - 1), fill=swatches[row])
        pen.text((indent, top + size / 2), line, font=font, fill="white", anchor="lm")
    return np.asarray(image)
