"""Scoring one mask against its annotation."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from monai_surg.data.catalogue import Record, class_key
from monai_surg.data.masks import mask_digest, read_labels
from monai_surg.errors import UserError
from monai_surg.inference.evaluation.scored_classes import Together, scored_classes
from monai_surg.inference.evaluation.scores import FRAME_COLUMNS, Scores
from monai_surg.media.images import IGNORE
from monai_surg.metrics.frame import score_frame

Row = tuple[Any, ...]


class Scorer:
    """Scores masks in which value i + 1 is the i-th of `outputs`.

    Args:
        outputs: for each class of the model, the classes of the data that it stands for.
        records: the frames to score. `self.records` keeps those that are annotated for one of the classes.
    """

    def __init__(
        self, outputs: Mapping[str, Sequence[str]], records: Sequence[Record], together: Together = ()
    ) -> None:
        known = {class_key(name): name for record in records if record.mask for name in record.mask.covers}
        # Data that has a merged class under the output's own name needs no parts.
        outputs = {name: (name,) if class_key(name) in known else parts for name, parts in outputs.items()}
        self.classes = scored_classes(outputs, together)
        self._parts = {name: [class_key(part) for part in scored.parts] for name, scored in self.classes.items()}
        self._keys = list(dict.fromkeys(key for parts in self._parts.values() for key in parts))
        self.records = [record for record in records if self._covered(record)]
        if not self.records:
            wanted = ", ".join("+".join(parts) for parts in outputs.values())
            raise UserError(
                f"The model finds {wanted}, but the masks outline {', '.join(known.values()) or 'nothing'}. "
                "Score it on data that has one of its classes, or rename one with --data rename=old:new."
            )

    def truth(self, record: Record, shape: tuple[int, int]) -> tuple[dict[str, list[np.ndarray]], np.ndarray]:
        """Return the true structures of each class that the annotation covers, and the annotated pixels."""
        assert record.mask
        spelling = {class_key(name): name for name in record.mask.covers}
        labels = read_labels(record.mask, [spelling.get(key, key) for key in self._keys], shape)
        structures = {
            name: [labels == self._keys.index(key) + 1 for key in self._parts[name]] for name in self._covered(record)
        }
        return structures, labels != IGNORE

    def score(self, record: Record, predicted: np.ndarray) -> list[Row]:
        """Return the frame's rows of `Scores.frames`."""
        assert record.mask
        annotation = mask_digest(record.mask)
        truth, annotated = self.truth(record, predicted.shape)
        rows = []
        for name, structures in truth.items():
            dice, hd95, *counted = score_frame(self.classes[name].select(predicted), structures, annotated)
            rows.append((record.name, record.patient, name, annotation, dice, hd95, *sum(counted, ())))
        return rows

    def collect(self, frames: Iterable[list[Row]]) -> Scores:
        """Gather what `score` returned."""
        return Scores(
            pd.DataFrame([row for rows in frames for row in rows], columns=list(FRAME_COLUMNS)),
            {name: scored.parts for name, scored in self.classes.items()},
            tuple(name for name, scored in self.classes.items() if len(scored.values) > 1),
        )

    def _covered(self, record: Record) -> list[str]:
        covers = {class_key(name) for name in record.mask.covers} if record.mask else set()
        return [name for name, parts in self._parts.items() if covers.issuperset(parts)]
