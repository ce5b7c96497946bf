"""Scoring one mask against its annotation, for each of a model's outputs and each union of them."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from monai_surg.data.catalogue import Record, class_key
from monai_surg.data.masks import mask_digest, read_labels
from monai_surg.errors import UserError
from monai_surg.inference.evaluation.scores import FRAME_COLUMNS, Scores
from monai_surg.inference.spec import ModelSpec
from monai_surg.media.images import IGNORE
from monai_surg.metrics.boundary import TOLERANCE
from monai_surg.metrics.frame import score_frame

Row = tuple[Any, ...]
Together = Sequence[str] | Sequence[Sequence[str]]
"""The names of outputs whose union is scored too, or several such lists."""

_CRITICAL_STRUCTURES = ("cystic duct", "cystic artery")


class ScoredClass(NamedTuple):
    """The values that a class has in the model's masks, and the classes of the data that it stands for."""

    values: tuple[int, ...]
    parts: tuple[str, ...]

    def select(self, mask: np.ndarray) -> np.ndarray:
        return reduce(np.logical_or, (mask == value for value in self.values))


def outputs_of(spec: ModelSpec) -> dict[str, tuple[str, ...]]:
    """For each output of a model, the classes of the data that it stands for."""
    return {name: spec.parts_of(name) for name in spec.classes}


def scored_classes(outputs: Mapping[str, Sequence[str]], together: Together = ()) -> dict[str, ScoredClass]:
    """Number `outputs` from 1, and add their unions. That of cystic duct and artery is always added."""
    classes = {name: ScoredClass((value,), tuple(parts)) for value, (name, parts) in enumerate(outputs.items(), 1)}
    spelling = {class_key(name): name for name in outputs}
    groups: list[Any] = [together] if together and isinstance(together[0], str) else list(together)
    if all(class_key(name) in spelling for name in _CRITICAL_STRUCTURES):
        groups.append(_CRITICAL_STRUCTURES)
    for group in groups:
        for name in group:
            if class_key(name) not in spelling:
                raise UserError(f"The model has no class '{name}' to score together. It has: {', '.join(outputs)}.")
        members = list(dict.fromkeys(spelling[class_key(name)] for name in group))
        values = tuple(sorted(classes[member].values[0] for member in members))
        if all(values != known.values for known in classes.values()):
            classes["+".join(members)] = ScoredClass(values, tuple(p for m in members for p in outputs[m]))
    return classes


def in_common(models: Iterable[Mapping[str, Sequence[str]]], only: str | None = None) -> list[tuple[str, ...]]:
    """Return, for each class that all models find, its name in each. A model maps its classes to their parts.

    A union is left out where the models share its members. `only` picks one class or union by any of its names.
    """
    named = [{frozenset(map(class_key, parts)): name for name, parts in model.items()} for model in models]
    shared = {key: tuple(names[key] for names in named) for key in named[0] if all(key in names for names in named)}
    if not shared:
        found = "; ".join(", ".join(names.values()) for names in named)
        raise UserError(f"The models have no class in common: they find {found}. Give models of the same class.")
    if only is None:
        return [names for key, names in shared.items() if not any(other < key for other in shared)]
    chosen = [names for names in shared.values() if class_key(only) in map(class_key, names)]
    if not chosen:
        raise UserError(f"The models share no class '{only}'. Choose from {', '.join(n[0] for n in shared.values())}.")
    return chosen


class Scorer:
    """Scores masks in which value i + 1 is the i-th of `outputs`.

    Args:
        outputs: for each class of the model, the classes of the data that it stands for.
        records: the frames to score. `self.records` keeps those that are annotated for one of the classes.
        together: outputs whose union is scored too.
        tolerance: that of NSD, in pixels at a frame height of 480.
    """

    def __init__(
        self,
        outputs: Mapping[str, Sequence[str]],
        records: Sequence[Record],
        together: Together = (),
        tolerance: float = TOLERANCE,
    ) -> None:
        if not 0 <= tolerance <= 480:
            raise UserError(f"A tolerance of {tolerance:g} pixels makes no sense. Give one from 0 to 480, such as 5.")
        self.tolerance = tolerance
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

    def truth(self, record: Record, predicted: np.ndarray) -> tuple[dict[str, list[np.ndarray]], np.ndarray]:
        """Return the true structures of each class that the annotation covers, and the pixels that count.

        Those are the annotated ones. Where `predicted` is a second annotation, they are annotated in that too.
        """
        assert record.mask
        spelling = {class_key(name): name for name in record.mask.covers}
        labels = read_labels(record.mask, [spelling.get(key, key) for key in self._keys], predicted.shape)
        np.putmask(labels, predicted == IGNORE, IGNORE)
        structures = {
            name: [labels == self._keys.index(key) + 1 for key in self._parts[name]] for name in self._covered(record)
        }
        return structures, labels != IGNORE

    def score(self, record: Record, predicted: np.ndarray) -> list[Row]:
        """Return the frame's rows of `Scores.frames`."""
        assert record.mask
        annotation = mask_digest(record.mask)
        truth, annotated = self.truth(record, predicted)
        rows = []
        for name, structures in truth.items():
            found = self.classes[name].select(predicted)
            dice, hd95, *counted, nsd = score_frame(found, structures, annotated, tolerance=self.tolerance)
            rows.append((record.name, record.patient, name, annotation, dice, nsd, hd95, *sum(counted, ())))
        return rows

    def collect(self, frames: Iterable[list[Row]]) -> Scores:
        """Gather what `score` returned."""
        return Scores(
            pd.DataFrame([row for rows in frames for row in rows], columns=list(FRAME_COLUMNS)),
            {name: scored.parts for name, scored in self.classes.items()},
            tuple(name for name, scored in self.classes.items() if len(scored.values) > 1),
            tolerance=self.tolerance,
        )

    def _covered(self, record: Record) -> list[str]:
        covers = {class_key(name) for name in record.mask.covers} if record.mask else set()
        return [name for name, parts in self._parts.items() if covers.issuperset(parts)]
