"""`monai-surg train` and `monai-surg distil`."""

import json
import logging
from typing import Any

from monai_surg.cli import training_options as options
from monai_surg.cli.data_options import DataOptions, parse_data_options
from monai_surg.cli.options import Data, Device, Json, Out, RunFolder
from monai_surg.errors import INTERRUPTED

logger = logging.getLogger(__name__)


def train(
    data: Data,
    out: Out,
    bundle: options.Bundle = "surgical_anatomy",
    classes: options.Classes = None,
    unlabelled: options.Unlabelled = None,
    exclude: options.Exclude = None,
    labelled_fraction: options.LabelledFraction = None,
    minutes: options.Minutes = None,
    steps: options.Steps = None,
    seed: options.Seed = None,
    init: options.Init = None,
    resume: options.Resume = False,
    paper: options.Paper = None,
    device: Device = "auto",
    overrides: options.Overrides = None,
    data_options: DataOptions = None,
    as_json: Json = False,
) -> None:
    """Train a model, score it on patients that it has not seen, and write it as a bundle."""
    settings = options.bundle_settings(
        overrides,
        dataset_dir=data,
        output_dir=out,
        classes=classes,
        unlabelled_dir=unlabelled,
        exclude=exclude,
        labelled_fraction=labelled_fraction,
        max_minutes=minutes,
        max_steps=steps,
        seed=seed,
        init=init,
        resume=resume,
        device=device,
        data_options=parse_data_options(data_options),
    )
    _run(bundle, as_json, quick=options.is_quick(paper, settings["device"]), **settings)


def distil(
    run: RunFolder,
    data: Data,
    out: Out,
    unlabelled: options.Unlabelled = None,
    exclude: options.Exclude = None,
    minutes: options.Minutes = None,
    steps: options.Steps = None,
    seed: options.Seed = None,
    resume: options.Resume = False,
    device: Device = "auto",
    overrides: options.Overrides = None,
    data_options: DataOptions = None,
    as_json: Json = False,
) -> None:
    """Train a small real-time student on a run's predictions."""
    settings = options.bundle_settings(
        overrides,
        teacher_run=run,
        dataset_dir=data,
        output_dir=out,
        unlabelled_dir=unlabelled,
        exclude=exclude,
        max_minutes=minutes,
        max_steps=steps,
        seed=seed,
        resume=resume,
        device=device,
        data_options=parse_data_options(data_options),
    )
    _run("surgical_anatomy", as_json, overlays=["distil"], **settings)


def _run(bundle: str, as_json: bool, **settings: Any) -> None:
    from monai_surg import distributed, engines

    try:
        run = engines.train(bundle, **{"started": options.process_started(), **settings})
    except KeyboardInterrupt:
        logger.warning(INTERRUPTED)
        raise
    if as_json and distributed.is_rank_zero():
        print(json.dumps({key: run.training[key] for key in ("steps", "scores", "mlflow_run_id")}, indent=2))
