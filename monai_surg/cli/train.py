"""`monai-surg train` and `monai-surg distil`."""

import json
import logging
from typing import Any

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
    as_json: Json = False,
) -> None:
    """Train a model, score it on patients that it has not seen, and write it as a bundle."""
    _run(bundle, as_json, quick=options.is_quick(paper, settings["device"]), **settings)


@options.with_settings(leaving_out=("classes", "labelled_fraction", "init"))
def distil(run: RunFolder, settings: dict[str, Any], as_json: Json = False) -> None:
    """Train a small real-time student on a run's predictions."""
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
