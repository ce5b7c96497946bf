"""Replay the labelling page with a simulated user, who clicks the middle of the largest error.

    python scripts/replay_clicks.py DATA cholecseg8k|endoscapes --out DIR

The user labels twelve frames of the training patients as the server offers them, with a share of the clicks for each,
and the server trains after the 5th and the 12th. Then the clicks to IoU 0.85 are counted for each structure in
some frames of the validation patients, from the server's proposal and with SAM 2.1 alone. With --dice, a model of the
twelve clicked labels is scored beside one of the same frames' true masks. Run it again to resume.
"""

import argparse
import json
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mean

import cv2
import numpy as np
from benchmarks._server import Page, label_server, largest_error

from monai_surg.data import read_catalogue
from monai_surg.data.catalogue import Annotation, Record
from monai_surg.data.datalist import save_datalist
from monai_surg.data.frames import read_frame
from monai_surg.data.masks import read_labels
from monai_surg.data.patients.splits import by_patient, evenly
from monai_surg.inference.runs.run import is_finished, open_run
from monai_surg.label.clicks import Click, Clicker
from monai_surg.label.embeddings import Embeddings, Still, read_still
from monai_surg.label.store import Store
from monai_surg.media.images import IGNORE

# The data's options, the classes to label, those whose clicks are counted, all the clicks, and frames to count on.
TASKS = {
    "cholecseg8k": (
        {"merge": "grasper+l-hook electrocautery:instrument"},
        "liver,gallbladder,instrument,fat,abdominal wall",
        3,
        300,
        6,
    ),
    "endoscapes": ({}, "cystic_duct,cystic_artery,gallbladder,tool", 2, 480, 2),
}
LABELS, TRAINED_AFTER = 12, (5, 12)
ENOUGH, CONTENT, MOST_CLICKS = 0.85, 0.9, 20
POOL, SMALLEST = 12, 200  # frames of each training patient; pixels of a structure that is counted
Clicks = list[tuple[int, int, bool]]


def iou(found: np.ndarray, truth: np.ndarray, known: np.ndarray) -> float:
    union = np.count_nonzero((found | truth) & known)
    return np.count_nonzero(found & truth & known) / union if union else 1.0


class Replay:
    """One task's studies, with the true mask of each frame."""

    def __init__(self, data: Path, task: str, out: Path) -> None:
        options, classes, self.counted, self.budget, each = TASKS[task]
        self.catalogue, self.out = read_catalogue(data / task, **options), out
        self.classes = self.catalogue.find_classes(classes)
        self.studies, self.records = Store(out / "studies"), {}
        self.studies.create()
        for patient, frames in by_patient(record for record in self.catalogue.records if record.mask).items():
            places = [int((index + 0.8) * len(frames) / each) for index in range(each)]
            for index in evenly(len(frames), POOL) if frames[0].split == "train" else places:
                self.records[name := f"p{patient}__{index:06d}"] = frames[index]
                if not self.studies.frames.path(name):
                    self.studies.add_frame(name, read_frame(frames[index]))
        self.held_out = [name for name, record in self.records.items() if record.split != "train"]

    def truth(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """A frame's true labels, and the pixels that are annotated and that the camera filled."""
        truth = read_labels(self.records[name].mask, self.classes)
        return truth, (truth != IGNORE) & read_still(self.studies.frame(name)).field.mask()

    def label(self, page: Page) -> None:
        for name in self.held_out:
            page.ask("PUT", f"frames/{name}/mark", mark="skipped")
        log = self.out / "clicks.txt"
        for done in range(len(self.studies.labels().names()), LABELS):
            spent = sum(map(int, log.read_text().split())) if log.exists() else 0
            name = page.ask("POST", "next")["id"]
            (labels, revision), (truth, known) = page.open(name), self.truth(name)
            clicks: dict[int, Clicks] = defaultdict(list)
            for _ in range((self.budget - spent) // (LABELS - done)):
                poor = [v for v in page.classes.values() if iou(labels == v, truth == v, known) < CONTENT]
                if not poor:
                    break
                (_, (x, y, positive)), value = max((largest_error(labels == v, truth == v, known), v) for v in poor)
                if not positive and truth[y, x]:  # one click on the right class mends both
                    value, positive = int(truth[y, x]), True
                clicks[value].append((x, y, positive))
                labels = page.click(name, labels, value, clicks[value])
            page.save(name, labels, revision)
            with log.open("a") as file:
                print(sum(map(len, clicks.values())), file=file)
            if done + 1 in TRAINED_AFTER:
                page.wait_for_training()
            else:
                page.ask("DELETE", "training")
        print(f"{LABELS} labels took {sum(map(int, log.read_text().split()))} clicks.", flush=True)

    def count_clicks(self, page: Page) -> None:
        clicker, counts = Clicker(Embeddings()), defaultdict(list)
        for name in self.held_out:
            (proposal, _), (truth, known) = page.open(name), self.truth(name)
            for value, structure in enumerate(self.classes[: self.counted], 1):
                if np.count_nonzero((truth == value) & known) >= SMALLEST:
                    needed = partial(clicks_needed, truth == value, known)
                    ours = needed(partial(with_the_page, page, name, proposal, value))
                    alone = needed(partial(with_sam_alone, clicker, read_still(self.studies.frame(name))))
                    counts[structure].append((ours, alone))
        for structure, pairs in counts.items():
            ours, alone = map(mean, zip(*pairs, strict=True))
            print(json.dumps({"class": structure, "masks": len(pairs), "page": ours, "sam_alone": alone}), flush=True)

    def compare_dice(self, steps: int) -> None:
        from monai_surg.engines import train

        values = dict(enumerate(("background", *self.classes))) | {IGNORE: None}
        labels = self.studies.labels()
        true = [self.records[name] for name in labels.names()]
        clicked = [
            replace(self.records[name], mask=Annotation(labels.path(name), values, self.classes))
            for name in labels.names()
        ]
        validation: list[Record] = [record for record in self.catalogue.records if record.split == "val"][::3]
        for kind, records in (("clicked", clicked), ("true", true)):
            if not is_finished(folder := self.out / f"{kind}-{steps}"):
                shutil.rmtree(folder, ignore_errors=True)
                save_datalist(replace(self.catalogue, records=(*records, *validation)), self.out / "datalist.json")
                settings = {"classes": self.classes, "method": "supervised", "max_steps": steps, "val_interval": 1}
                train(dataset_dir=self.out / "datalist.json", output_dir=folder, **settings)
            scores = open_run(folder).training["scores"]
            dice = {key: round(value, 3) for key, value in scores.items() if key.endswith("dice")}
            print(json.dumps({"masks": kind, "validation_frames": len(validation), **dice}), flush=True)


def clicks_needed(truth: np.ndarray, known: np.ndarray, tool: Callable[[Clicks], Iterator[np.ndarray]]) -> int:
    """`tool` yields its mask before any click, and again whenever the list that it was given has grown."""
    clicks: Clicks = []
    for found in tool(clicks):
        if iou(found, truth, known) >= ENOUGH or len(clicks) == MOST_CLICKS:
            break
        clicks.append(largest_error(found, truth, known)[1])
    return len(clicks)


def with_the_page(page: Page, name: str, labels: np.ndarray, value: int, clicks: Clicks) -> Iterator[np.ndarray]:
    while True:
        yield labels == value
        labels = page.click(name, labels, value, clicks)


def with_sam_alone(clicker: Clicker, picture: Still, clicks: Clicks) -> Iterator[np.ndarray]:
    """As its authors advise: the best of three masks at first, and then the last logits with all the clicks.

    It gets the same crop to the field of view as the page does.
    """
    box, found, logits = picture.field.box, np.zeros(picture.field.shape, bool), None
    while True:
        yield found
        masks = clicker.decode(picture, [Click(x - box.left, y - box.top, side) for x, y, side in clicks], logits)
        stable = np.count_nonzero(masks.logits[0] > 0.05) >= 0.98 * np.count_nonzero(masks.logits[0] > -0.05)
        logits = masks.logits[0 if logits is not None and stable else 1 + masks.scores[1:].argmax()]
        box.crop(found)[:] = cv2.resize(logits, box.shape[::-1]) > 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of real data")
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=300, help="of each of the server's trainings")
    parser.add_argument("--dice", type=int, metavar="STEPS", help="train and score the two models for this long")
    arguments = parser.parse_args()
    out = arguments.out.resolve()
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{out / 'mlflow.db'}"
    replay = Replay(arguments.data, arguments.task, out)
    options = ["--classes", ",".join(replay.classes), "--steps", str(arguments.steps)]
    with label_server(replay.studies.folder, *options) as address:
        page = Page(address)
        page.wait_for_clicks()
        replay.label(page)
        replay.count_clicks(page)
    if arguments.dice:
        replay.compare_dice(arguments.dice)


if __name__ == "__main__":
    main()
