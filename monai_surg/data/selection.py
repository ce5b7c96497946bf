"""Which frames a run trains on, which it is scored on, and which it must never see."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from monai_surg.data.catalogue import Catalogue, Record
from monai_surg.data.checks.findings import check_for_training
from monai_surg.data.checks.frame_hashes import FrameHashes
from monai_surg.data.checks.leaks import HeldOutFrames
from monai_surg.data.checks.signatures import describe_frame, hash_signatures
from monai_surg.data.hashing import digest, file_digest
from monai_surg.data.intervals import Intervals, read_exclusions
from monai_surg.data.loading import read_catalogue
from monai_surg.data.masks import mask_digest
from monai_surg.data.patients.splits import assign_splits, by_patient, hold_out, shuffled, take_fraction
from monai_surg.data.unlabelled import read_unlabelled, without_patients
from monai_surg.errors import UserError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Selection:
    """The data of one run.

    Args:
        classes: those that the model is trained for.
        labelled: the training frames with masks.
        unlabelled: the pool of training frames that are used without masks.
        validation: the validation patients' frames with masks.
        test: the test patients' frames with masks.
        held_out: every frame of the validation and test patients, with or without a mask.
        pixels: for each labelled record's name, the pixel count of each class that it shows.
        merged: whether the model has one output for all of `classes`.
        excluded: the times in the videos that are not used.
        hashes: for the name of each record that has been read so far, its perceptual hash.
    """

    classes: tuple[str, ...]
    labelled: tuple[Record, ...]
    unlabelled: tuple[Record, ...]
    validation: tuple[Record, ...]
    test: tuple[Record, ...]
    held_out: tuple[Record, ...]
    pixels: Mapping[str, Mapping[str, int]]
    merged: bool = False
    excluded: Intervals | None = None
    hashes: dict[str, bytes] = field(default_factory=dict, compare=False, repr=False)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the frames, the masks and their roles that holds nothing of their names."""
        return digest(
            self.classes,
            *(
                sorted(
                    digest(
                        file_digest(r.image),
                        r.frame,
                        r.mask and mask_digest(r.mask),
                        *filter(None, [r.crop and str(r.crop)]),
                    )
                    for r in records
                )
                for records in (self.labelled, self.unlabelled, self.validation)
            ),
        )

    def refuse_copy(self, record: Record, pixels: np.ndarray) -> None:
        """Refuse a frame that is a copy of a validation or test frame, and remember the hash of any other."""
        signatures, flat = describe_frame(pixels)
        if leak := self._held_out.find(record, signatures):
            raise UserError(leak.message())
        if len(signatures) and not flat:
            self.hashes.setdefault(record.name, hash_signatures(signatures[:1]).tobytes())

    def frame_hashes(self) -> FrameHashes:
        """The frames that have been read and all the videos, for the run to know them again."""
        splits = {"train": (*self.labelled, *self.unlabelled), "val": self.validation, "test": self.test}
        return FrameHashes.of(splits, self.hashes)

    @cached_property
    def _held_out(self) -> HeldOutFrames:
        return HeldOutFrames(self.held_out, excluded=self.excluded)

    def catalogue(self) -> Catalogue:
        return Catalogue((*self.labelled, *self.validation, *self.test, *self.unlabelled), self.classes, "run")


def select_data(
    dataset_dir: str | Path | Sequence[str | Path],
    *,
    unlabelled_dir: str | Path | None = None,
    classes: str | Sequence[str] | None = None,
    merged: bool = False,
    labelled_fraction: float = 1.0,
    unlabelled_fraction: float = 1.0,
    patient_fraction: float = 1.0,
    fixed_pool: bool = False,
    val_patients: Sequence[str] | None = None,
    test_patients: Sequence[str] | None = None,
    all_patients: bool = False,
    unlabelled_rate: float = 1.0,
    exclude: str | Path | None = None,
    seed: int = 0,
    split_seed: int = 0,
    options: Mapping[str, Any] | None = None,
) -> Selection:
    """Read, split and check the data, and draw the fractions.

    Args:
        merged: whether the model has one output for all of `classes`. A mask must then cover them all to be used.
        labelled_fraction: of each training patient's masks. Frames that lose theirs join the unlabelled pool.
        unlabelled_fraction: of that whole pool.
        patient_fraction: of the training patients. The others are not used at all.
        fixed_pool: put every training frame in the pool, so that it does not change with `labelled_fraction`.
        val_patients: in place of the data's own validation patients, who are then trained on.
        test_patients: kept out of training, validation and the pool, besides the data's own.
        all_patients: train on every patient outside the test set, and leave the validation set empty.
        unlabelled_rate: frames a second taken from unlabelled video.
        exclude: a CSV of the times in the videos that are kept out of the pool.
        options: passed to `read_catalogue`.
    """
    catalogue = read_catalogue(dataset_dir, classes=classes, **(options or {}))
    catalogue = assign_splits(hold_out(catalogue, test_patients), seed=split_seed, val_patients=val_patients)
    if all_patients:
        if val_patients:
            raise UserError("--all-patients leaves nobody to validate on. Leave out either it or val_patients.")
        catalogue = assign_splits(catalogue, val_patients=())
    wanted = catalogue.find_classes(classes)
    held_out = catalogue.held_out_patients()
    notes = list(catalogue.notes)
    raw = []
    if unlabelled_dir:
        raw = read_unlabelled(Path(unlabelled_dir), rate=unlabelled_rate, catalogue=catalogue, notes=notes)
    intervals = read_exclusions(Path(exclude), (*catalogue.records, *raw)) if exclude else Intervals(())
    every_raw = [replace(record, name=f"unlabelled/{record.name}") for record in intervals.outside(raw)]
    raw, left_out = without_patients(every_raw, held_out)
    catalogue = replace(catalogue, records=intervals.outside(catalogue.records), notes=(*notes, *left_out))
    unseen = tuple(record for record in catalogue.records if record.split != "train")
    findings = check_for_training(catalogue, every_raw, intervals)
    pixels = findings.pixels

    enough = all if merged else any
    annotated = [r for r in catalogue.records if r.mask and enough(name in r.mask.covers for name in wanted)]
    patients = shuffled({record.patient for record in annotated} - held_out, seed)
    dropped = set(patients[max(round(patient_fraction * len(patients)), 1) :])
    unused = held_out | dropped
    labelled = take_fraction([r for r in annotated if r.patient not in unused], labelled_fraction, seed)
    taken = set() if fixed_pool else {record.name for record in labelled}
    pool = [replace(r, mask=None) for r in catalogue.records if r.patient not in unused and r.name not in taken]
    pool = [*intervals.outside(pool), *(record for record in raw if record.patient not in dropped)]
    validation, test = ([record for record in annotated if record.split == split] for split in ("val", "test"))
    where = dataset_dir if isinstance(dataset_dir, str | Path) else ", ".join(map(str, dataset_dir))
    if not validation and not all_patients and len(by_patient(labelled)) > 1:
        cause = "val_patients is empty" if val_patients is not None else f"In {where}, no validation patient has masks"
        raise UserError(
            f"{cause}. Name some under 'val' in split.json or with --set val_patients=NAME, "
            "or pass --all-patients to train without validation."
        )
    if not labelled or not (validation or all_patients):
        raise UserError(
            f"{where} has masks for {len(by_patient(labelled))} training and {len(by_patient(validation))} "
            "validation patients. A model is scored on a patient it has not seen: outline frames of at least two."
        )
    absent = [name for name in wanted if not any(name in pixels[record.name] for record in labelled)]
    present = tuple(name for name in wanted if name not in absent)
    if absent:
        problem = f"No training mask in {where} shows {', '.join(absent)}."
        if classes is not None or not present:
            other = f", or set classes to {','.join(present)}" if present else ""
            raise UserError(f"{problem} Outline some frames that do{other}.")
        logger.warning(f"{problem} The model is trained for the other classes.")
    unlabelled = take_fraction(pool, unlabelled_fraction, seed)
    return Selection(
        present,
        tuple(labelled),
        tuple(unlabelled),
        tuple(validation),
        tuple(test),
        unseen,
        pixels,
        merged,
        intervals,
        findings.hashes,
    )
