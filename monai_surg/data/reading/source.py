"""What every layout's reader is given, and the small steps that several of them share."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from monai_surg.data.options import ReadOptions
from monai_surg.data.patients import patient_folder, patient_prefix
from monai_surg.errors import some_of
from monai_surg.media.images import is_hidden, name_below


@dataclass
class Reading:
    """The user's answers, and what there is to tell them.

    Attributes:
        wanted: the classes asked for, which name the masks of a data set that has no names of its own.
        problems: what must be put right before training. A reader carries on past them.
        notes: what was assumed or passed over.
        written_splits: the split that the user wrote down for each patient.
    """

    options: ReadOptions
    wanted: tuple[str, ...] = ()
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    written_splits: dict[str, str] = field(default_factory=dict)


def entries(folder: Path) -> list[Path]:
    """Return what is directly in a folder, sorted, without hidden files."""
    return [folder / name for name in sorted(_names(folder))]


def _names(folder: Path) -> list[str]:
    return [path.name for path in folder.iterdir() if not is_hidden(path.name)] if folder.is_dir() else []


def folders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.is_dir()]


def named(folder: Path, *names: str) -> list[Path]:
    """Return the entries of a folder that have one of these lower-case names, whatever their case, in that order."""
    found = [name for name in _names(folder) if name.lower() in names]
    return [folder / name for name in sorted(found, key=lambda name: names.index(name.lower()))]


def locate(written: str, bases: Iterable[Path]) -> Path:
    """Find a file that a list names, with either kind of slash, below the first of `bases` that has it."""
    text = PureWindowsPath(written).as_posix()
    candidates = [base / text for base in bases]
    return next((path for path in candidates if path.is_file()), candidates[0])


def listed_names(paths: list[Path], base: Path) -> list[str]:
    """Name frames from a list by their paths below `base`, or else below the folder that they all share."""
    whole = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (`resolve` would follow links)
    top = Path(os.path.abspath(base))  # noqa: PTH100
    if not all(path.parts[: len(top.parts)] == top.parts for path in whole):
        top = Path(os.path.commonpath([path.parent for path in whole]))
    names = [name_below(path, top) for path in whole]
    if all(name.lower().startswith("images/") for name in names):
        return [name.partition("/")[2] for name in names]
    return names


def patients_by_name(names: list[str], root: Path, reading: Reading) -> list[str]:
    """Find the patients of an export that does not state them: in folders, or else in file names like `case3_0041`."""
    patients = [patient_folder(name) for name in names]
    prefixes = [patient_prefix(name) for name in names]
    if len(set(patients)) < 2 and all(prefixes):
        patients = prefixes
    if any(patients) and not reading.options.patient_pattern:
        reading.notes.append(f"{root}: the patients are taken from the paths: {some_of(sorted(set(patients) - {''}))}.")
    return patients
