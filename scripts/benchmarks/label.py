"""The labelling server's answers, through MONAI Label's own client, against an empty request and the bare predictor."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks import Figure
from benchmarks._server import label_server
from benchmarks._student import student
from monai_surg.data.catalogue import Record
from monai_surg.inference import load_predictor, open_run
from monai_surg.label.frame_scores import FrameScores
from monai_surg.label.models import model_key
from monai_surg.label.store import Store
from monai_surg.media.images import read_image, write_image

FRAMES = 10_000
REPEATS = 40
OPENING_SECONDS = 0.2
SLICER = {"result_extension": ".nrrd", "result_dtype": "uint8"}


def measure(data: Path, scratch: Path) -> Iterator[Figure]:
    run, studies = student(data, scratch), Store(scratch / "studies")
    _fill(studies, sorted((data / "cholecseg8k" / "images").glob("*/*.jpg")), run)
    predictor = load_predictor(run)
    times: dict[str, list[float]] = {}

    def clock(name: str, work: Callable[[], Any]) -> Any:
        started = time.perf_counter()
        result = work()
        times.setdefault(name, []).append(1000 * (time.perf_counter() - started))
        return result

    with label_server(studies.folder, "--run", run) as client:
        while client.info()["datastore"]["ranked"] < FRAMES:
            time.sleep(0.2)
        (model,) = client.info()["models"]

        def one_frame(other: str) -> None:
            """As a person goes: ask for a frame, wait for it to open, get its proposal and save it."""
            clock("empty", lambda: client.train_status(check_if_running=True))
            name = clock("next", lambda: client.next_sample("mixed", {}))["id"]
            time.sleep(OPENING_SECONDS)
            proposal, _ = clock("offered", lambda: client.infer(model, name, dict(SLICER)))
            clock("other", lambda: client.infer(model, other, dict(SLICER)))
            time.sleep(0.1)  # the server's threads spin for a while after a prediction
            pixels = clock("decoding", lambda: read_image(studies.frame(name)))
            clock("predictor", lambda: predictor(pixels).mask())
            client.save_label(name, proposal)

        for other in list(studies.frames.names())[:REPEATS]:
            one_frame(other)
    ms = {name: median(values) for name, values in times.items()}
    for name, label in [
        ("empty", "an empty request"),
        ("predictor", "the predictor, from pixels to mask"),
        ("decoding", "decoding the 854x480 PNG"),
        ("offered", "the mask of the frame just offered"),
        ("other", "the mask of any other frame"),
        ("next", f"the next frame of {FRAMES:,}, just after a label was saved"),
    ]:
        yield Figure(label, ms[name], "ms")
    for name, label, own in [
        ("offered", "offered frame, over the predictor from pixels", ms["predictor"]),
        ("other", "other frame, over the predictor from the file", ms["predictor"] + ms["decoding"]),
        ("other", "other frame, over the predictor from pixels", ms["predictor"]),
    ]:
        yield Figure(f"less an empty request: {label}", (ms[name] - ms["empty"]) / own, "x", at_most=1.5)
    yield Figure("next frame over an empty request", ms["next"] / ms["empty"], "x", at_most=5)


def _fill(studies: Store, sources: list[Path], run: Path) -> None:
    """Link a few full-size frames under many ids, and score those ids from drawn numbers, which ranking cannot tell."""
    studies.create()
    originals = [studies.folder.with_name(f"{index}.png") for index in range(REPEATS)]
    for original, source in zip(originals, sources[:: len(sources) // REPEATS], strict=False):
        write_image(original, read_image(source))
    for index in range(FRAMES):
        (studies.folder / f"patient{index % 13}__{index:06d}.png").hardlink_to(originals[index % REPEATS])
    records = studies.records()
    scores = _DrawnScores(studies.folder, model=model_key(open_run(run)))
    scores.draw(records)
    scores.keep(records)


class _DrawnScores(FrameScores):
    def draw(self, records: list[Record]) -> None:
        rng = np.random.default_rng(0)
        self._known = {self._key(record): (rng.integers(0, 256, 288, np.uint8), rng.random()) for record in records}
