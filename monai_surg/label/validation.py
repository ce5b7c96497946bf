"""Scoring a new model beside the served one, and deciding which to serve."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from monai_surg.data.catalogue import class_key
from monai_surg.data.loading import read_catalogue
from monai_surg.inference import Run, load_predictor

if TYPE_CHECKING:
    import pandas as pd

    from monai_surg.inference.evaluation.scores import Scores

_TOLERANCE = 0.02  # Dice
_ENOUGH_PATIENTS, _ENOUGH_FRAMES = 2, 5


@dataclass(frozen=True)
class Validation:
    """How a new model scored on the validation labels.

    Attributes:
        dice: the mean over `classes`.
        previous_dice: the served model's on the same labels, if there is one.
        served: whether the new model takes its place.
        classes: the Dice of each class that the labels show. A class that a model lacks scores 0.
        unscored: the model's classes that no validation label shows.
    """

    dice: float
    previous_dice: float | None
    served: bool
    classes: dict[str, float]
    unscored: list[str]
    patients: int
    frames: int

    def describe(self) -> str:
        """The score in words, with what it rests on."""
        basis = f"{counted(self.frames, 'labelled frame')} of {counted(self.patients, 'validation patient')}"
        if not self.classes:
            return f"It has no score yet: none of its classes is outlined in the {basis}."
        against = "" if self.previous_dice is None else f" (the model before it: {self.previous_dice:.2f})"
        sentences = [f"It has Dice {self.dice:.2f} on {basis}{against}."]
        if self.unscored:
            sentences.append(f"That leaves out {', '.join(self.unscored)}, which no validation label shows.")
        if self.patients < _ENOUGH_PATIENTS or self.frames < _ENOUGH_FRAMES:
            sentences.append("That is too few to trust the figure.")
        return " ".join(sentences)


def counted(count: int, noun: str) -> str:
    """Such as "1 frame" and "2 frames"."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def validate(new: Run, old: Run | None, *, device: str = "auto", trust: bool = False) -> Validation:
    """Score `new` and any `old` on the labels that validated `new`."""
    from monai_surg.inference import evaluate

    catalogue = read_catalogue(new.folder / "private" / "datalist.json")
    records = [record for record in catalogue.records if record.mask and record.split == "val"]
    predictors = [load_predictor(run.folder, device=device, trust=trust) for run in (new, old) if run]
    while True:
        versions = [record.mask.path.stat().st_ctime_ns for record in records if record.mask]
        scores = [evaluate(predictor, records) for predictor in predictors]
        if versions == [record.mask.path.stat().st_ctime_ns for record in records if record.mask]:
            return compare(scores)  # otherwise a label was corrected between the two


def compare(models: Sequence[Scores]) -> Validation:
    """Judge the first of one or two models, over the classes that the labels show.

    It has seen more labels than the second, so it is served unless it is clearly worse: lower on all the frames, and
    still lower without the frame on which it does worst. One frame therefore never decides.
    """
    unions = set.intersection(*(set(map(class_key, scores.unions)) for scores in models))  # they would count twice
    tables = [scores.frames.assign(key=scores.frames["class"].map(class_key)) for scores in models]
    tables = [table[~table["key"].isin(unions)] for table in tables]

    def by_class(without: str | None = None) -> list[pd.Series]:
        kept = [table[table["frame"] != without] for table in tables]
        shown = sorted({key for table in kept for key in table["key"][table["pixels_tp"] + table["pixels_fn"] > 0]})
        means = (table.groupby(["key", "patient"])["dice"].mean().groupby("key").mean() for table in kept)
        return [each.reindex(shown).fillna(0) for each in means]

    new, *old = by_class()
    served = True
    if old and len(new):
        first, second = (table.groupby("frame")["dice"].mean().fillna(1) for table in tables)
        rest = by_class(without=first.sub(second, fill_value=0).idxmin())
        served = not all(mine.mean() < other.mean() - _TOLERANCE for mine, other in ((new, old[0]), rest))
    names = {key: name for table in tables[::-1] for key, name in zip(table["key"], table["class"], strict=True)}
    own = [name for name in models[0].classes if class_key(name) not in unions]
    return Validation(
        dice=float(new.mean()) if len(new) else 0.0,
        previous_dice=(float(old[0].mean()) if len(new) else 0.0) if old else None,
        served=served,
        classes={names[key]: float(dice) for key, dice in new.items()},
        unscored=[name for name in own if class_key(name) not in new],
        patients=int(tables[0]["patient"].nunique()),
        frames=int(tables[0]["frame"].nunique()),
    )
