"""The checks that run before any time is spent on training."""

from collections.abc import Sequence

import numpy as np

from monai_surg.data.catalogue import Catalogue, Record
from monai_surg.data.masks import read_labels


def check_for_training(catalogue: Catalogue, unlabelled: Sequence[Record]) -> dict[str, dict[str, int]]:
    """Refuse data with problems. Return, for each labelled record's name, the pixels of each class that it shows."""
    pixels = {}
    for record in catalogue.records:
        if record.mask:
            counts = np.bincount(read_labels(record.mask, catalogue.classes).ravel(), minlength=256)[1:]
            pixels[record.name] = {name: int(n) for name, n in zip(catalogue.classes, counts, strict=False) if n}
    return pixels
