"""Drawing the outlines that annotation tools export.

An outline is plain JSON, so that it can be stored in a datalist. It is one of:

- `[[x, y, x, y, ...], ...]`: COCO polygons, which hold the pixels whose centres they enclose.
- `{"size", "counts"}`: COCO run lengths, as a list or a string.
- `{"runs", "box"}`: CVAT's run lengths, row by row within (left, top, width, height).
- `{"brush"}`: Label Studio's packed run lengths, in base64.
- `{"png", "origin"}`: a picture in base64, with its (left, top).
- `{"corners"}` or `{"circle"}`: LabelMe's polygon or bounding square, which hold the pixels on their edge too.
"""

import base64
import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from monai_surg.errors import UserError
from monai_surg.media.limits import require_frame_size

Shape = tuple[int, int]


def paint(shape: Shape, regions: Iterable[tuple[int, np.ndarray]]) -> np.ndarray:
    """Paint regions that have no order of their own: the smaller lies on top, so that a tool or a duct survives."""
    stored = [(np.count_nonzero(region), value, np.packbits(region)) for value, region in regions]
    values = np.zeros(shape, np.uint8)
    for _, value, bits in sorted(stored, key=lambda item: -item[0]):
        values[np.unpackbits(bits, count=values.size).view(bool).reshape(shape)] = value
    return values


def read_outlines(path: Path, detail: dict[str, Any]) -> np.ndarray:
    """Draw a frame's (value, outline) pairs: later ones on top if they are `ordered`, and otherwise smaller ones."""
    shape = (detail["shape"][0], detail["shape"][1])
    require_frame_size(path, *shape)
    regions = ((value, _region(outline, shape)) for value, outline in detail["outlines"])
    try:
        if not detail.get("ordered"):
            return paint(shape, regions)
        values = np.zeros(shape, np.uint8)
        for value, region in regions:
            values[region] = value
        return values
    except (ValueError, TypeError, KeyError, OverflowError, OSError, Image.DecompressionBombError) as error:
        raise UserError(f"{path} has a segmentation that cannot be drawn ({error}). Export it again.") from error


def ellipse(centre: tuple[float, float], radii: tuple[float, float], degrees: float) -> list[list[float]]:
    """Return an ellipse as an outline. It is turned clockwise, as a screen shows it, about its centre."""
    angles = np.linspace(0, 2 * np.pi, 120, endpoint=False)
    points = (radii[0] * np.cos(angles) + 1j * radii[1] * np.sin(angles)) * np.exp(1j * np.radians(degrees))
    return [(points + complex(*centre)).view(float).round(2).tolist()]


def bitmap(png: bytes, origin: tuple[int, int], shape: Shape, threshold: int = 0) -> np.ndarray:
    """Place a picture at its (left, top), and return where it is opaque or, if it is opaque all over, not black."""
    with Image.open(io.BytesIO(png)) as image:
        if image.width > 2 * shape[1] or image.height > 2 * shape[0]:
            raise ValueError("a bitmap is larger than the image")
        pixels = image.convert("RGBA").getchannel("A") if image.has_transparency_data else image.convert("L")
        return _placed(np.asarray(pixels) > threshold, *origin, shape)


def _region(outline: Any, shape: Shape) -> np.ndarray:
    if isinstance(outline, list) or "counts" in outline:
        return _coco(outline, shape)
    if "runs" in outline:
        left, top, width, height = outline["box"]
        runs = np.array(outline["runs"].split(","), np.int64)
        if runs.min() < 0 or not runs.max() <= runs.sum() == width * height <= 4 * shape[0] * shape[1]:
            raise ValueError("its run lengths do not add up to its box")
        return _placed(np.repeat(np.arange(len(runs)) % 2 > 0, runs).reshape(height, width), left, top, shape)
    if "brush" in outline:
        return _brush(base64.b64decode(outline["brush"]), shape)
    if "png" in outline:
        return bitmap(base64.b64decode(outline["png"]), outline["origin"], shape)
    image = Image.new("1", shape[::-1])
    draw = ImageDraw.Draw(image)
    if "circle" in outline:
        draw.ellipse(_near(outline["circle"], shape), fill=1, outline=1)
    else:
        draw.polygon(_near(outline["corners"], shape), fill=1, outline=1)
    return np.asarray(image) > 0


def _near(points: Any, shape: Shape) -> list[float]:
    """Flatten points. Drawing one that is far outside the image would take long."""
    flat = np.ravel(np.asarray(points, float))
    if not np.abs(flat).max() < 4 * max(shape):
        raise ValueError("a point lies far outside the image")
    return flat.tolist()


def _placed(part: np.ndarray, left: int, top: int, shape: Shape) -> np.ndarray:
    """Put a part in an empty frame. Tools let a mask overhang the frame by a little."""
    region = np.zeros(shape, bool)
    inside = part[max(-top, 0) : max(shape[0] - top, 0), max(-left, 0) : max(shape[1] - left, 0)]
    if 2 * inside.size < part.size:
        raise ValueError("a bitmap reaches outside the image")
    region[max(top, 0) :, max(left, 0) :][: inside.shape[0], : inside.shape[1]] = inside
    return region


def _coco(outline: Any, shape: Shape) -> np.ndarray:
    from pycocotools import mask as coco

    if isinstance(outline, list):
        outline = coco.merge(coco.frPyObjects([_near(polygon, shape) for polygon in outline], *shape))
    elif tuple(outline["size"]) != shape:
        raise ValueError(f"its size is {outline['size']} and its image's is {list(shape)}")
    elif isinstance(outline["counts"], list):
        if sum(outline["counts"]) != shape[0] * shape[1] or min(outline["counts"]) < 0:
            raise ValueError("its run lengths do not add up to the image")
        outline = coco.frPyObjects(outline, *shape)
    return coco.decode(outline) > 0


def _brush(packed: bytes, shape: Shape) -> np.ndarray:
    """Unpack the alpha channel of an RGBA picture that is packed bit by bit.

    The header gives the number of values, their width, and the widths of four sizes of count. Each block then has a
    flag, the size of its count, the count less one, and either one value to repeat or as many values as it counts.
    """
    bits = io.StringIO(f"{int.from_bytes(packed):0{8 * len(packed)}b}")

    def take(width: int) -> int:
        if len(text := bits.read(width)) < width:
            raise ValueError("a brush stroke is cut short")
        return int(text, 2)

    total, word = take(32), take(5) + 1
    widths = [take(4) + 1 for _ in range(4)]
    if total != 4 * shape[0] * shape[1]:
        raise ValueError("a brush stroke is not of its image's size")
    values: list[int] = []
    ends = [0]
    while ends[-1] < total:
        repeats, count = take(1), take(widths[take(2)]) + 1
        for length in [count] if repeats else [1] * count:
            values.append(take(word))
            ends.append(min(ends[-1] + length, total))
    alphas = np.diff(np.array(ends) // 4)  # every fourth value
    levels = np.array(values)
    return np.repeat(levels > levels[alphas > 0].max() // 2, alphas).reshape(shape)
