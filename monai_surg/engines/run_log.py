"""What MLflow shows of a run: its name, parameters, scores, description and files. None names a file or a patient."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monai_surg.data.selection import Selection
from monai_surg.data.tables import csv_bytes
from monai_surg.handlers.tracking import Tracker
from monai_surg.inference.evaluation.scores import Scores
from monai_surg.reports.evaluation import score_plots
from monai_surg.reports.methods import values_used
from monai_surg.reports.names import public_name

_FIRST = ("dice", "dice_low", "dice_high")
_NOT_COMPARED = ("earlier_weights", "default_steps")


def run_name(folder: Path, data: Selection, otherwise: str) -> str:
    """The output folder's name, unless that may be a patient's."""
    patients = {record.patient for record in (*data.labelled, *data.unlabelled, *data.validation, *data.test)}
    return public_name(folder, patients, data.classes) or otherwise


def compared_parameters(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that have a value, each with the one that was used, and the amounts of data."""
    data = {key: value for key, value in settings.items() if key.startswith("data.") and key != "data._target_"}
    parameters = values_used(settings) | data
    parameters["classes"] = parameters.pop("data.classes")
    return {key: value for key, value in sorted(parameters.items()) if value is not None and key not in _NOT_COMPARED}


def reserve_first_rows(tracker: Tracker) -> None:
    """Log the final Dice as undefined so far, since MLflow lists a run's metrics in the order of their first value."""
    tracker.log(dict.fromkeys(_FIRST, math.nan))


def log_scores(tracker: Tracker, scores: Mapping[str, Scores], ship: str, steps: int) -> None:
    """Log the final scores of each network in `scores`. `dice` and `val/...` are the shipped one's."""
    final = scores[ship].flat()
    metrics = {key: value for key, value in final.items() if key in _FIRST}
    metrics |= {f"val/{key}": value for key, value in final.items() if key not in _FIRST[1:]}
    if len(scores) > 1:
        metrics |= {f"{name}/{key}": value for name, each in scores.items() for key, value in each.flat().items()}
    tracker.log(metrics, steps)
    tracker.tag(scores[ship].tags())


def log_result(tracker: Tracker, folder: Path, record: Mapping[str, Any], scores: Scores | None) -> None:
    """Describe a finished run, and log its card, its scores under pseudonyms and their plots."""
    summary, run_id = record["summary"], record["mlflow_run_id"]
    use = [f"Use it with: monai-surg predict {run_id} VIDEO --out DIR"] if run_id else []
    quoted = [f"Cross-validation: {summary['cross-validation']}."] if "cross-validation" in summary else []
    tracker.describe(
        f"Dice: {summary['Dice']}.", *quoted, f"Trained with {record['bundle']} for {summary['trained']}.", *use
    )
    files = {"README.md": (folder / "docs" / "README.md").read_bytes()}
    if scores:
        files["scores.json"] = json.dumps(scores.summary(), indent=2).encode()
        files["patients.csv"] = csv_bytes(scores.under_pseudonyms().drop(columns="masks"))
        files |= {f"plots/{metric}.svg": svg for metric, svg in score_plots(scores).items()}
    tracker.log_files(files)
