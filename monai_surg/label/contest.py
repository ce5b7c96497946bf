"""Whether a new model is no worse than the served one."""

from collections.abc import Sequence

from monai_surg.data.catalogue import class_key
from monai_surg.data.loading import read_catalogue
from monai_surg.inference import Run, Scores, evaluate, load_predictor


def contest(new: Run, old: Run | None, *, device: str = "auto", trust: bool = False) -> list[float]:
    """Return the Dice of `new`, and then of any `old`, on the labels that validated `new`."""
    catalogue = read_catalogue(new.folder / "private" / "datalist.json")
    records = [record for record in catalogue.records if record.mask and record.split == "val"]
    predictors = [load_predictor(run.folder, device=device, trust=trust) for run in (new, old) if run]
    while True:
        versions = [record.mask.path.stat().st_ctime_ns for record in records if record.mask]
        scores = [evaluate(predictor, records) for predictor in predictors]
        if versions == [record.mask.path.stat().st_ctime_ns for record in records if record.mask]:
            return comparable_dice(scores)  # otherwise a label was corrected between the two


def comparable_dice(models: Sequence[Scores]) -> list[float]:
    """Each model's mean Dice over the same classes: those that the labels show. A class that it lacks scores 0."""
    shown, dice = set(), []
    for scores in models:
        frames = scores.frames
        shown |= set(map(class_key, frames["class"][frames["pixels_tp"] + frames["pixels_fn"] > 0]))
        dice.append(scores.patients.groupby(scores.patients["class"].map(class_key))["dice"].mean())
    shown -= set.intersection(*(set(map(class_key, scores.unions)) for scores in models))  # or they would count twice
    return [float(each.reindex(sorted(shown), fill_value=0).mean()) if shown else 0.0 for each in dice]
