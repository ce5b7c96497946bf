"""Scoring masks that are already on disk: those of `predict`, or another tool's."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from monai_surg.data.catalogue import BACKGROUND, Record, class_key
from monai_surg.data.masks import count_values, read_mask, show_values
from monai_surg.data.reading.mask_values import listed_classes
from monai_surg.errors import UserError
from monai_surg.inference.evaluation.evaluator import SCORING_THREADS
from monai_surg.inference.evaluation.scorer import Row, Scorer, Together
from monai_surg.inference.evaluation.scores import Scores
from monai_surg.media.images import IGNORE, list_files, name_below, read_values
from monai_surg.metrics.boundary import TOLERANCE
from monai_surg.progress import track
from monai_surg.threads import in_threads

logger = logging.getLogger(__name__)


class MaskFolder:
    """A folder of index PNGs, each named by the end of its frame's path.

    Args:
        records: every annotated frame of the data, so that a name that fits two of them is noticed.
        classes: the names of values 1, 2, ... Without them, `classes.json` says, or else the data's own numbering.
            A name such as `cystic_duct+cystic_artery` stands for both. With one class, 255 is that class too.
    """

    def __init__(self, folder: Path, records: Sequence[Record], classes: Sequence[str] = ()) -> None:
        self.folder = folder
        paths = list_files(folder, frozenset({".png"}))
        if not paths:
            raise UserError(f"{folder} holds no PNG masks. Give the output folder of predict, or one like it.")
        files = {name_below(path, folder): path for path in paths}
        self._files = {r.name: next((files[name] for name in _names(r) if name in files), None) for r in records}
        self._frames_of: dict[Path | None, list[str]] = defaultdict(list)
        for name, path in self._files.items():
            self._frames_of[path].append(name)

        values = dict(enumerate(classes, 1)) or _class_values(folder, records)
        names = list(dict.fromkeys(name for name in values.values() if name and class_key(name) != BACKGROUND))
        self.outputs = {name: tuple(name.split("+")) for name in names}
        values = {0: None, IGNORE: names[0] if len(names) == 1 else None, **values}
        self._numbers = {value: names.index(label) + 1 if label in names else 0 for value, label in values.items()}

    def read(self, record: Record) -> np.ndarray:
        """Return the frame's (H, W) mask, with i + 1 for the i-th of `outputs`."""
        path = self._path(record)
        values = read_values(path)
        labels = np.zeros(values.shape, np.uint8)
        for value in count_values(values):
            if value not in self._numbers:
                raise UserError(
                    f"{path} holds a value that names no class: {show_values([value])}. "
                    "Save masks as index PNGs, and name their values in classes.json or with --classes."
                )
            if self._numbers[value]:
                labels[values == value] = self._numbers[value]
        return labels

    def evaluate(self, records: Sequence[Record], *, together: Together = (), tolerance: float = TOLERANCE) -> Scores:
        """Score the masks of `records`. A frame without one is an error: it is never passed over."""
        scorer = Scorer(self.outputs, records, together, tolerance)
        paths = [self._path(record) for record in scorer.records]

        def score(record: Record) -> list[Row]:
            predicted = self.read(record)
            try:
                return scorer.score(record, predicted)
            except UserError as error:
                assert record.mask
                if read_mask(record.mask).shape == predicted.shape:
                    raise
                raise UserError(
                    f"{self._path(record)} is {predicted.shape[1]}x{predicted.shape[0]}, unlike {record.mask.path}. "
                    "Save each mask at its frame's size."
                ) from error

        scores = scorer.collect(track(in_threads(score, scorer.records, SCORING_THREADS), "Scoring", len(paths)))
        nothing_found = not scores.frames[["pixels_tp", "pixels_fp"]].any(axis=None)
        if nothing_found and any(read_values(path).max() == IGNORE for path in paths):
            raise UserError(f"The masks in {self.folder} mark a class with 255. Say which, as in --classes liver.")
        return scores

    def _path(self, record: Record) -> Path:
        path = self._files[record.name]
        if path is None:
            raise UserError(
                f"{self.folder} has no mask for {record.image}. Add masks/{record.name}.png, "
                "or choose the patients that were predicted with --split."
            )
        if len(self._frames_of[path]) > 1:
            raise UserError(
                f"{path} could belong to {' or '.join(self._frames_of[path][:2])}. "
                f"Keep the patients' folders, as in masks/{record.name}.png."
            )
        return path


def _names(record: Record) -> Iterator[str]:
    """The names that a frame's mask may have in the folder, the most specific first."""
    yield from (f"masks/{record.name}", record.name)
    image = record.image.absolute()
    parts = name_below(image, Path(image.anchor)).split("/")
    for start in range(len(parts) + 1):
        tail = "/".join(parts[start:])
        if record.frame is None:
            yield from (f"masks/{tail}", tail)
        else:
            yield f"{tail}/masks/{record.frame:06d}".lstrip("/")


def _class_values(folder: Path, records: Sequence[Record]) -> Mapping[int, str | None]:
    listed = listed_classes(folder) or (listed_classes(folder.parent) if folder.name == "masks" else None)
    if listed:
        return listed
    numberings = {(r.mask.kind, tuple(sorted(r.mask.values.items()))) for r in records if r.mask}
    kind, values = numberings.pop()
    if numberings or kind != "values":
        raise UserError(f"{folder} has no classes.json to name its values. Add one, or pass --classes.")
    logger.warning(
        f"{folder} has no classes.json, so its values are read as in the data's own masks. --classes names others."
    )
    return dict(values)
