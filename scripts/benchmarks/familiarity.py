"""How many frames a run withholds: of its validation patients, of another hospital, and of what is not surgery.

`--run` is a run of CholecSeg8k. Without it, a quickly trained student stands in. MONAI_SURG_PICTURES names a
folder of pictures that are not surgery, to add to the slides that are drawn here.
"""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np

from benchmarks import Figure
from benchmarks._student import student
from monai_surg.data import read_catalogue, select_data
from monai_surg.data.frames import read_frames
from monai_surg.engines.screening import describer
from monai_surg.inference import open_run
from monai_surg.media.framing import frame_for_network
from monai_surg.media.images import IMAGE_SUFFIXES, list_files, read_image
from monai_surg.media.screening import Mark

SLIDES = 40


def measure(data: Path, scratch: Path, run: Path | None = None) -> Iterator[Figure]:
    model = open_run(run or student(data, scratch))
    describe, familiarity = describer(model.network()), model.spec.familiarity
    assert familiarity, f"{model.folder} has not learnt what its frames look like"

    def shares(name: str, frames: Iterable[np.ndarray], **target: float) -> Iterator[Figure]:
        inputs = (frame_for_network(frame, model.spec.size).pixels for frame in frames)
        marks = Counter(familiarity.judge(pixels, describe(pixels)) for pixels in inputs)
        withheld = sum(count for mark, count in marks.items() if mark and mark.withheld)
        yield Figure(f"{name}, {marks.total()} frames: withheld", 100 * withheld / marks.total(), "%", **target)
        yield Figure(f"{name}: drawn as unusual", 100 * marks[Mark.UNUSUAL] / marks.total(), "%")

    validation = select_data(data / "cholecseg8k", classes="liver").validation
    yield from shares("validation patients", read_frames(validation), at_most=1)
    other = (frame for frame in read_frames(read_catalogue(data / "endoscapes").records) if frame.any())
    yield from shares("Endoscapes without its black frames", other, at_most=3)
    yield from shares("slides", map(slide, range(SLIDES)), at_least=95)
    if folder := os.environ.get("MONAI_SURG_PICTURES"):
        paths = list_files(Path(folder), IMAGE_SUFFIXES)
        yield from shares("other pictures", map(read_image, paths), at_least=95)
        yield from shares("other pictures through a scope", map(through_scope, map(read_image, paths[::2])))


def slide(seed: int) -> np.ndarray:
    """A title, bullet points and a bar chart, on paper of any colour."""
    rng = np.random.default_rng(seed)
    paper = rng.integers(0, 256, 3) if seed % 2 else rng.integers(225, 256, 3)
    canvas, ink = np.full((480, 854, 3), paper, np.uint8), (0, 0, 0) if paper.mean() > 128 else (255, 255, 255)
    cv2.putText(canvas, "Aims and methods", (60, 80), seed % 4, 1.6, ink, 3, cv2.LINE_AA)
    for row in range(rng.integers(2, 7)):
        cv2.putText(canvas, f"- Finding number {row}", (60, 160 + 50 * row), seed % 4, 0.9, ink, 2, cv2.LINE_AA)
        corner = (500 + 50 * row, int(rng.integers(150, 400)))
        cv2.rectangle(canvas, corner, (corner[0] + 36, 430), rng.integers(0, 256, 3).tolist(), -1)
    return canvas.transpose(2, 0, 1)


def through_scope(frame: np.ndarray) -> np.ndarray:
    """A picture as a scope outside the body shows it: round, out of focus, warm, and darker at the rim."""
    blurred = cv2.GaussianBlur(cv2.resize(frame.transpose(1, 2, 0), (854, 480)), (0, 0), 3)
    rows, columns = np.ogrid[:480, :854]
    outward = np.hypot(rows - 240, columns - 427) / 330
    light = ((outward < 1) * (1 - outward**2 / 2))[..., None] * (1, 0.88, 0.8)
    return (blurred * light).astype(np.uint8).transpose(2, 0, 1)
