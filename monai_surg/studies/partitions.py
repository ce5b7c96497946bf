"""Which patients a study scores, and which choose its checkpoints and thresholds. They are never the same."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from monai_surg.data.catalogue import Catalogue, Record
from monai_surg.data.patients.splits import assign_splits, hold_out, shuffled
from monai_surg.errors import UserError


@dataclass(frozen=True)
class Partition:
    """One division of the patients.

    Attributes:
        fold: its number from 1, or None where the data's validation patients are scored.
        set_aside: frames of training patients that are not trained on, but choose checkpoints and thresholds.
        settings: what tells a bundle of it.
    """

    fold: int | None
    scored: tuple[Record, ...]
    set_aside: tuple[Record, ...]
    settings: Mapping[str, Any]


def partitions(
    catalogue: Catalogue, settings: Mapping[str, Any], *, folds: int | None = None, set_aside: float = 0
) -> list[Partition]:
    """Divide the patients once, or into `folds`, where 0 leaves one patient out at a time. Test patients stay out.

    Args:
        settings: the study's, of which `classes`, `split_seed`, `val_patients` and `test_patients` matter.
        set_aside: the share of the training patients to set aside. With none, nothing is chosen on any patient.
    """
    if not 0 <= set_aside < 1:
        raise UserError(f"A share of {set_aside:g} cannot be set aside. Give one from 0 to below 1, such as 0.2.")
    seed, catalogue = settings.get("split_seed", 0), hold_out(catalogue, settings.get("test_patients"))
    if folds is None:
        catalogue = assign_splits(catalogue, seed=seed, val_patients=settings.get("val_patients"))
    records = catalogue.records
    test = {record.patient for record in records if record.split == "test"}
    wanted = set(catalogue.find_classes(settings.get("classes")))
    annotated = [r for r in records if r.mask and wanted & set(r.mask.covers) and r.patient not in test]
    patients = shuffled({record.patient for record in annotated}, seed)
    if folds is None:
        groups = [{record.patient for record in annotated if record.split == "val"}]
    elif 2 <= (count := folds or len(patients)) <= len(patients):
        groups = [set(patients[start::count]) for start in range(count)]
    else:
        raise UserError(f"{len(patients)} patients cannot make {count} folds. Give from 2 folds to one for each.")

    def frames(group: Collection[str]) -> tuple[Record, ...]:
        return tuple(record for record in annotated if record.patient in group)

    divided = []
    for fold, scored in enumerate(groups, 1):
        training = [patient for patient in patients if patient not in scored]
        aside = training[: max(round(set_aside * len(training)), 1)] if set_aside else []
        if not scored or len(training) <= len(aside):
            raise UserError(
                f"{len(patients)} patients with masks are too few to train on some, score others"
                f"{' and set more aside' * bool(set_aside)}. Outline frames of more patients."
            )
        told: dict[str, Any] = {"val_patients": sorted(aside or scored)}
        told["test_patients"] = sorted(test | scored if aside else test) or None
        if not aside:
            told["select_checkpoint"] = False
        divided.append(Partition(None if folds is None else fold, frames(scored), frames(aside), told))
    return divided
