"""The labelling page's waits, through its own routes and with the default models. It needs SAM 2.1's weights."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks import Figure, seconds
from benchmarks._server import Page, label_server, largest_error
from monai_surg.data import read_catalogue
from monai_surg.data.catalogue import Record
from monai_surg.data.frames import read_frame
from monai_surg.data.masks import read_labels
from monai_surg.data.patients.splits import by_patient, evenly
from monai_surg.label.frame_scores import FrameScores
from monai_surg.label.sam import SMALL_MODEL
from monai_surg.label.store import Store
from monai_surg.media.images import IGNORE

CLASSES = ("liver", "gallbladder")
CLICKS, SECONDS_TO_AIM = 10, 0.6  # on each frame, and before each click
MANY = 10_000


def measure(data: Path, scratch: Path) -> Iterator[Figure]:
    studies, truths = Store(scratch / "studies"), {}
    studies.create()
    for patient, frames in list(by_patient(read_catalogue(data / "cholecseg8k").records).items())[:5]:
        for index in evenly(len(frames), 6):
            studies.add_frame(name := f"{patient}__{index:06d}", read_frame(frames[index]))
            truths[name] = read_labels(frames[index].mask, CLASSES)
    times: dict[str, list[float]] = defaultdict(list)

    def clock(name: str, work: Callable[..., Any], *arguments: Any) -> Any:
        started = time.perf_counter()
        result = work(*arguments)
        times[name].append(1000 * (time.perf_counter() - started))
        return result

    def waited(name: str, most: float) -> Figure:
        return Figure(f"{name}, median", median(times[name]), "ms", at_most=most)

    def go_on(earlier: str | None) -> tuple[str, np.ndarray]:
        """All that the page asks for between Save and the next frame."""
        if earlier:
            page.save(earlier, truths[earlier], studies.revision(earlier))
        name = page.ask("POST", "next")["id"]
        page.ask("GET", f"frames/{name}/image")
        return name, page.open(name)[0]

    def correct(name: str, labels: np.ndarray, when: str) -> None:
        truth, clicks = truths[name], []
        for _ in range(CLICKS):
            time.sleep(SECONDS_TO_AIM)
            clicks.append(largest_error(labels == 1, truth == 1, truth != IGNORE)[1])
            labels = clock(when, page.click, name, labels, 1, clicks)

    with label_server(studies.folder, "--classes", ",".join(CLASSES)) as address:
        page = Page(address)
        page.wait_for_clicks()
        name, labels = go_on(None)
        for _ in range(2):
            correct(name, labels, "a click")
            saved = time.perf_counter()
            name, labels = clock("the next frame", go_on, name)
        yield waited("a click", 150)
        yield waited("the next frame", 1000)
        while (training := page.ask("GET", "state")["training"])["busy"] and not training["progress"]:
            time.sleep(0.5)
        correct(name, labels, "a click during training")
        yield waited("a click during training", 300)
        page.wait_for_training()
        labels = page.open(name)[0]
        yield Figure(
            "the first proposal, after the second patient's label", time.perf_counter() - saved, "s", at_most=120
        )
        for _ in range(3):
            correct(name, labels, "a click on a proposal, during training")
            name, labels = clock("the next frame, with its proposal", go_on, name)
        yield waited("a click on a proposal, during training", 300)
        yield waited("the next frame, with its proposal", 1000)
    yield from _stock_sam()
    yield from _many_frames(Store(scratch / "many"), studies.frame(name))


def _stock_sam() -> Iterator[Figure]:
    """The network alone, called as its model card does."""
    import torch
    from transformers import Sam2Model

    model, points = Sam2Model.from_pretrained(SMALL_MODEL, use_kernels=False), torch.full((1, 1, 1, 2), 500.0)
    with torch.no_grad():
        embeddings = model.get_image_embeddings(torch.zeros(1, 3, 1024, 1024))
        one_mask = seconds(lambda: model(image_embeddings=embeddings, input_points=points), 5)
    yield Figure("one call of transformers' own SAM decoder, in float32", 1000 * one_mask, "ms")


def _many_frames(studies: Store, frame: Path) -> Iterator[Figure]:
    """One frame linked under many ids, which are scored from drawn numbers."""
    studies.create()
    for index in range(MANY):
        (studies.folder / f"patient{index % 13}__{index:06d}.png").hardlink_to(frame)
    scores = _DrawnScores(studies.folder)
    scores.draw(studies.records())
    scores.keep(studies.records())
    with label_server(studies.folder, "--classes", "liver") as address:
        page = Page(address)
        for what, method, path in (("choosing the next frame", "POST", "next"), ("the overview", "GET", "patients")):
            yield Figure(f"{what} of {MANY:,}", 1000 * seconds(partial(page.ask, method, path), 5), "ms")


class _DrawnScores(FrameScores):
    def draw(self, records: list[Record]) -> None:
        rng = np.random.default_rng(0)
        self._known = {self._key(record): (rng.integers(0, 256, 288, np.uint8), 0.0, False) for record in records}
