"""Splits by patient, and seeded nested fractions within a patient."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from monai_surg.data.catalogue import Catalogue, Record, split_names
from monai_surg.data.hashing import digest
from monai_surg.data.options import how_to_set
from monai_surg.data.patients.names import find_patient
from monai_surg.errors import UserError, refuse, some_of, suggest

_PATIENTS_FOR_A_TEST_SET = 10
_RUN_LENGTH = 32  # sampled frames that share one seek into a video
_GOLDEN_RATIO = (1 + 5**0.5) / 2  # the fractions of its multiples fill 0 to 1 evenly, however many are taken


def by_patient(records: Iterable[Record]) -> dict[str, list[Record]]:
    """Group records, keeping their order."""
    groups = defaultdict(list)
    for record in records:
        groups[record.patient].append(record)
    return dict(groups)


def in_turns(records: Iterable[Record]) -> list[Record]:
    """Order records so that each patient's first comes before anyone's second, and so on."""
    return [record for turn in zip_longest(*by_patient(records).values()) for record in turn if record]


def shuffled(names: Iterable[str], seed: int) -> list[str]:
    """Order names by the seed alone, so that adding one does not reorder the others."""
    return sorted(names, key=lambda name: digest(seed, name))


def split_conflicts(records: Iterable[Record]) -> list[str]:
    """Return a message for each patient whom the data puts in two splits."""
    first: dict[str, Record] = {}
    conflicts: dict[str, str] = {}
    for record in records:
        if record.split and (other := first.setdefault(record.patient, record)).split != record.split:
            way_out = (
                f"set {how_to_set('split', 'new')} to draw a new split by patient"
                if other.source == record.source
                else f"set {how_to_set('same_names', 'different_patients')} if they are two people"
            )
            conflicts.setdefault(
                record.patient,
                f"Patient '{record.patient}' is in both '{other.split}' ({other.where}) and '{record.split}' "
                f"({record.where}). Keep each patient in one split, or {way_out}.",
            )
    return list(conflicts.values())


def assign_splits(catalogue: Catalogue, *, seed: int = 0, val_patients: Sequence[str] | None = None) -> Catalogue:
    """Give every record a split, by patient.

    Each data set's own split is kept. Without one, ten or more labelled patients are split 60/20/20, and fewer into
    training and validation. A patient whom the user wrote down for training is never drawn for validation.
    `val_patients` replaces the validation set, even when it is empty; the data's other test patients stay out.
    """
    refuse(split_conflicts(catalogue.records))
    own = {record.patient: record.split for record in catalogue.records if record.split}
    labelled = by_patient(record for record in catalogue.records if record.mask)
    if val_patients is not None:
        splits = {patient: split for patient, split in own.items() if split == "test"}
        splits |= dict.fromkeys(_find("val_patients", val_patients, list(labelled), "has no masks"), "val")
    else:
        sources = defaultdict(list)
        for patient, frames in labelled.items():
            sources[frames[0].source].append(patient)
        splits = dict(own)
        for patients in sources.values():
            splits |= _draw(patients, own, catalogue.written_splits, seed)
        if "val" not in map(splits.get, labelled):  # each data set is one patient
            splits |= _draw(list(labelled), splits, catalogue.written_splits, seed)
    notes = catalogue.notes
    if val_patients is None and (
        moved := [p for p, split in splits.items() if (own.get(p), split) == ("train", "val")]
    ):
        notes += (f"The data has no validation set, so {some_of(sorted(moved))} of its training patients form one.",)
    records = tuple(replace(record, split=splits.get(record.patient, "train")) for record in catalogue.records)
    return replace(catalogue, records=records, notes=notes)


def hold_out(catalogue: Catalogue, test_patients: Sequence[str] | None) -> Catalogue:
    """Make these patients test patients, besides the data's own."""
    test = set(_find("test_patients", test_patients or (), list(by_patient(catalogue.records)), "is not in the data"))
    records = tuple(replace(r, split="test") if r.patient in test else r for r in catalogue.records)
    return replace(catalogue, records=records)


def _find(setting: str, names: Sequence[str], patients: list[str], otherwise: str) -> list[str]:
    found = []
    for name in split_names(str(names) if isinstance(names, int) else names):
        if (patient := find_patient(name, patients)) is None:
            raise UserError(f"{setting} names '{name}', who {otherwise}.{suggest(name, patients)}")
        found.append(patient)
    return found


def _draw(patients: list[str], own: dict[str, str], written: Mapping[str, str], seed: int) -> dict[str, str]:
    """Return the held-out patients that a data set needs besides its own."""
    stated = {own.get(patient) for patient in patients} - {None}
    free = shuffled((patient for patient in patients if own.get(patient) != "test"), seed)
    if "val" in stated or len(free) < 2:
        return {}
    fifth = max(round(len(free) / 5), 1)
    free = [patient for patient in free if patient not in written]
    test = free[fifth : 2 * fifth] if not stated and len(free) >= _PATIENTS_FOR_A_TEST_SET else []
    return dict.fromkeys(free[:fifth], "val") | dict.fromkeys(test, "test")


def take_fraction(records: Sequence[Record], fraction: float, seed: int) -> list[Record]:
    """Keep `fraction` of each patient's frames, and at least one unless it is 0. Larger fractions hold smaller ones."""
    if not 0 <= fraction <= 1:
        raise UserError(f"A fraction of the data cannot be {fraction}. Give a number from 0 to 1, such as 0.1 for 10%.")
    if fraction in (0, 1):
        return list(records) if fraction else []
    kept: set[str] = set()
    for frames in by_patient(records).values():
        kept.update(shuffled((record.name for record in frames), seed)[: max(round(fraction * len(frames)), 1)])
    return [record for record in records if record.name in kept]


def evenly(total: int, most: int) -> list[int]:
    """At most `most` of the indices below `total`, evenly spaced from the first to the last."""
    return np.linspace(0, total - 1, min(total, most)).round().astype(int).tolist()


def spread_runs(records: Iterable[Record], most: float = math.inf) -> list[list[Record]]:
    """Cut each patient's records into short runs, ordered so that any first few cover all patients and all stages.

    Each patient starts at another point of the operation, or many videos would give nothing but their first seconds.
    The runs end once they hold `most` records.
    """
    ordered = []
    for number, frames in enumerate(by_patient(records).values()):
        runs = [frames[start : start + _RUN_LENGTH] for start in range(0, len(frames), _RUN_LENGTH)]
        halving = sorted(range(len(runs)), key=lambda index: f"{index:032b}"[::-1])
        first = int(len(runs) * (0.5 + number * _GOLDEN_RATIO))
        ordered += [(turn, runs[(first + index) % len(runs)]) for turn, index in enumerate(halving)]
    runs = [run for _, run in sorted(ordered, key=lambda item: item[0])]
    return runs[: np.searchsorted(np.cumsum([len(run) for run in runs]), most) + 1]
