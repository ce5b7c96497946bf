"""`monai-surg train` and `monai-surg distil`."""

import json
import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from monai_surg.cli import training_options as options
from monai_surg.cli.options import Json, RunFolder
from monai_surg.errors import INTERRUPTED
from monai_surg.process import command_started

logger = logging.getLogger(__name__)


@options.with_settings()
def train(
    settings: dict[str, Any],
    bundle: options.Bundle = "surgical_anatomy",
    paper: options.Paper = None,
    all_patients: Annotated[
        bool, typer.Option("--all-patients", help="Train a final model on everyone outside the test set, unscored.")
    ] = False,
    cross_validation: Annotated[
        Path | None, typer.Option(metavar="STUDY", help="The study of folds whose score its card should quote.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Train a model, score it on patients that it has not seen, and write it as a bundle."""
    settings = {"all_patients": all_patients, "cross_validation": cross_validation} | settings
    _run(bundle, as_json, quick=options.is_quick(paper, settings["device"]), **settings)


@options.with_settings(leaving_out=("classes", "labelled_fraction", "init"))
def distil(run: RunFolder, settings: dict[str, Any], as_json: Json = False) -> None:
    """Train a smaller, faster student on a run's predictions."""
    from monai_surg.inference import open_run

    teacher = open_run(run)
    patients = teacher.training.get("patients")
    if patients and (teacher.members or not patients["val"]) and not settings.keys() & {"val_patients", "all_patients"}:
        logger.info("The teacher kept no validation patients, so the student has none. Score it on test patients.")
        settings = {"all_patients": True, "cross_validation": run if teacher.members else None} | settings
    _run("surgical_anatomy", as_json, overlays=["distil"], **{"teacher_run": run, **settings})


def _run(bundle: str, as_json: bool, **settings: Any) -> None:
    from monai_surg import distributed, engines

    try:
        run = engines.train(bundle, **{"started": command_started(), **settings})
    except KeyboardInterrupt:
        logger.warning(INTERRUPTED)
        raise
    if as_json and distributed.is_rank_zero():
        print(json.dumps({key: run.training[key] for key in ("steps", "scores", "mlflow_run_id")}, indent=2))
