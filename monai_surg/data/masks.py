"""From an annotation to a label map."""

from collections.abc import Sequence

import cv2
import numpy as np

from monai_surg.data.catalogue import IGNORE, Annotation
from monai_surg.data.identity import digest, file_digest
from monai_surg.data.images import read_values
from monai_surg.errors import UserError

_UNKNOWN = 254


def read_labels(mask: Annotation, classes: Sequence[str], shape: tuple[int, int] | None = None) -> np.ndarray:
    """Return (H, W) uint8: i + 1 for `classes[i]`, `IGNORE` where not annotated, and 0 for all else.

    `shape` is the frame's (H, W), which the mask must match.
    """
    values = read_values(mask.path)
    if shape is not None and values.shape != tuple(shape):
        raise UserError(
            f"{mask.path} is {values.shape[1]}x{values.shape[0]} but its frame is {shape[1]}x{shape[0]}. "
            "Export the mask at the frame's size."
        )
    table = np.full(256, _UNKNOWN, np.uint8)
    for value, name in mask.values.items():
        table[value] = IGNORE if name is None else classes.index(name) + 1 if name in classes else 0
    labels = cv2.LUT(values, table)
    if (labels == _UNKNOWN).any():
        raise UserError(
            f"{mask.path} holds values that name no class: {np.unique(values[labels == _UNKNOWN]).tolist()}. "
            "Add them to classes.json, or export the mask again as PNG."
        )
    return labels


def mask_digest(mask: Annotation) -> str:
    """A key that changes whenever the labels would, and holds nothing of the file's name."""
    return digest(file_digest(mask.path), sorted(mask.values.items()), mask.covers)
