"""Settling each frame's patient and split, from a pattern, a table of patients and `split.json`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from monai_surg.data.catalogue import Record
from monai_surg.data.layouts.table import tables
from monai_surg.data.options import how_to_set
from monai_surg.data.patients import patient_key, split_named
from monai_surg.data.reading.frame_lists import split_in
from monai_surg.data.reading.layout import Reading, named
from monai_surg.data.tables import Row, read_document
from monai_surg.data.unlabelled import FRAME_SUFFIXES
from monai_surg.errors import UserError, some_of, suggest
from monai_surg.media.images import suffix_of


def find_patients(
    records: Sequence[Record], root: Path, reading: Reading, *, use_tables: bool, alone: bool
) -> list[Record]:
    """Give every record its patient. Among several data sets, a pattern applies to those that it fits at all."""
    if use_tables:
        records = _from_tables(records, root, reading)
    if pattern := reading.options.patient_pattern:
        patients = [_match(pattern, record) for record in records]
        if alone or any(patients):
            records = [replace(record, patient=patient) for record, patient in zip(records, patients, strict=True)]
    unknown = [record for record in records if not record.patient]
    if unknown and pattern:
        reading.problems.append(
            f"patient_pattern '{pattern.pattern}' does not fit {some_of([record.name for record in unknown])} "
            f"in {root}. Change it so that it finds the patient in every name."
        )
    elif unknown:
        start = re.match(r"([^_/]+)_", unknown[0].name)
        example = f" (which reads '{start[1]}' here)" if start else ""
        reading.problems.append(
            f"Nothing names the patient of {some_of([record.image for record in unknown], 1)}, and a split "
            "must go by patient. Give each patient a folder, add a CSV with the columns image and patient, or set "
            f"{how_to_set('patient_pattern', repr('^([^_]+)_'))}{example}."
        )
    return list(records)


def _match(pattern: re.Pattern[str], record: Record) -> str:
    for text in (record.name, record.name.rpartition("/")[2], record.image.name):
        if found := pattern.search(text):
            return found.groupdict().get("patient") or found[min(pattern.groups, 1)] or ""
    return ""


def _from_tables(records: Sequence[Record], root: Path, reading: Reading) -> Sequence[Record]:
    rows: dict[str, Row] = {}
    for row in (row for some in tables(root, "patient").values() for row in some if row["patient"]):
        written = PureWindowsPath(row["image"])
        text = written.as_posix().casefold().removesuffix(suffix_of(written) * (suffix_of(written) in FRAME_SUFFIXES))
        if patient_key((first := rows.setdefault(text, row))["patient"]) != patient_key(row["patient"]):
            reading.problems.append(
                f"{row.where} gives {row['image']} another patient than '{first['patient']}'. Keep one."
            )
    if not rows:
        return records
    found, missing = [], []
    for record in records:
        parts = record.image.absolute().as_posix().casefold().removesuffix(suffix_of(record.image)).split("/")
        tails = ("/".join(parts[start:]) for start in range(len(parts)))
        if match := next((rows[tail] for tail in tails if tail in rows), None):
            record = replace(record, patient=match["patient"], split=split_in(match) or record.split)
            if match["split"] and record.split and reading.options.split != "new":
                reading.written_splits[record.patient] = record.split
        elif record.patient:
            missing.append(record.name)
        found.append(record)
    if missing:
        reading.notes.append(
            f"{root}: the table of patients lacks {some_of(missing)}, so their paths name the patient."
        )
    return found


def apply_split_file(records: Sequence[Record], root: Path, reading: Reading, *, typed: bool) -> list[Record]:
    """Follow `split.json`, {"train": [patients], "val": [...], "test": [...]}, if the data set has one.

    In a file that somebody `typed`, an unknown name beside a patient who is left out is taken for a slip.
    """
    paths = named(root, "split.json", "splits.json")
    if not paths:
        return list(records)
    path, listed = paths[0], read_split_file(paths[0])
    patients = {patient_key(record.patient): record.patient for record in records}
    strangers = [name for key, (name, _) in listed.items() if key not in patients]
    unlisted = sorted({r.patient for r in records if r.mask and not r.split and patient_key(r.patient) not in listed})
    if typed and strangers and unlisted:
        reading.problems += [
            f"{path} names '{name}', who has no frames, and leaves out {some_of(unlisted)}."
            f"{suggest(name, unlisted)} Correct the name, or remove it."
            for name in strangers
        ]
    elif strangers:
        reading.notes.append(f"{path} names patients who have no frames: {some_of(strangers)}.")
    elif unlisted and "val" in (split for _, split in listed.values()):
        reading.notes.append(f"{path} leaves out {some_of(unlisted)}, who count as training patients.")
    elif unlisted:
        reading.notes.append(f"{path} names no validation patient, so they are drawn from {some_of(unlisted)}.")
    splits = {patient: listed[key][1] for key, patient in patients.items() if key in listed}
    reading.written_splits |= {patients.get(key, name): split for key, (name, split) in listed.items()}
    return [replace(record, split=splits.get(record.patient, record.split)) for record in records]


def read_split_file(path: Path) -> dict[str, tuple[str, str]]:
    """Return each listed patient's name and split, by `patient_key`."""
    document = read_document(path)
    listed: dict[str, tuple[str, str]] = {}
    for section, names in document.items() if isinstance(document, dict) else [("", document)]:
        if not isinstance(names, list) and section and not split_named(section) and not split_named(str(names)):
            continue  # a version, a seed or a comment
        split = split_named(section)
        names = [names] if isinstance(names, str | int) else names or []
        if not split or not all(isinstance(name, str | int) for name in names):
            raise UserError(
                f"{path} is not a split by patient{f' ({section})' * bool(section)}. "
                'Write it like {"train": ["a", "b"], "val": ["c"]}.'
            )
        for name in map(str, names):
            if (first := listed.setdefault(patient_key(name), (name, split))[1]) != split:
                raise UserError(
                    f"{path} puts patient '{name}' in both '{first}' and '{split}'. Keep each in one split."
                )
    return listed
