"""The split that a user writes down: `split.json`, or a table with the columns `patient` and `split`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from monai_surg.data.catalogue import Record
from monai_surg.data.patients.names import core_name, patient_key, split_named
from monai_surg.data.patients.table import split_in, split_table
from monai_surg.data.reading.layout import Reading, entries, named
from monai_surg.data.tables import read_document
from monai_surg.errors import UserError, some_of, suggest


def apply_split_file(
    records: Sequence[Record], root: Path, reading: Reading, *, typed: bool
) -> tuple[list[Record], dict[str, str]]:
    """Return the records with the splits that the data set's split file gives, and those splits by patient.

    A name in the file is a patient's, or that of a folder or video of theirs. One that is neither is kept too: it
    may be a test patient who has no frames yet.

    Args:
        typed: whether a person wrote the file. An unknown name beside a patient who is left out is then a problem.
    """
    paths = [*named(root, "split.json", "splits.json"), *filter(split_table, entries(root))]
    if not paths:
        return list(records), {}
    path, meant = paths[0], _patients_by_name(records)
    if paths[1:]:
        reading.problems.append(f"{path} and {paths[1].name} each hold a split. Keep one.")
    placed: dict[str, tuple[str, str]] = {}
    absent = {}
    for key, (name, split) in read_split_file(path).items():
        if not (patients := meant.get(key) or meant.get(patient_key(core_name(name)))):
            absent[name] = split
        for patient in patients or ():
            if (first := placed.setdefault(patient, (name, split)))[1] != split:
                reading.problems.append(
                    f"{path} puts '{first[0]}' in '{first[1]}' and '{name}' in '{split}', but both are patient "
                    f"'{patient}'. Keep them in one split or, if they are two people, say so in patients.csv."
                )
    splits = {patient: split for patient, (_, split) in placed.items()}
    unlisted = sorted({r.patient for r in records if r.mask and not r.split and r.patient not in splits} - {""})
    if typed and absent and unlisted:
        reading.problems += [
            f"{path} names '{name}', who has no frames, and leaves out {some_of(unlisted)}."
            f"{suggest(name, unlisted)} Correct the name, or list every patient."
            for name in absent
        ]
    elif absent:
        reading.notes.append(f"{path} names patients who have no frames: {some_of(list(absent))}.")
    elif unlisted and "val" in splits.values():
        reading.notes.append(f"{path} leaves out {some_of(unlisted)}, who count as training patients.")
    elif unlisted:
        reading.notes.append(f"{path} names no validation patient, so they are drawn from {some_of(unlisted)}.")
    return [replace(r, split=splits[r.patient]) if r.patient in splits else r for r in records], absent | splits


def read_split_file(path: Path) -> dict[str, tuple[str, str]]:
    """Return each listed patient's name and split, by `patient_key`."""
    rows = split_table(path)
    pairs = [(row["patient"], split) for row in rows if (split := split_in(row))] if rows else _listed(path)
    listed: dict[str, tuple[str, str]] = {}
    for name, split in pairs:
        if (first := listed.setdefault(patient_key(name), (name, split))[1]) != split:
            raise UserError(f"{path} puts patient '{name}' in both '{first}' and '{split}'. Keep each in one split.")
    return listed


def _listed(path: Path) -> Iterator[tuple[str, str]]:
    document = read_document(path)
    sections = document.items() if isinstance(document, dict) else [("", document)]
    found = False
    for section, names in sections:
        split = split_named(section)
        if section and not split and not isinstance(names, list | dict) and not split_named(str(names)):
            continue  # a version, a seed or a comment
        if isinstance(names, dict) and not split and not any(map(split_named, names)):
            continue
        names = [names] if isinstance(names, str | int) else names or []
        if not split or not isinstance(names, list) or not all(isinstance(name, str | int) for name in names):
            raise _not_a_split(path, section)
        found = True
        yield from ((str(name), split) for name in names)
    if document and not found:
        raise _not_a_split(path, "")


def _not_a_split(path: Path, section: str) -> UserError:
    return UserError(
        f"{path} is not a split by patient{f' ({section})' * bool(section)}. "
        'Write it like {"train": ["a", "b"], "val": ["c"]}.'
    )


def _patients_by_name(records: Sequence[Record]) -> dict[str, set[str]]:
    """The patients whom each key could mean. A patient's own name comes before a folder's or a video's."""
    own, other = defaultdict(set), defaultdict(set)
    for folders, patient in {(record.name.rpartition("/")[0], record.patient) for record in records if record.patient}:
        own[patient_key(patient)].add(patient)
        for name in filter(None, (core_name(patient), *folders.split("/"))):
            other[patient_key(name)].add(patient)
    return other | own
