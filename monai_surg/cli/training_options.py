"""The options that `train`, `distil` and the studies share, and how they become a bundle's settings."""

from pathlib import Path
from typing import Annotated, Any

import typer

from monai_surg.errors import UserError

Bundle = Annotated[
    str, typer.Option(help="surgical_anatomy, liver_mean_teacher, critical_structures, or a bundle's folder.")
]
Paper = Annotated[
    bool | None,
    typer.Option("--paper/--quick", help="For the papers' bundles. By default quick on a CPU, the paper's on a GPU."),
]
Classes = Annotated[str | None, typer.Option(help="Class names, with commas between them.")]
Unlabelled = Annotated[Path | None, typer.Option(help="A folder of videos or frames without masks.")]
Exclude = Annotated[Path | None, typer.Option(metavar="CSV", help="Times in those videos to keep out of training.")]
LabelledFraction = Annotated[float | None, typer.Option(help="Use this share of each patient's masks.")]
Minutes = Annotated[float | None, typer.Option(help="A budget for the whole run, scoring included.")]
Steps = Annotated[int | None, typer.Option(help="A budget in optimiser steps.")]
Seed = Annotated[int | None, typer.Option(help="Seeds the weights, the sampling and the augmentation.")]
Init = Annotated[Path | None, typer.Option(metavar="RUN", help="Fine-tune an earlier run.")]
Resume = Annotated[bool, typer.Option("--resume", help="Go on with the interrupted run in the output folder.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="ID=VALUE", help="Override any id of the bundle. Repeatable.")
]


def bundle_settings(overrides: list[str] | None, **given: Any) -> dict[str, Any]:
    """Return the settings that were `given` a value, and then those of `--set`, whose values are YAML."""
    import yaml

    from monai_surg.engines.workflow.settings import NAMES, PATHS

    settings = {key: value for key, value in given.items() if value is not None and value != {}}
    for override in overrides or ():
        key, equals, text = override.partition("=")
        if not equals:
            raise UserError(f"--set {override} has no value. Write it as --set {override}=VALUE.")
        key = key.strip()
        try:
            literal = key in PATHS or (key in NAMES and not text.startswith("["))  # patient 007 is not the number 7
            settings[key] = (text or None) if literal else yaml.safe_load(text)
        except yaml.YAMLError:
            settings[key] = text
    return settings


def is_quick(paper: bool | None, device: str = "auto") -> bool:
    """Whether to apply a bundle's `quick.yaml`."""
    from monai_surg.networks.device import choose_device

    return choose_device(device).type == "cpu" if paper is None else not paper


def process_started() -> float:
    """When this command was started, which is when a budget in minutes starts."""
    import psutil

    return psutil.Process().create_time()
