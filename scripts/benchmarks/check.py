"""`monai-surg check`: masks against a MONAI `LoadImage` loop, and growth from 5,000 to 50,000 frames."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

from benchmarks import Figure, seconds
from monai_surg.data import assign_splits, check_data, read_catalogue
from monai_surg.data.checks.findings import check_for_training
from monai_surg.data.survey import survey_masks
from monai_surg.files import write_json

_FRAMES_A_PATIENT = 250


def measure(data: Path, scratch: Path) -> Iterator[Figure]:
    yield from real(data, scratch)
    yield from growth(scratch)


def real(data: Path, scratch: Path) -> Iterator[Figure]:
    from monai.transforms import LoadImage

    catalogue = assign_splits(read_catalogue(data / "cholecseg8k"))
    masks = [record.mask for record in catalogue.records]
    load = LoadImage(reader="PILReader", image_only=True, dtype=None)  # no search for a reader, no cast to float

    def peer(load: LoadImage = load) -> None:
        for mask in masks:
            load(mask.path)

    theirs, ours = [], []
    for _ in range(3):
        theirs.append(_times(peer))
        ours.append(_times(_cold(scratch, lambda: survey_masks(masks))))
    (their_wall, their_cpu), (our_wall, our_cpu) = np.min(theirs, axis=0), np.min(ours, axis=0)
    yield Figure("LoadImage loop", len(masks) / their_wall, "masks/s")
    yield Figure("check, reading and counting with nothing remembered", len(masks) / our_wall, "masks/s")
    yield Figure("masks, against LoadImage", their_wall / our_wall, "x", at_least=2)
    yield Figure("masks, against LoadImage, by CPU time", their_cpu / our_cpu, "x")
    yield Figure("masks, against LoadImage with its defaults", seconds(lambda: peer(LoadImage())) / our_wall, "x")
    first = seconds(_cold(scratch, lambda: check_for_training(catalogue, [])))
    yield Figure(f"checks before training on {len(masks)} frames, first time", first, "s")
    yield Figure("checks before training, again", seconds(lambda: check_for_training(catalogue, [])), "s")


def growth(scratch: Path, counts: tuple[int, int] = (5_000, 50_000)) -> Iterator[Figure]:
    """Every frame and mask is distinct, and tiny, so that the search for copies has as large a share as it can."""
    root, times = scratch / "frames", []
    write_json(root / "classes.json", {"liver": 1, "ignore": 255})
    for start, count in zip((0, counts[0]), counts, strict=True):
        _write_frames(root, range(start, count))
        report: dict = {}
        times.append(_times(_cold(scratch, lambda report=report: report.update(check_data(root)))))
        if report["masks"] != count or report["problems"]:
            raise RuntimeError(f"check found {report['masks']} masks and the problems {report['problems'][:3]}")
        yield Figure(f"check of {count:,} frames", times[-1][0], "s")
    wall, cpu = np.divide(times[1], times[0]) * counts[0] / counts[1]
    yield Figure("time a frame, larger over smaller", wall, "x", at_most=1.25)
    yield Figure("CPU time a frame, larger over smaller", cpu, "x", at_most=1.25)


def _write_frames(root: Path, numbers: range) -> None:
    rng = np.random.default_rng(numbers.start)
    for number in numbers:
        frame = cv2.resize(rng.integers(60, 240, (12, 16, 3), np.uint8), (64, 36))
        mask = cv2.resize(rng.integers(0, 2, (6, 8), np.uint8), (64, 36), interpolation=cv2.INTER_NEAREST)
        for kind, suffix, pixels in (("images", "jpg", frame), ("masks", "png", mask)):
            folder = root / kind / f"patient{number // _FRAMES_A_PATIENT}"
            folder.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(folder / f"{number}.{suffix}"), pixels)


def _cold(scratch: Path, work: Callable[[], object]) -> Callable[[], object]:
    os.environ["MONAI_SURG_CACHE"] = tempfile.mkdtemp(dir=scratch)
    return work


def _times(work: Callable[[], object]) -> tuple[float, float]:
    started = time.process_time()
    return seconds(work), time.process_time() - started
