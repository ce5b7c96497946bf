"""Matching a model's classes to the data's, and scoring one mask."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from monai_surg.data.catalogue import IGNORE, Record, class_key
from monai_surg.data.masks import mask_digest, read_labels
from monai_surg.errors import UserError
from monai_surg.inference.scores import FRAME_COLUMNS, Scores
from monai_surg.metrics.frame import score_frame

_CRITICAL_STRUCTURES = ("cystic duct", "cystic artery")

Row = tuple[Any, ...]


class Scorer:
    """Scores masks in which value i + 1 is the i-th of `outputs`.

    Args:
        outputs: for each class of the model, the classes of the data that it stands for.
        records: the frames that will be scored.
        together: names of outputs whose union is scored too, or several such lists.
    """

    def __init__(
        self,
        outputs: Mapping[str, Sequence[str]],
        records: Sequence[Record],
        together: Sequence[str] | Sequence[Sequence[str]] = (),
    ) -> None:
        known = {class_key(name): name for record in records if record.mask for name in record.mask.covers}
        self.classes = {name: (name,) if class_key(name) in known else tuple(parts) for name, parts in outputs.items()}
        self._values = {name: [value] for value, name in enumerate(outputs, 1)}
        unions = _unions(list(outputs), together)
        for union, members in unions.items():
            self.classes[union] = tuple(part for member in members for part in self.classes[member])
            self._values[union] = [self._values[member][0] for member in members]
        self._unions = tuple(unions)
        self._parts = {name: [class_key(part) for part in parts] for name, parts in self.classes.items()}
        self._keys = list(dict.fromkeys(key for parts in self._parts.values() for key in parts))
        self.records = [record for record in records if self._covered(record)]
        if not self.records:
            wanted = ", ".join("+".join(parts) for parts in outputs.values())
            raise UserError(
                f"The model finds {wanted}, but the masks outline {', '.join(known.values()) or 'nothing'}. "
                "Score it on data that has one of its classes, under the same name."
            )

    def masks(self, record: Record, predicted: np.ndarray) -> dict[str, tuple[np.ndarray, list[np.ndarray]]]:
        """For each class that the annotation covers: the annotated part of its prediction, and its true structures."""
        assert record.mask
        spelling = {class_key(name): name for name in record.mask.covers}
        labels = read_labels(record.mask, [spelling.get(key, key) for key in self._keys], predicted.shape)
        annotated = labels != IGNORE
        return {
            name: (
                reduce(np.logical_or, (predicted == value for value in self._values[name])) & annotated,
                [labels == self._keys.index(key) + 1 for key in self._parts[name]],
            )
            for name in self._covered(record)
        }

    def score(self, record: Record, predicted: np.ndarray) -> list[Row]:
        """Return the frame's rows of `Scores.frames`."""
        assert record.mask
        annotation = mask_digest(record.mask)
        rows = []
        for name, (prediction, structures) in self.masks(record, predicted).items():
            dice, hd95, *counted = score_frame(prediction, structures)
            rows.append((record.name, record.patient, name, annotation, dice, hd95, *sum(counted, ())))
        return rows

    def collect(self, frames: Iterable[list[Row]]) -> Scores:
        """Gather what `score` returned."""
        table = pd.DataFrame([row for rows in frames for row in rows], columns=list(FRAME_COLUMNS))
        return Scores(table, self.classes, self._unions)

    def _covered(self, record: Record) -> list[str]:
        covers = {class_key(name) for name in record.mask.covers} if record.mask else set()
        return [name for name, parts in self._parts.items() if covers.issuperset(parts)]


def _unions(outputs: Sequence[str], together: Sequence[str] | Sequence[Sequence[str]]) -> dict[str, list[str]]:
    spelling = {class_key(name): name for name in outputs}
    groups: list[Any] = [together] if together and isinstance(together[0], str) else list(together)
    if all(class_key(name) in spelling for name in _CRITICAL_STRUCTURES):
        groups.append(_CRITICAL_STRUCTURES)
    unions: dict[frozenset[str], list[str]] = {}
    for group in groups:
        for name in group:
            if class_key(name) not in spelling:
                raise UserError(f"The model has no class '{name}' to score together. It has: {', '.join(outputs)}.")
        members = list(dict.fromkeys(spelling[class_key(name)] for name in group))
        if len(members) > 1:
            unions.setdefault(frozenset(members), members)
    return {"+".join(members): members for members in unions.values()}
