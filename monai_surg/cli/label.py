"""`monai-surg label`, `label-install`, `label-import` and `label-next`."""

import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from monai_surg.cli import training_options as options
from monai_surg.cli.data_options import DataOptions, parse_data_options
from monai_surg.cli.options import Device, Json, Trust
from monai_surg.data.catalogue import split_names
from monai_surg.files import require_vacant
from monai_surg.label.strategy import DEFAULT_STRATEGY, Strategy

logger = logging.getLogger(__name__)

StudiesFolder = Annotated[Path, typer.Argument(metavar="STUDIES", help="The folder of frames, labels and models.")]
Model = Annotated[Path | None, typer.Option("--run", metavar="RUN", help="A trained run or an export to start from.")]


def label(
    folder: StudiesFolder,
    run: Model = None,
    classes: options.Classes = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    bundle: Annotated[str | None, typer.Option(help="By default the served run's, or surgical_anatomy.")] = None,
    minutes: options.Minutes = None,
    steps: options.Steps = None,
    paper: options.Paper = None,
    device: Device = "auto",
    overrides: options.Overrides = None,
    allow_host: Annotated[list[str] | None, typer.Option(help="Another name for this server. Repeatable.")] = None,
    trust: Trust = False,
) -> None:
    """Start MONAI Label: outline frames, train, correct the proposals, and get the most useful frame next."""
    from monai_surg.engines.workflow.bundles import DEFAULT_BUNDLE
    from monai_surg.label.models import Models, TrainingSetup
    from monai_surg.label.server.serve import serve
    from monai_surg.label.store import Store

    studies = Store(folder)
    studies.require_frames()
    models = Models(studies.folder, run)
    settings = options.bundle_settings(overrides, max_minutes=minutes, max_steps=steps, device=device)
    bundle = bundle or (models.served and models.served.training.get("bundle")) or DEFAULT_BUNDLE
    setup = TrainingSetup(bundle, options.is_quick(paper, settings["device"]), settings)
    serve(studies, models, setup, classes=split_names(classes or ()), port=port, hosts=allow_host or (), trust=trust)


def label_install() -> None:
    """Install MONAI Label into this environment, without the requirements that would break it."""
    from monai_surg.label.install import install

    install()
    logger.info("MONAI Label is installed. Next: monai-surg label-import VIDEOS STUDIES")


def label_import(
    source: Annotated[Path, typer.Argument(metavar="VIDEOS", help="A video, or a folder of videos or of patients.")],
    folder: StudiesFolder,
    count: Annotated[int, typer.Option(min=1, max=5000, help="The most frames to take of each patient.")] = 40,
    patient: Annotated[str | None, typer.Option(help="All the files are of this one patient.")] = None,
    exclude: Annotated[Path | None, typer.Option(metavar="CSV", help="Take no frame from these times.")] = None,
    as_json: Json = False,
) -> None:
    """Add varied, sharp and lit frames of each operation to a studies folder."""
    from monai_surg.data.intervals import read_intervals
    from monai_surg.label.importing import import_frames
    from monai_surg.label.store import Store

    intervals = read_intervals(exclude) if exclude else None
    done = import_frames(source, Store(folder), count=count, patient=patient, exclude=intervals)
    if as_json:
        print(json.dumps(asdict(done), indent=2))
    else:
        counts = ", ".join(f"{name} {added}" for name, added in done.frames.items())
        logger.info(f"New frames in {folder}, by patient: {counts}.")
    for problem in done.problems:
        logger.error(f"Error: {problem}")
    if done.problems:
        raise typer.Exit(1)


def label_next(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A studies folder, or a data set in any layout.")],
    run: Model = None,
    count: Annotated[int, typer.Option(min=1, help="How many frames to list.")] = 12,
    unlabelled: options.Unlabelled = None,
    strategy: Annotated[Strategy, typer.Option(help="How to choose.")] = DEFAULT_STRATEGY,
    seed: Annotated[int | None, typer.Option(min=0, help="For the random strategy.")] = None,
    out: Annotated[Path | None, typer.Option(help="A new folder for the frames and next.csv.")] = None,
    device: Device = "auto",
    trust: Trust = False,
    data_options: DataOptions = None,
    as_json: Json = False,
) -> None:
    """List the frames that are most useful to label next, to outline in any tool."""
    from monai_surg.label.suggestions import describe_frame, save_frame, suggest_frames

    if out:
        require_vacant(out)
    frames = suggest_frames(
        data,
        count=count,
        run=run,
        unlabelled=unlabelled,
        strategy=strategy,
        seed=seed,
        device=device,
        trust=trust,
        options=parse_data_options(data_options),
    )
    rows = [describe_frame(rank, frame) for rank, frame in enumerate(frames, 1)]
    print(json.dumps(rows, indent=2) if as_json else "\n".join(row["name"] for row in rows))
    if out:
        import pandas as pd

        from monai_surg.data.tables import write_csv

        for frame in frames:
            save_frame(frame.record, out)
        write_csv(out / "next.csv", pd.DataFrame(rows).astype({"frame": "Int64"}))
