"""What the card of a model without validation patients says in place of a score."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monai_surg.data.patients.names import pseudonyms
from monai_surg.data.selection import Selection
from monai_surg.engines.run_log import compared_parameters
from monai_surg.errors import UserError
from monai_surg.inference.runs.run import open_run

NO_SCORE = "none of its own, as it learnt from every labelled patient outside the test set"
_MAY_DIFFER = ("all_patients", "seed", "split_seed", "device", "precision", "select_checkpoint")


def quote_cross_validation(study: Path, data: Selection, settings: Mapping[str, Any]) -> str:
    """Quote the Dice of a finished `study folds`, with each way in which this run's settings or patients differ."""
    folds = open_run(study)
    if not folds.members:
        raise UserError(f"{study} is a single run, not a cross-validation. Give the output folder of `study folds`.")
    with (study / "summary.csv").open(encoding="utf-8", newline="") as file:
        row = next(csv.DictReader(file))
    if not row["dice_low"]:
        raise UserError(f"{study} scored fewer than two patients, which is nothing to quote. Leave it out.")
    dice, low, high, patients = (float(row[key]) for key in ("dice", "dice_low", "dice_high", "patients"))
    quote = (
        f"Dice {dice:.3f} (95% interval {low:.3f} to {high:.3f}) over {patients:.0f} patients, "
        f"each scored by one of {len(folds.members)} other models that had not seen them"
    )
    ours, theirs = compared_parameters(settings), [compared_parameters(m.training["settings"]) for m in folds.members]
    differences = [
        f"{key} {theirs[0].get(key)} (here {ours.get(key)})"
        for key in sorted({*ours, *theirs[0]})
        if key not in _MAY_DIFFER and "." not in key and all(fold.get(key) != ours.get(key) for fold in theirs)
    ]
    known = {*folds.training["patients"]["train"], *folds.training["patients"]["val"]}
    if new := len(set(pseudonyms(record.patient for record in data.labelled).values()) - known):
        differences.insert(0, f"not seen {new} of this model's patients")
    return quote + f". Unlike this one, those had {'; '.join(differences)}" * bool(differences)
