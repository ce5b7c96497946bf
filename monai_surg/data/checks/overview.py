"""Everything that `monai-surg check` reports about some data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from monai_surg.data.catalogue import Catalogue, Record
from monai_surg.data.checks.contact_sheet import write_contact_sheet
from monai_surg.data.checks.findings import examine
from monai_surg.data.intervals import Intervals, read_exclusions
from monai_surg.data.loading import Data, inspect_catalogue
from monai_surg.data.patients.splits import assign_splits, by_patient
from monai_surg.data.unlabelled import read_unlabelled, without_patients
from monai_surg.errors import collecting, some_of

_SPLITS = ("train", "val", "test")
_UNKNOWN = "(unknown)"


def check_data(
    data: Data,
    *,
    unlabelled: Path | None = None,
    exclude: Path | None = None,
    classes: str | Sequence[str] | None = None,
    sheet: Path | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Read every frame and mask, and return the figures and every problem, in a form that JSON can hold.

    Args:
        data: the path of each data set.
        unlabelled: videos and frames to search for copies of held-out frames.
        exclude: a table of the times in the videos to leave out.
        classes: those to count and draw.
        sheet: where to draw a contact sheet.
        options: those of `read_catalogue`.
    """
    catalogue, problems = inspect_catalogue(data, classes=classes, **options)
    wanted = catalogue.classes
    with collecting(problems):
        wanted = catalogue.find_classes(classes)
    catalogue = replace(_split(catalogue), notes=catalogue.notes) if problems else _split(catalogue)
    raw: list[Record] = []
    unread: list[str] = []
    if unlabelled:
        with collecting(problems):
            raw = read_unlabelled(unlabelled, catalogue=catalogue, notes=unread)
    roster = catalogue.roster
    assert roster
    table = roster.write_table((*catalogue.records, *raw))
    intervals = Intervals(())
    if exclude:
        with collecting(problems):
            intervals = read_exclusions(exclude, (*catalogue.records, *raw))
    every_raw = intervals.outside(raw)
    raw, notes = without_patients(every_raw, catalogue.held_out_patients())
    catalogue = replace(catalogue, records=intervals.outside(catalogue.records))
    findings = examine(catalogue, every_raw, excluded=intervals)

    labelled = [record for record in catalogue.records if record.name in findings.pixels]
    splits = {split: [record for record in catalogue.records if record.split == split] for split in _SPLITS}
    training, validation = (by_patient(r for r in splits[split] if r.mask) for split in ("train", "val"))
    if not problems and not validation and len(training) > 1:
        notes.append("No validation patient has masks. To train, name some under 'val', or pass --all-patients.")
    elif not problems and not (training and validation):
        alone = "Only one patient has masks" if len(by_patient(labelled)) < 2 else "No training patient has masks"
        notes.append(f"{alone}. That is enough to score a model; to train one, outline frames of a further patient.")
    figures = {name: _class_figures(name, labelled, findings.pixels) for name in wanted}
    if absent := [name for name in wanted if not figures[name]["frames"]["train"]]:
        notes.append(f"No training mask shows {some_of(absent, 6)}. Choose the classes to train with --classes.")
    if lonely := [name for name in wanted if figures[name]["patients"] == 1 < len(by_patient(labelled))]:
        notes.append(f"Only one patient shows {some_of(lonely, 6)}, so no score for it can be trusted.")
    if findings.blank:
        notes.append(f"{findings.blank} frame(s) are black or blank.")
    drawn = sheet and write_contact_sheet(sheet, catalogue, wanted, findings.pixels)
    return {
        "format_version": 1,
        "layout": catalogue.layout,
        "patients": len(by_patient(catalogue.records)),
        "frames": len(catalogue.records),
        "masks": sum(bool(record.mask) for record in catalogue.records),
        "unlabelled_frames": len(raw),
        "sizes": {f"{width}x{height}": count for (height, width), count in findings.sizes.most_common()},
        "splits": {
            split: {"patients": list(by_patient(some)), "frames": len(some), "masks": sum(bool(r.mask) for r in some)}
            for split, some in splits.items()
        },
        "inferred_from": roster.sources(catalogue.records),
        "patient_table": str(table),
        "classes": figures,
        "notes": [*catalogue.notes, *unread, *notes],
        "problems": list(dict.fromkeys(problems + findings.problems)),
        "contact_sheet": str(sheet) if drawn else None,
    }


def _split(catalogue: Catalogue) -> Catalogue:
    """Split as training would, going past what has been reported: a patient in two splits keeps the first."""
    first = {record.patient: record.split for record in reversed(catalogue.records) if record.split}
    records = (
        record
        if record.patient and record.split == first.get(record.patient)
        else replace(record, patient=record.patient or _UNKNOWN, split=first.get(record.patient))
        for record in catalogue.records
    )
    return assign_splits(replace(catalogue, records=tuple(records)))


def _class_figures(name: str, labelled: list[Record], pixels: dict[str, dict[str, int]]) -> dict[str, Any]:
    showing = [record for record in labelled if name in pixels[record.name]]
    frames = Counter(record.split for record in showing)
    return {
        "patients": len(by_patient(showing)),
        "frames": {split: frames[split] for split in _SPLITS},
        "annotated_frames": sum(name in record.mask.covers for record in labelled if record.mask),
        "pixels": sum(pixels[record.name][name] for record in showing),
    }
