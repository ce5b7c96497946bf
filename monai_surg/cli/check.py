"""`monai-surg check`."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Column, Table

from monai_surg.cli.data_options import CropOption, DataOptions, parse_data_options
from monai_surg.cli.options import Data, Json
from monai_surg.errors import UserError

_SHEET = "contact_sheet"


def check(
    data: Data,
    unlabelled: Annotated[Path | None, typer.Option(help="Videos or frames to search for held-out patients.")] = None,
    exclude: Annotated[Path | None, typer.Option(help="A CSV of times in the videos to leave out.")] = None,
    classes: Annotated[str | None, typer.Option(help="The classes to count and draw, with commas.")] = None,
    sheet: Annotated[
        Path | None,
        typer.Option(help=f"A new .jpg or .png for the contact sheet; {_SHEET}.png in the cache by default."),
    ] = None,
    crop: CropOption = None,
    data_options: DataOptions = None,
    as_json: Json = False,
) -> None:
    """Say what is in the data and what is wrong with it, with a contact sheet and a table of patients."""
    from monai_surg.data.checks.overview import check_data
    from monai_surg.files import cache_folder

    if sheet and (sheet.exists() or sheet.suffix.lower() not in (".jpg", ".jpeg", ".png")):
        raise UserError(f"{sheet} cannot take the contact sheet. Give a .jpg or .png file that does not exist yet.")
    sheet = sheet or cache_folder("checks") / f"{_SHEET}.png"
    options = parse_data_options(data_options, crop)
    report = check_data(data, unlabelled=unlabelled, exclude=exclude, classes=classes, sheet=sheet, **options)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        _show(report)
    if report["problems"]:
        raise typer.Exit(1)


def _show(report: dict[str, Any]) -> None:
    from monai_surg.errors import some_of

    console = Console(markup=False, highlight=False, emoji=False)

    def line(text: str) -> None:
        console.print(text, soft_wrap=True)

    line(f"Layout: {report['layout']}")
    line(f"{report['patients']} patients, {report['frames']:,} frames, {report['masks']:,} masks")
    if report["unlabelled_frames"]:
        line(f"{report['unlabelled_frames']:,} more unlabelled frames")
    line("Sizes: " + some_of([f"{size} ({count:,})" for size, count in report["sizes"].items()], 6))

    splits = Table("Split", *_numbers("Patients", "Frames", "Masks"), "Who", box=None, padding=(0, 2, 0, 0))
    for name, split in report["splits"].items():
        counts = (len(split["patients"]), split["frames"], split["masks"])
        splits.add_row(name, *(f"{count:,}" for count in counts), some_of(split["patients"], 10) or "none")
    columns = _numbers("Patients", "Train frames", "Val", "Test", "Pixels")
    classes = Table(Column("Class", overflow="fold"), *columns, box=None, padding=(0, 2, 0, 0))
    for name, found in report["classes"].items():
        classes.add_row(name, *(f"{n:,}" for n in (found["patients"], *found["frames"].values(), found["pixels"])))
    console.print("", splits, "", classes, "")

    by_source = defaultdict(list)
    for patient, sources in report["inferred_from"].items():
        by_source[" and ".join(sources)].append(patient)
    for source, patients in by_source.items():
        line(f"Patients named by {source}: {some_of(patients, 10)}")
    line(f"Table of files and patients: {report['patient_table']}")
    for note in report["notes"]:
        line(f"Note: {note}")
    if report["contact_sheet"]:
        line(f"Contact sheet: {report['contact_sheet']}")
    for problem in report["problems"]:
        line(f"Problem: {problem}")
    line(f"{len(report['problems'])} problem(s) to put right." if report["problems"] else "No problems found.")


def _numbers(*headings: str) -> list[Column]:
    return [Column(heading, justify="right") for heading in headings]
