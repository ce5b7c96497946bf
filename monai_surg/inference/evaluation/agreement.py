"""How well two annotators agree, by the scores that a model gets."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from monai_surg.data.catalogue import BACKGROUND, Annotation, Record, class_key
from monai_surg.data.frames import read_view
from monai_surg.data.loading import read_catalogue
from monai_surg.data.masks import count_values, read_labels, read_mask
from monai_surg.data.patients.roster import patients_of
from monai_surg.data.reading.mask_values import listed_classes
from monai_surg.errors import UserError, suggest
from monai_surg.inference.evaluation.evaluator import SCORING_THREADS
from monai_surg.inference.evaluation.scorer import Row, Scorer, Together
from monai_surg.inference.evaluation.scores import Scores
from monai_surg.media.field_of_view import shareable
from monai_surg.media.images import COLOUR, IGNORE, IMAGE_SUFFIXES, list_files, name_below, read_values
from monai_surg.metrics.boundary import TOLERANCE
from monai_surg.progress import track
from monai_surg.threads import in_threads

_MOST_VALUES = 64  # a picture with more is a frame, not a mask


class Agreement:
    """Two annotations of the same frames. The first stands for the truth, which matters to precision and recall.

    Only frames, classes and pixels that both annotate are scored.

    Args:
        first: a labelled data set in any layout, or a folder of PNG masks alone.
        second: likewise. Its frames are matched with those of `first` by the ends of their names.
        classes: the classes to score. For masks alone and without `classes.json`, the names of values 1, 2, ...
        together: classes whose union is scored too.
        tolerance: that of NSD, in pixels at a frame height of 480.
        options: how to read the data sets, as for `read_catalogue`.

    Attributes:
        notes: what was left out or assumed.
    """

    def __init__(
        self,
        first: Path,
        second: Path,
        classes: Sequence[str] = (),
        *,
        together: Together = (),
        tolerance: float = TOLERANCE,
        **options: Any,
    ) -> None:
        self.notes: list[str] = []
        ours, theirs = (self._read(folder, classes, options) for folder in (first, second))
        pairs = _pair(ours, theirs)
        if not pairs:
            raise UserError(
                f"{first} and {second} have no frame in common: they hold {ours[0].name} and {theirs[0].name}, "
                "for example. Give the masks of one frame the same name in both."
            )
        self._second = {one.name: other for one, other in pairs}
        records = [_narrowed(one, other) for one, other in pairs]
        if not records[0].patient:  # neither side is a data set
            patients = patients_of([record.image for record in records], first)
            records = [replace(record, patient=patients[record.image]) for record in records]
        shared = {class_key(name): name for record in records if record.mask for name in record.mask.covers}
        if not shared:
            raise UserError(f"{first} and {second} outline no class in common. Give their classes the same names.")
        for name in (name for name in classes if class_key(name) not in shared):
            raise UserError(f"The two do not both outline '{name}'.{suggest(name, shared.values())} Choose another.")
        self._classes = list(map(class_key, classes or shared))
        self.scorer = Scorer({shared[key]: (shared[key],) for key in self._classes}, records, together, tolerance)
        if len(ours) + len(theirs) > 2 * len(pairs):
            alone = len(ours) - len(pairs), len(theirs) - len(pairs)
            self.notes.append("Left out: frames that only the first ({}) or the second ({}) annotated.".format(*alone))

    def read(self, record: Record) -> np.ndarray:
        """The second annotator's (H, W) mask of a frame, numbered as the scorer expects."""
        mask = self._second[record.name].mask
        assert mask
        spelling = {class_key(name): name for name in mask.covers}
        return read_labels(mask, [spelling.get(key, key) for key in self._classes])

    def picture(self, record: Record) -> np.ndarray:
        """A frame with its surround blanked, or plain grey where both sides have masks alone."""
        for each in (record, self._second[record.name]):
            if each.mask and each.image != each.mask.path:
                return shareable(*read_view(each))
        return np.full((3, *self.read(record).shape), 64, np.uint8)

    def scores(self) -> Scores:
        """Score every frame that both annotated."""
        records = self.scorer.records
        return self.scorer.collect(track(in_threads(self._score, records, SCORING_THREADS), "Scoring", len(records)))

    def _score(self, record: Record) -> list[Row]:
        labels, other = self.read(record), self._second[record.name].mask
        assert record.mask and other
        if read_mask(record.mask).shape != labels.shape:
            raise UserError(f"{record.mask.path} and {other.path} differ in size. Export both at the frame's size.")
        return self.scorer.score(record, labels)

    def _read(self, folder: Path, classes: Sequence[str], options: dict[str, Any]) -> list[Record]:
        paths = list_files(folder, IMAGE_SUFFIXES) if folder.is_dir() else []
        if not _are_masks(paths):
            records = [record for record in read_catalogue(folder, **options).records if record.mask]
            if not records:
                raise UserError(f"{folder} holds no masks. Give a labelled data set, or a folder of PNG masks.")
            return records
        named = listed_classes(folder) or listed_classes(folder.absolute().parent) or dict(enumerate(classes, 1))
        if not named:
            raise UserError(f"{folder} has no classes.json to name its values. Add one, or pass --classes.")
        covers = tuple(dict.fromkeys(name for name in named.values() if name and class_key(name) != BACKGROUND))
        values = {0: BACKGROUND, COLOUR: BACKGROUND, IGNORE: covers[0] if len(covers) == 1 else None, **named}
        kind = "colours" if max(named) >= COLOUR else "values"
        names = [name_below(path, folder).removeprefix("masks/") for path in paths]
        return [
            Record(name, "", path, mask=Annotation(path, values, covers, kind))
            for name, path in zip(names, paths, strict=True)
        ]


def _are_masks(paths: Sequence[Path]) -> bool:
    if not paths or any(path.suffix.lower() != ".png" for path in paths):
        return False
    return all(len(count_values(read_values(path))) <= _MOST_VALUES for path in paths[:: -(-len(paths) // 8)])


def _pair(first: Sequence[Record], second: Sequence[Record]) -> list[tuple[Record, Record]]:
    """Match frames where one's name is the end of the other's, and of no third."""
    pairs = {}
    for shorter, longer, order in ((first, second, 1), (second, first, -1)):
        by_ending = defaultdict(list)
        for record in longer:
            parts = record.name.casefold().split("/")
            for start in range(len(parts)):
                by_ending["/".join(parts[start:])].append(record)
        for record in shorter:
            found = by_ending.get(record.name.casefold(), [])
            found = [each for each in found if len(each.name) == len(record.name)] or found
            if len(found) > 1:
                raise UserError(
                    f"{record.where} could be {found[0].name} or {found[1].name}. Keep the patients' folders in both."
                )
            for one, other in ((record, each)[::order] for each in found):
                pairs[one.name] = one, other
    return sorted(pairs.values(), key=lambda pair: pair[0].name)


def _narrowed(first: Record, second: Record) -> Record:
    """The first's record, covering only the classes that the second covers too."""
    assert first.mask and second.mask
    theirs = set(map(class_key, second.mask.covers))
    covers = tuple(name for name in first.mask.covers if class_key(name) in theirs)
    return replace(first, patient=first.patient or second.patient, mask=replace(first.mask, covers=covers))
