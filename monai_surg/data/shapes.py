"""Masks that are stored in parts: Supervisely's objects, one file a class, and Slicer's segments."""

import base64
import zlib
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from monai_surg.data.outlines import bitmap, paint
from monai_surg.data.tables import read_document
from monai_surg.errors import UserError
from monai_surg.media.images import COLOUR, IGNORE, read_slice, read_values
from monai_surg.media.limits import MAX_PIXELS, require_frame_size

DRAWN_BACKGROUND = 254
_ALL_BUT_GAPS = 0.9


def read_layers(path: Path, layers: list[tuple[str, int]]) -> np.ndarray:
    """Combine the files beside `path`, each one class's foreground, given as (file name, value)."""
    regions = [(value, read_values(path.parent / name) % np.int32(COLOUR) > 0) for name, value in layers]
    if len({region.shape for _, region in regions}) > 1:
        raise UserError(f"{path} and the other masks of its frame differ in size. Export them at the frame's size.")
    return paint(regions[0][1].shape, regions)


def read_segments(path: Path, detail: dict[str, Any]) -> np.ndarray:
    """Combine a Slicer segmentation's (layer, label, value) segments. A cropped one goes back to its offset."""
    layers = read_slice(path, detail["index"])
    values = paint(
        layers.shape[:2], ((value, layers[..., layer] == label) for layer, label, value in detail["segments"])
    )
    if detail["offset"] is None or values.shape == tuple(detail["shape"]):
        return values
    margins = [
        (at, whole - at - part) for at, whole, part in zip(detail["offset"], detail["shape"], values.shape, strict=True)
    ]
    return np.pad(values, margins) if np.min(margins) >= 0 else values


def read_supervisely(path: Path, numbers: dict[str, int]) -> np.ndarray:
    """Draw a Supervisely annotation, later objects on top, with the value that `numbers` gives each class title.

    Where the background is itself drawn and the objects all but fill the frame, the gaps are unlabelled.
    """
    document = read_document(path)
    try:
        shape = (document["size"]["height"], document["size"]["width"])
        require_frame_size(path, *shape)
        values = np.zeros(shape, np.uint8)
        for item in document["objects"]:
            if item["classTitle"] in numbers and is_outline(item):
                _draw_supervisely(values, item, numbers[item["classTitle"]])
    except (ValueError, TypeError, KeyError, OSError, zlib.error, cv2.error, Image.DecompressionBombError) as error:
        raise UserError(
            f"{path} is not a Supervisely annotation that can be drawn ({error!r}). Export it again."
        ) from error
    if DRAWN_BACKGROUND in values and np.count_nonzero(values) > _ALL_BUT_GAPS * values.size:
        values[values == 0] = IGNORE
    return values


def is_outline(item: dict[str, Any]) -> bool:
    """Whether a Supervisely object is a mask, and not a box, a point or a line."""
    return "bitmap" in item or item.get("geometryType") == "polygon"


def _draw_supervisely(values: np.ndarray, item: dict[str, Any], value: int) -> None:
    if "bitmap" in item:
        png = zlib.decompressobj().decompress(base64.b64decode(item["bitmap"]["data"]), 5 * MAX_PIXELS)
        threshold = 127 if item.get("geometryType") == "alpha_mask" else 0
        values[bitmap(png, item["bitmap"]["origin"], (values.shape[0], values.shape[1]), threshold)] = value
    else:
        inside = np.zeros_like(values)
        for ring, fill in [
            (item["points"]["exterior"], 1),
            *((hole, 0) for hole in item["points"].get("interior", ())),
        ]:
            cv2.fillPoly(inside, [np.rint(ring).astype(np.int32)], fill)
        values[inside > 0] = value
