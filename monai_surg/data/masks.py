"""Reading an annotation as a label map, and hashing its content."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from monai_surg.data import shapes
from monai_surg.data.catalogue import Annotation
from monai_surg.data.hashing import digest, file_sha256
from monai_surg.data.outlines import read_outlines
from monai_surg.errors import UserError, some_of
from monai_surg.media.images import COLOUR, IGNORE, read_image, read_values

_JPEG_NOISE = 32  # levels by which compression moves a flat area


def _read_thresholded(path: Path, _index: None) -> np.ndarray:
    """Return 0 and 255 for a black and white mask that JPEG has blurred. An area of any third value is refused."""
    pixels = read_image(path)
    dimmest, brightest = pixels.min(axis=0), pixels.max(axis=0)
    between = (brightest > _JPEG_NOISE) & (dimmest < 255 - _JPEG_NOISE)
    if 0 < brightest.max() < 192 or cv2.erode(between.view(np.uint8), np.ones((5, 5), np.uint8)).any():
        raise UserError(
            f"{path} is a JPEG with values other than black and white, which JPEG smears into one another. "
            "Export it again as PNG."
        )
    return (pixels[1] > 127).view(np.uint8) * np.uint8(255)


def _read_stretched(path: Path, detail: dict[str, Any]) -> np.ndarray:
    """Resize a mask that was drawn on an anamorphic video's stored frames to the shape that a player shows."""
    values = _READERS[detail["kind"]](path, json.loads(detail["detail"]))
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(values.shape, detail["shape"], strict=True)
    )
    return values.take(rows, 0).take(columns, 1)


_READERS: dict[str, Callable[[Path, Any], np.ndarray]] = {
    "values": read_values,
    "colours": lambda path, index: read_values(path, index, colours=True),
    "shown": lambda path, index: read_values(path, index, indices=False),
    "thresholded": _read_thresholded,
    "stretched": _read_stretched,
    "layers": shapes.read_layers,
    "segments": shapes.read_segments,
    "supervisely": shapes.read_supervisely,
    "coco": read_outlines,
    "outlines": read_outlines,
}
KINDS = tuple(_READERS)
_UNKNOWN = 254
_SHOWN = 8


def read_mask(mask: Annotation) -> np.ndarray:
    """Return an annotation's (H, W) pixel values, which `mask.values` names."""
    return _READERS[mask.kind](mask.path, json.loads(mask.detail))


def read_labels(mask: Annotation, classes: Sequence[str], shape: tuple[int, int] | None = None) -> np.ndarray:
    """Return (H, W) uint8: i + 1 for `classes[i]`, `IGNORE` where not annotated, and 0 for all else.

    A class that the mask does not cover is 0 even where some of it is outlined, since the losses count it with the
    background there.

    Args:
        mask: the frame's annotation.
        classes: the classes to number.
        shape: the frame's (H, W), which the mask must match.
    """
    values = read_mask(mask)
    if shape is not None:
        require_same_shape(mask, values.shape, shape)
    numbers = {name: number for number, name in enumerate(classes, 1) if name in mask.covers}
    label = {value: IGNORE if name is None else numbers.get(name, 0) for value, name in mask.values.items()}
    if values.dtype == np.uint8:
        labels = cv2.LUT(values, np.array([label.get(value, _UNKNOWN) for value in range(256)], np.uint8))
    else:
        heads, lengths = _runs(values)
        found, runs = np.unique(heads, return_inverse=True)
        table = np.array([label.get(value, _UNKNOWN) for value in found.tolist()], np.uint8)
        labels = np.repeat(table[runs], lengths).reshape(values.shape)
    if (labels == _UNKNOWN).any():
        require_known_values(mask, count_values(values))
    return labels


def count_values(values: np.ndarray) -> dict[int, int]:
    """Return the number of pixels of each value."""
    heads, lengths = _runs(values)
    found, places = (np.arange(256), heads) if heads.dtype == np.uint8 else np.unique(heads, return_inverse=True)
    counts = np.bincount(places, lengths).astype(int)
    present = np.flatnonzero(counts)
    return dict(zip(found[present].tolist(), counts[present].tolist(), strict=True))


def _runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the value and the length of each run of equal pixels. A mask has few."""
    flat = values.ravel()
    edges = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1, [flat.size]])
    return flat[edges[:-1]], np.diff(edges)


def require_same_shape(mask: Annotation, found: Sequence[int], frame: Sequence[int]) -> None:
    """Refuse a mask whose (H, W) is not its frame's."""
    if tuple(found) != tuple(frame):
        turned = ", and the same way up" if tuple(found) == tuple(frame)[::-1] else ""
        raise UserError(
            f"{mask.path} is {found[1]}x{found[0]} but its frame is {frame[1]}x{frame[0]}. "
            f"Export the mask at the frame's size{turned}."
        )


def require_known_values(mask: Annotation, found: Iterable[int]) -> None:
    """Refuse a mask with values that name no class."""
    if not (unknown := [value for value in found if value not in mask.values]):
        return
    labelmap = next((path for folder in mask.path.parents if (path := folder / "labelmap.txt").is_file()), None)
    if len(unknown) > _SHOWN or mask.path.suffix.lower() in (".jpg", ".jpeg"):
        advice = "JPEG or smooth resizing smears a mask like this: export it again as PNG, at the frame's size."
    elif labelmap and unknown[0] >= COLOUR:
        colour = ",".join(map(str, unknown[0].to_bytes(4)[1:]))
        advice = f"Add a line like 'name:{colour}::' for each to {labelmap}, or correct the mask."
    else:
        value = list(unknown[0].to_bytes(4)[1:]) if unknown[0] >= COLOUR else unknown[0]
        advice = f'Name each in classes.json in the data\'s folder, like {{"name": {value}}}, or correct the mask.'
    raise UserError(f"{mask.path} holds values that name no class: {show_values(unknown)}. {advice}")


def show_values(values: Sequence[int]) -> str:
    """List a few pixel values for a message, with colours as (r, g, b)."""
    return some_of([tuple(value.to_bytes(4)[1:]) if value >= COLOUR else value for value in values], _SHOWN)


def mask_files(mask: Annotation) -> list[Path]:
    """Return the files that an annotation is read from."""
    return [mask.path.parent / name for name, _ in json.loads(mask.detail)] if mask.kind == "layers" else [mask.path]


def mask_digest(mask: Annotation) -> str:
    """A key that changes whenever the labels would, and holds nothing of the file's name."""
    return digest(values_digest(mask), sorted(mask.values.items()), mask.covers)


def values_digest(mask: Annotation) -> str:
    """A key that changes whenever the result of `read_mask` would."""
    if mask.kind == "stretched":
        detail = json.loads(mask.detail)
        return digest(values_digest(replace(mask, kind=detail["kind"], detail=detail["detail"])), detail["shape"])
    if mask.kind in (
        "coco",
        "outlines",
    ):  # the outlines are in the annotation itself, and the file holds other frames too
        return digest(mask.kind, mask.detail)
    if mask.kind == "layers":
        layers = json.loads(mask.detail)
        return digest(mask.kind, [(file_sha256(mask.path.parent / name), value) for name, value in layers])
    return digest(mask.kind, mask.detail, file_sha256(mask.path))
