"""Splits by patient, and seeded nested fractions within a patient."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from monai_surg.data.catalogue import Catalogue, Record
from monai_surg.data.identity import digest
from monai_surg.errors import UserError, suggest

_PATIENTS_FOR_A_TEST_SET = 10


def by_patient(records: Iterable[Record]) -> dict[str, list[Record]]:
    """Group records, keeping their order."""
    groups = defaultdict(list)
    for record in records:
        groups[record.patient].append(record)
    return dict(groups)


def shuffled(names: Iterable[str], seed: int) -> list[str]:
    """Order names by the seed alone, so that adding one does not reorder the others."""
    return sorted(names, key=lambda name: digest(seed, name))


def assign_splits(catalogue: Catalogue, *, seed: int = 0, val_patients: Sequence[str] | None = None) -> Catalogue:
    """Give every record a split, by patient.

    The data's own split is kept. Without one, ten or more labelled patients are split 60/20/20, and fewer into
    training and validation. `val_patients` replaces the validation set; the data's own test patients stay out.
    """
    labelled = list(by_patient(record for record in catalogue.records if record.mask))
    splits: dict[str, str] = {}
    for record in catalogue.records:
        if record.split and splits.setdefault(record.patient, record.split) != record.split:
            raise UserError(
                f"Patient '{record.patient}' is in both '{splits[record.patient]}' and '{record.split}' "
                f"({record.image}). Keep each patient in one split."
            )
    if val_patients is not None:
        for patient in val_patients:
            if patient not in labelled:
                raise UserError(f"val_patients names '{patient}', who has no masks.{suggest(patient, labelled)}")
        splits = {patient: split for patient, split in splits.items() if split == "test"}
        splits |= dict.fromkeys(val_patients, "val")
    elif "val" not in splits.values():
        free = shuffled((patient for patient in labelled if splits.get(patient) != "test"), seed)
        fifth = max(round(len(free) / 5), 1) if len(free) > 1 else 0
        if not splits and len(free) >= _PATIENTS_FOR_A_TEST_SET:
            splits |= dict.fromkeys(free[fifth : 2 * fifth], "test")
        splits |= dict.fromkeys(free[:fifth], "val")
    records = tuple(replace(record, split=splits.get(record.patient, "train")) for record in catalogue.records)
    return replace(catalogue, records=records)


def take_fraction(records: Sequence[Record], fraction: float, seed: int) -> list[Record]:
    """Keep `fraction` of each patient's frames, and at least one unless it is 0. Larger fractions hold smaller ones."""
    if fraction in (0, 1):
        return list(records) if fraction else []
    kept: set[str] = set()
    for frames in by_patient(records).values():
        kept.update(shuffled((record.name for record in frames), seed)[: max(round(fraction * len(frames)), 1)])
    return [record for record in records if record.name in kept]
