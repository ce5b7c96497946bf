"""`monai-surg study folds`, `ablation` and `plan`."""

import inspect
import itertools
import logging
import re
import shlex
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from monai_surg.cli import training_options as options
from monai_surg.cli.options import Json
from monai_surg.cli.rank import rank
from monai_surg.data.catalogue import split_names
from monai_surg.errors import UserError, suggest

if TYPE_CHECKING:
    from monai_surg.reports.report import Report
    from monai_surg.studies import Results, Study

logger = logging.getLogger(__name__)

app = typer.Typer(help="Cross-validation, ablations, data planning and blind ranking.", no_args_is_help=True)


@dataclass
class Shared:
    """The options of every study that trains. A budget is each training's own."""

    settings: dict[str, Any]
    out: Annotated[Path, typer.Option(help="A new folder, or that of an earlier study, whose results are reused.")]
    bundle: Annotated[str | None, typer.Option(help="As for train. A preset brings its own.")] = None
    paper: options.Paper = None
    folds: Annotated[
        int | None, typer.Option(help="Score every patient, in this many folds. 0 leaves one out at a time.")
    ] = None
    set_aside: Annotated[
        float | None, typer.Option(help="The share of training patients that choose checkpoints and thresholds.")
    ] = None
    repeats: Annotated[int, typer.Option(help="Train each arm with this many seeds.")] = 1
    slurm: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Run as a Slurm array, with submitit's gpus_per_node=1 and the like."),
    ] = None
    as_json: Json = False

    def study(self, bundle: str = "surgical_anatomy", set_aside: float = 0) -> Study:
        from monai_surg.studies import Study

        if self.slurm and self.paper is None and (self.bundle or bundle) != "surgical_anatomy":
            raise UserError("This machine cannot tell whether the cluster has GPUs. Add --paper or --quick.")
        return Study(
            out=self.out,
            bundle=self.bundle or bundle,
            settings=self.settings,
            quick=options.is_quick(bool(self.paper) if self.slurm else self.paper, self.settings["device"]),
            folds=self.folds,
            set_aside=set_aside if self.set_aside is None else self.set_aside,
            repeats=self.repeats,
            slurm=options.bundle_settings(self.slurm) if self.slurm else None,
        )

    def finish(self, results: Results, report: Report, **figures: Any) -> None:
        from monai_surg.reports.report import to_json

        report.save(self.out)
        figures = {"arms": results.summary.to_dict("index"), "failed": results.failed, **figures}
        print(to_json(figures) if self.as_json else report.markdown())
        logger.info(f"results.csv and report.html are in {self.out}")
        if results.failed:
            raise UserError(
                f"{len(results.failed)} of {len(results.arms)} arms failed: {self.out / 'private' / 'failures.json'} "
                "says why. Put that right and run the same command, which repeats no finished arm."
            )


def _command(run: Callable[..., None]) -> None:
    """Register a command that takes the options of `Shared`, as its first argument, besides its own."""
    shared = inspect.signature(Shared).parameters
    command = options.expand_parameter(run, "shared", shared.values(), lambda given: Shared(*map(given.pop, shared)))
    app.command()(options.with_settings(leaving_out=("out", "resume"))(command))


@_command
def folds(shared: Shared) -> None:
    """Score every patient with a model that never saw them: one patient out at a time, or --folds K."""
    from monai_surg.studies import Arm, ablation_report

    study = replace(shared.study(), folds=shared.folds or 0)
    results = study.run([Arm(Path(study.bundle).name)], "folds")
    shared.finish(results, ablation_report(results, "Cross-validation"))


@_command
def ablation(
    shared: Shared,
    preset: Annotated[str | None, typer.Option(help="A paper's ablation: fu or owen.")] = None,
    vary: Annotated[
        list[str] | None, typer.Option(metavar="ID=A,B", help="An arm for each value. Several make a grid.")
    ] = None,
    arm: Annotated[list[str] | None, typer.Option(metavar="'ID=A ID=B'", help="One arm. Repeatable.")] = None,
    skip: Annotated[list[str] | None, typer.Option(metavar="ARM", help="Leave out the arm of this name.")] = None,
    metric: Annotated[str | None, typer.Option(help="The scores to test, with commas: dice, iou, iou_band...")] = None,
) -> None:
    """Set any settings against each other. Each arm is compared with the first, patient by patient."""
    from monai_surg.inference.evaluation.scores import require_metric
    from monai_surg.studies.ablation import ablation_report, against_first
    from monai_surg.studies.arms import PRESETS, Preset, arms_of, cross

    if preset and preset.lower() not in PRESETS:
        raise UserError(f"There is no preset '{preset}'. Choose {' or '.join(PRESETS)}.")
    base = PRESETS[preset.lower()] if preset else Preset("surgical_anatomy", ())
    arms = [*base.arms, *arms_of([options.bundle_settings(_words(text)) for text in arm or ()])]
    if vary:
        grid = arms_of([options.bundle_settings(list(choice)) for choice in itertools.product(*map(_values, vary))])
        arms = cross(arms, grid) if arms else grid
    names = [each.name for each in arms]
    for name in set(skip or ()) - set(names):
        raise UserError(f"There is no arm '{name}' to skip.{suggest(name, names)} The arms are: {'; '.join(names)}.")
    arms = [each for each in arms if each.name not in (skip or ())]
    if len(arms) < 2:
        raise UserError("An ablation needs two arms. Give --preset, --vary ID=A,B or --arm twice.")
    metrics = split_names(metric) if metric else base.metrics
    for name in metrics:
        require_metric(name)
    results = shared.study(base.bundle, base.set_aside).run(arms, f"ablation {preset or ''}".strip())
    differences = {name: list(map(asdict, against_first(results, name))) for name in metrics}
    shared.finish(results, ablation_report(results, "Ablation", metrics), differences=differences)


@_command
def plan(
    shared: Shared,
    labelled: Annotated[str, typer.Option(help="Fractions of each patient's masks.")] = "0.02,0.1,0.25,0.5,1",
    unlabelled_fractions: Annotated[str, typer.Option(help="Fractions of the unlabelled pool.")] = "0,0.0625,0.25,1",
    patient_fractions: Annotated[str, typer.Option(help="Fractions of the patients; 1 for none.")] = "0.25,0.5,1",
    minutes_per_mask: Annotated[float, typer.Option(help="What outlining one frame costs.")] = 5,
) -> None:
    """Draw learning curves, and estimate what more masks, more raw video or more patients would gain."""
    from monai_surg.studies import Plan

    if "labelled_fraction" in shared.settings:
        raise UserError("A plan varies the labelled fraction itself. Give its values with --labelled.")
    grid = Plan(_fractions(labelled), _fractions(unlabelled_fractions), _fractions(patient_fractions), minutes_per_mask)
    results = shared.study().run(grid.arms(), "plan")
    shared.finish(results, grid.report(results), advice=list(map(asdict, grid.advise(results))))


app.command()(rank)


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UserError(f"--arm {text} cannot be read ({error}). Write it like 'method=supervised seed=1'.") from error


def _values(text: str) -> list[str]:
    """Turn `id=a,[b,c]` into `id=a` and `id=[b,c]`."""
    key, equals, values = text.partition("=")
    if not equals or not values.strip(", "):
        raise UserError(f"--vary {text} has no values. Write it as --vary {key}=A,B.")
    return [f"{key}={value.strip()}" for value in re.findall(r"(?:\[[^\]]*\]|[^,])+", values) if value.strip()]


def _fractions(text: str) -> list[float]:
    try:
        return [float(item[:-1]) / 100 if item.endswith("%") else float(item) for item in split_names(text)]
    except ValueError as error:
        raise UserError(f"'{text}' is not a list of fractions. Write it like 0.02,0.1,1.") from error
