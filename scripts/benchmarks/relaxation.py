"""`RelaxLabel` against SciPy on whole masks."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from scipy import ndimage

from benchmarks import Figure, seconds
from monai_surg.data import read_catalogue
from monai_surg.data.masks import read_labels
from monai_surg.transforms import RelaxLabel


def measure(data: Path, scratch: Path) -> Iterator[Figure]:
    catalogue = read_catalogue(data / "endoscapes")
    masks = [read_labels(record.mask, catalogue.classes) for record in catalogue.records[::12]]
    large = [cv2.resize(mask, (1920, 1080), interpolation=cv2.INTER_NEAREST) for mask in masks[::6]]
    pair = [catalogue.classes.index(name) + 1 for name in ("cystic_artery", "cystic_duct")]
    yield from _compare("854x480, duct and artery", masks, pair, 50)
    yield from _compare("1920x1080, duct and artery", large, pair, None)
    yield from _compare("854x480, all six classes", masks[::3], list(range(1, 7)), None)


def _compare(name: str, masks: list[np.ndarray], structures: list[int], target: float | None) -> Iterator[Figure]:
    relax, expected = RelaxLabel(structures), []
    peer = seconds(lambda: expected.extend(_with_scipy(mask, structures) for mask in masks))
    ours = seconds(lambda: [relax(mask[None]).size for mask in masks], repeats=3)
    error = max(np.abs(relax(mask[None])[0] - heat).max() for mask, heat in zip(masks, expected, strict=True))
    yield Figure(name, 1000 * ours / len(masks), "ms")
    yield Figure(f"{name}, against SciPy", peer / ours, "x", at_least=target)
    yield Figure(f"{name}, largest difference", error, at_most=1e-4)


def _with_scipy(labels: np.ndarray, structures: list[int]) -> np.ndarray:
    heat = np.zeros(labels.shape)
    for structure in structures:
        if (labels == structure).any():
            grown = ndimage.binary_dilation(labels == structure, np.ones((15, 15), bool))
            rise = 1 - np.exp(-ndimage.distance_transform_edt(grown) / 10)
            heat = np.maximum(heat, rise / rise.max())
    return heat
