"""`monai-surg label`, `label-install`, `label-import` and `label-next`."""

import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from monai_surg.cli import training_options as options
from monai_surg.cli.data_options import CropOption, DataOptions, parse_data_options
from monai_surg.cli.options import Device, Json, Trust
from monai_surg.data.catalogue import split_names
from monai_surg.files import require_vacant
from monai_surg.label.strategy import DEFAULT_STRATEGY, Strategy

if TYPE_CHECKING:
    from monai_surg.label.importing import Imported
    from monai_surg.label.store import Store

logger = logging.getLogger(__name__)

StudiesFolder = Annotated[Path, typer.Argument(metavar="STUDIES", help="The folder of frames, labels and models.")]
Model = Annotated[Path | None, typer.Option("--run", metavar="RUN", help="A trained run or an export to start from.")]
Count = Annotated[int, typer.Option(min=1, max=5000, help="The most frames to take of each patient.")]
Exclude = Annotated[Path | None, typer.Option(metavar="CSV", help="Take no frame from these times.")]

_COUNT = 40
_FROM_THE_STUDIES = ("data", "out", "classes", "unlabelled", "exclude", "labelled_fraction", "crop", "data_options")


@options.with_settings(leaving_out=(*_FROM_THE_STUDIES, "seed", "init", "resume"))
def label(
    source: Annotated[Path, typer.Argument(metavar="VIDEOS|STUDIES", help="Videos to import, or a studies folder.")],
    *,
    out: Annotated[Path | None, typer.Option(metavar="STUDIES", help="Where the videos' frames and labels go.")] = None,
    classes: options.Classes = None,
    count: Count = _COUNT,
    exclude: Exclude = None,
    crop: CropOption = None,
    test_patients: Annotated[str | None, typer.Option(help="Patients whom no model may see, with commas.")] = None,
    run: Model = None,
    sam: Annotated[str | None, typer.Option(help="The SAM 2.1 model for clicks: a hub name or a folder.")] = None,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    host: Annotated[
        str, typer.Option(help="This machine's address on a network you trust, for a tablet.")
    ] = "127.0.0.1",
    allow_host: Annotated[list[str] | None, typer.Option(help="Another name for this server. Repeatable.")] = None,
    bundle: Annotated[str | None, typer.Option(help="By default the served run's, or surgical_anatomy.")] = None,
    paper: options.Paper = None,
    settings: dict[str, Any],
    trust: Trust = False,
) -> None:
    """Outline frames by clicking in a browser, while a model learns from them and proposes the next outlines."""
    from monai_surg.data.hashing import digest
    from monai_surg.label.store import Store
    from monai_surg.serving import LocalServer

    studies = Store(out or source)
    with LocalServer(port, name=digest(str(studies.folder)), host=host, aliases=allow_host or ()) as server:
        if out and source.resolve() != studies.folder:
            _report(
                _import(
                    source, studies, exclude, crop, count=count, only_new=not (exclude or crop) and count == _COUNT
                ),
                out,
            )
        studies.require_frames()

        from monai_surg.engines.workflow.bundles import DEFAULT_BUNDLE
        from monai_surg.label.models import Models, TrainingSetup
        from monai_surg.label.server.app import serve

        models = Models(studies.folder, run)
        bundle = bundle or (models.served and models.served.training.get("bundle")) or DEFAULT_BUNDLE
        setup = TrainingSetup(bundle, options.is_quick(paper, settings["device"]), settings)
        serve(
            server,
            studies,
            models,
            setup,
            classes=split_names(classes or ()),
            test_patients=split_names(test_patients or ()),
            sam=sam,
            browser=browser,
            trust=trust,
        )


def label_install() -> None:
    """Install MONAI Label's Python client into this environment, without the requirements that would break it."""
    from monai_surg.label.install import install

    install()
    logger.info("MONAI Label's Python client is installed. The page, 3D Slicer and CVAT do not need it.")


def label_import(
    source: Annotated[Path, typer.Argument(metavar="VIDEOS", help="A video, or a folder of videos or of patients.")],
    folder: StudiesFolder,
    count: Count = _COUNT,
    patient: Annotated[str | None, typer.Option(help="All the files are of this one patient.")] = None,
    exclude: Exclude = None,
    crop: CropOption = None,
    as_json: Json = False,
) -> None:
    """Add varied, sharp and lit frames of each operation to a studies folder."""
    from monai_surg.label.store import Store

    done = _import(source, Store(folder), exclude, crop, count=count, patient=patient)
    _report(done, folder, as_json=as_json)
    if done.problems:
        raise typer.Exit(1)


def _import(source: Path, studies: Store, exclude: Path | None, crop: str | None, **how: Any) -> Imported:
    from monai_surg.data.intervals import read_intervals
    from monai_surg.label.importing import import_frames
    from monai_surg.media.crop import Crop

    intervals = read_intervals(exclude) if exclude else None
    return import_frames(source, studies, exclude=intervals, crop=Crop.parse(crop) if crop else None, **how)


def _report(done: Imported, folder: Path, *, as_json: bool = False) -> None:
    if as_json:
        print(json.dumps(asdict(done), indent=2))
    elif done.frames:
        counts = ", ".join(f"{name} {added}" for name, added in done.frames.items())
        logger.info(f"New frames in {folder}, by patient: {counts}.")
    for problem in done.problems:
        logger.error(f"Error: {problem}")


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
    crop: CropOption = None,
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
        options=parse_data_options(data_options, crop),
    )
    rows = [describe_frame(rank, frame) for rank, frame in enumerate(frames, 1)]
    print(json.dumps(rows, indent=2) if as_json else "\n".join(row["name"] for row in rows))
    if out:
        import pandas as pd

        from monai_surg.data.tables import write_csv

        for frame in frames:
            save_frame(frame.record, out)
        write_csv(out / "next.csv", pd.DataFrame(rows).astype({"frame": "Int64"}))
