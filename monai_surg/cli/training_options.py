"""The options that `train`, `distil` and the studies share, and how they become a bundle's settings."""

import functools
import inspect
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from monai_surg.cli.data_options import CropOption, DataOptions, parse_data_options
from monai_surg.cli.options import Data, Device, Out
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

# Each option's type, its default, and the setting that it gives.
_OPTIONS: dict[str, tuple[Any, Any, str]] = {
    "data": (Data, inspect.Parameter.empty, "dataset_dir"),
    "out": (Out, inspect.Parameter.empty, "output_dir"),
    "classes": (Classes, None, "classes"),
    "unlabelled": (Unlabelled, None, "unlabelled_dir"),
    "exclude": (Exclude, None, "exclude"),
    "labelled_fraction": (LabelledFraction, None, "labelled_fraction"),
    "minutes": (Minutes, None, "max_minutes"),
    "steps": (Steps, None, "max_steps"),
    "seed": (Seed, None, "seed"),
    "init": (Init, None, "init"),
    "resume": (Resume, False, "resume"),
    "device": (Device, "auto", "device"),
    "crop": (CropOption, None, "crop"),
    "data_options": (DataOptions, None, "data_options"),
    "overrides": (Overrides, None, "overrides"),
}


def with_settings(*, leaving_out: Collection[str] = ()) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the options of training, but for some. It receives them as `settings`, under the bundle's ids."""
    taken = {name: option for name, option in _OPTIONS.items() if name not in leaving_out}

    def decorate(run: Callable[..., None]) -> Callable[..., None]:
        def gather(given: dict[str, Any]) -> dict[str, Any]:
            values = {setting: given.pop(name) for name, (_, _, setting) in taken.items()}
            values["data_options"] = parse_data_options(values.get("data_options"), values.pop("crop", None))
            return bundle_settings(values.pop("overrides", None), **values)

        kind = inspect.Parameter.KEYWORD_ONLY
        options = [inspect.Parameter(name, kind, annotation=o[0], default=o[1]) for name, o in taken.items()]
        return expand_parameter(run, "settings", options, gather)

    return decorate


def expand_parameter(
    run: Callable[..., None], name: str, options: Iterable[inspect.Parameter], gather: Callable[[dict[str, Any]], Any]
) -> Callable[..., None]:
    """Show Typer `options` in place of the parameter `name`. `gather` pops their values and makes its argument."""

    @functools.wraps(run)
    def command(**given: Any) -> None:
        run(**{name: gather(given)}, **given)

    groups = (options if each.name == name else [each] for each in inspect.signature(run).parameters.values())
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for group in groups for each in group]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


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
            settings[key] = (None if key in PATHS and not text else text) if literal else yaml.safe_load(text)
        except yaml.YAMLError:
            settings[key] = text
    return settings


def is_quick(paper: bool | None, device: str = "auto") -> bool:
    """Whether to apply a bundle's `quick.yaml`."""
    from monai_surg.networks.device import choose_device

    return choose_device(device).type == "cpu" if paper is None else not paper
