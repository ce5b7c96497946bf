"""The studies' split by patient. A patient is given a side before any training sees them, and keeps it."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from monai_surg.data.catalogue import Record
from monai_surg.data.patients import patient_key
from monai_surg.data.split_file import read_split_file
from monai_surg.data.splits import shuffled
from monai_surg.errors import UserError
from monai_surg.files import write_json
from monai_surg.label.store import Store

_VALIDATION_SHARE = 0.2


def placed_records(studies: Store) -> list[Record]:
    """The studies' frames, each with its patient's side. Before the first training there are no sides."""
    sides = {key: side for key, (_, side) in _placed(studies).items()}
    return [replace(record, split=sides.get(patient_key(record.patient))) for record in studies.records()]


def extend_split(studies: Store, trained_on: Collection[str] = ()) -> None:
    """Place the patients who have no side yet, so that a fifth of all validate and both sides have labels.

    Args:
        trained_on: the patients whom the served model has learnt from. They cannot validate it or its successors.
    """
    placed, records, labels = _placed(studies), studies.records(), studies.labels().names()
    names = {patient_key(record.patient): record.patient for record in records}
    labelled = Counter(patient_key(record.patient) for record in records if record.name in labels)
    seen = set(map(patient_key, trained_on))
    new = sorted(shuffled(names.keys() - placed.keys(), 0), key=lambda key: (key in seen, labelled[key]))
    sides = {key: side for key, (_, side) in placed.items()}

    for side, order in (("val", [key for key in new if key not in seen]), ("train", new[::-1])):
        if side not in map(sides.get, labelled):
            if first := next((key for key in order if labelled[key] and key not in sides), None):
                sides[first] = side
                continue
            waiting = [name for name, own in placed.values() if own == side]
            whose = "a patient who is new to the served model" if seen and side == "val" else "at least two patients"
            whose = f"a '{side}' patient, such as {waiting[0]}" if waiting else whose
            raise UserError(f"A model is scored on a patient whom it has not seen. First save a label for {whose}.")
    wanted = round(_VALIDATION_SHARE * (len(placed) + len(new)))
    for key in new:
        sides.setdefault(key, "val" if list(sides.values()).count("val") < wanted and key not in seen else "train")
    if new:
        names |= {key: name for key, (name, _) in placed.items()}
        split = {side: sorted(names[key] for key in sides if sides[key] == side) for side in sorted({*sides.values()})}
        write_json(studies.folder / "split.json", split)


def _placed(studies: Store) -> dict[str, tuple[str, str]]:
    path = studies.folder / "split.json"
    return read_split_file(path) if path.exists() else {}
