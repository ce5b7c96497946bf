"""The studies' split by patient, in `split.json`. A patient takes part in training only once it gives them a side."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import lru_cache

from monai_surg.data.catalogue import Record
from monai_surg.data.patients.names import core_name, patient_key
from monai_surg.data.patients.split_file import read_split_file
from monai_surg.data.patients.splits import shuffled
from monai_surg.errors import UserError, suggest
from monai_surg.files import write_json
from monai_surg.label.classes import read_classes
from monai_surg.label.store import Store, Table, patient_of

_USUAL_SHARE, _LARGEST_SHARE = 1 / 5, 1 / 3  # of the labelled patients, who validate


@lru_cache(maxsize=4096)
def side_key(patient: str) -> str:
    """The form in which patients are placed. Parts of one operation, which older studies hold apart, share it."""
    return patient_key(core_name(patient))


def read_sides(studies: Store) -> dict[str, str]:
    """Each placed patient's side, "train", "val" or "test", by `side_key`."""
    return {side_key(name): side for name, side in _placed(studies).items()}


def placed_records(studies: Store) -> list[Record]:
    """The studies' frames, each with its patient's side, or with None where they have none yet."""
    sides = read_sides(studies)
    return [replace(record, split=sides.get(side_key(record.patient))) for record in studies.records()]


def extend_split(studies: Store, trained_on: Collection[str] = ()) -> None:
    """Place the labelled patients who have no side, so that the validation labels show every class if they can.

    A validation patient who was chosen here joins training when a new one serves better. Nobody else ever moves, so
    no model is scored on a patient whom it, or one before it, has learnt from.

    Args:
        trained_on: the patients whom the served model has learnt from.
    """
    with studies.writing:
        placed, chosen_here = _placed(studies), Table(studies.own / "validation.json")
        sides, values = read_sides(studies), set(read_classes(studies).values())
        shows: dict[str, set[int]] = defaultdict(set)
        counts: Counter[str] = Counter()
        for name, held in studies.labelled().items():
            if sides.get(key := side_key(patient_of(name))) != "test":
                shows[key] |= held & values
                counts[key] += 1
        seen = set(map(side_key, trained_on))
        earlier = {key for key in chosen_here.read() if sides.get(key) == "val"}
        free = [key for key in shuffled(shows, 0) if key not in seen and (key not in sides or key in earlier)]
        fixed = {key for key in shows if sides.get(key) == "val" and key not in earlier}
        validating = _choose(shows, fixed, sorted(free, key=lambda key: (key not in earlier, -counts[key])))
        for side, labelled in (("val", validating), ("train", shows.keys() - validating)):
            if not labelled:
                waiting = [name for name, own in placed.items() if own == side and side_key(name) not in shows]
                whose = (
                    "a patient who is new to the served model" if seen and side == "val" else "at least two patients"
                )
                whose = f"a '{side}' patient, such as {waiting[0]}" if waiting else whose
                raise UserError(f"A model is scored on a patient whom it has not seen. First save a label for {whose}.")
        chosen_here.update(dict.fromkeys(validating - fixed, True))
        _move(studies, {key: "val" if key in validating else "train" for key in shows})


def set_aside(studies: Store, patients: Collection[str], *, test: bool = True, seen: Collection[str] = ()) -> None:
    """Make `patients` test patients, whom neither training nor the choice of model sees, or else free them again.

    Args:
        seen: the patients whom a model has learnt from or was chosen on.
    """
    with studies.writing:
        names, sides = {record.patient for record in studies.records()}, read_sides(studies)
        for patient in patients:
            if (key := side_key(patient)) not in map(side_key, names):
                raise UserError(f"The studies hold no patient '{patient}'.{suggest(patient, names)}")
            if test and key in map(side_key, seen):
                raise UserError(f"A model has already learnt from {patient}, or was chosen on them. Set another aside.")
        keys = [key for key in map(side_key, patients) if test or sides.get(key) == "test"]
        _move(studies, dict.fromkeys(keys, "test" if test else None))


def place(studies: Store, splits: Mapping[str, str]) -> list[str]:
    """Give patients the sides that the user wrote. Return those who already have another, which they keep."""
    with studies.writing:
        sides = read_sides(studies)
        _move(studies, {side_key(name): side for name, side in splits.items() if side_key(name) not in sides})
    return [name for name, side in splits.items() if sides.get(side_key(name), side) != side]


def _choose(shows: Mapping[str, set[int]], fixed: set[str], free: list[str]) -> set[str]:
    """Add to the `fixed` validation patients the `free` ones who show most that is missing. Earlier ones win a tie."""
    chosen = set(fixed)

    def shown_by(patients: Collection[str]) -> set[int]:
        return set().union(*(shows[key] for key in patients))

    def merit(key: str) -> tuple[int, int]:
        """Less the classes that training would lose with this patient, and those that validation would gain."""
        return -len(shows[key] - shown_by(shows.keys() - chosen - {key})), len(shows[key] - shown_by(chosen))

    while (left := [key for key in free if key not in chosen]) and len(chosen) < len(shows) - 1:
        best = max(left, key=merit)
        lost, gained = merit(best)
        if chosen and (lost or len(chosen) >= round((_LARGEST_SHARE if gained else _USUAL_SHARE) * len(shows))):
            break
        chosen.add(best)
    return chosen


def _placed(studies: Store) -> dict[str, str]:
    """The side of each name in `split.json`."""
    path = studies.folder / "split.json"
    return dict(read_split_file(path).values()) if path.exists() else {}


def _move(studies: Store, wanted: Mapping[str, str | None]) -> None:
    """Give patients these sides in `split.json`, by `side_key`. None takes a patient out."""
    sides = read_sides(studies)
    if moved := {key: side for key, side in wanted.items() if sides.get(key) != side}:
        after = {name: side for name, side in _placed(studies).items() if side_key(name) not in moved}
        after |= {r.patient: side for r in studies.records() if (side := moved.get(side_key(r.patient)))}
        split = {side: sorted(name for name in after if after[name] == side) for side in sorted({*after.values()})}
        write_json(studies.folder / "split.json", split)
