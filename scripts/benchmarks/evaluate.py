"""Scoring against MONAI's Dice, HD95 and NSD, on the same real masks in memory, with one thread each."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
from monai.metrics import DiceMetric, HausdorffDistanceMetric, SurfaceDiceMetric

from benchmarks import Figure, seconds
from monai_surg.data import read_catalogue
from monai_surg.data.masks import read_labels
from monai_surg.data.patients.splits import by_patient
from monai_surg.metrics import dice, hd95, nsd, score_frame

PAIRS = 60
SETS = {"cholecseg8k": ["liver"], "endoscapes": ["cystic_duct", "cystic_artery"]}


def mask_pairs(folder: Path, classes: list[str]) -> list[tuple[np.ndarray, np.ndarray]]:
    """A patient's next mask stands in for the prediction of each one. Both are label maps."""
    catalogue = read_catalogue(folder)
    patients = by_patient(record for record in catalogue.records if record.mask).values()
    pairs = [pair for frames in patients for pair in zip(frames[1:], frames, strict=False)]
    wanted = catalogue.find_classes(classes)
    return [
        tuple(read_labels(record.mask, wanted) for record in pairs[index])
        for index in np.linspace(0, len(pairs) - 1, PAIRS).astype(int)
    ]


def compare(name: str, labels: list[tuple[np.ndarray, np.ndarray]], classes: int) -> Iterator[Figure]:
    pairs = [(predicted == value, true == value) for predicted, true in labels for value in range(1, classes + 1)]
    tensors = [[torch.from_numpy(mask)[None, None] for mask in pair] for pair in pairs]
    peers = (
        DiceMetric(),
        HausdorffDistanceMetric(include_background=True, percentile=95),
        SurfaceDiceMetric([5], include_background=True),
    )

    def theirs() -> np.ndarray:
        return np.array([[metric(*pair).item() for metric in peers] for pair in tensors])

    def ours() -> np.ndarray:
        return np.array([[dice(*pair), hd95(*pair), nsd(*pair, 5)] for pair in pairs])

    def everything() -> None:
        for prediction, truth in pairs:
            score_frame(prediction, [truth])

    expected = theirs()
    yield Figure(f"{name}, largest difference", np.abs(ours() - expected)[np.isfinite(expected)].max(), at_most=1e-3)
    peer, same, whole = (seconds(work, 3) for work in (theirs, ours, everything))
    yield Figure(f"{name}, MONAI's Dice, HD95 and NSD", 1000 * peer / len(pairs), "ms a mask")
    yield Figure(f"{name}, our Dice, HD95 and NSD", peer / same, "x MONAI", at_least=3)
    yield Figure(f"{name}, with the band and presence too, as evaluate scores", peer / whole, "x MONAI", at_least=3)


def measure(data: Path, scratch: Path) -> Iterator[Figure]:
    threads = torch.get_num_threads(), cv2.getNumThreads()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    with warnings.catch_warnings(action="ignore"):  # MONAI warns of each empty mask
        for name, classes in SETS.items():
            yield from compare(name, mask_pairs(data / name, classes), len(classes))
    torch.set_num_threads(threads[0])
    cv2.setNumThreads(threads[1])
