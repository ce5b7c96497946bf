"""Which patients a run has seen, and so which it can honestly be scored on."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from monai_surg.data.catalogue import Catalogue, Record
from monai_surg.data.checks.frame_hashes import FrameHashes
from monai_surg.data.hashing import file_digest
from monai_surg.data.patients.names import NameIndex, core_name, names_behind, patient_key
from monai_surg.data.patients.splits import assign_splits
from monai_surg.data.survey import FrameSummary, survey_frames
from monai_surg.errors import UserError, suggest
from monai_surg.files import read_json
from monai_surg.inference.runs.run import Run

_ROLES = ("test", "val", "train")  # from the least seen to the most
_SECTIONS = {"test": "test", "validation": "val", "training": "train", "unlabelled": "train"}
_WORDS = {"test": "test", "val": "validation", "train": "training", "unseen": "unseen", "all": "annotated"}


@dataclass(frozen=True)
class Cohort:
    """The frames to score, how they were chosen, and why the scores may be too good. No sentence names a patient."""

    records: tuple[Record, ...]
    split: str
    notes: tuple[str, ...]
    caveats: tuple[str, ...]


def read_run_datalist(run: Run) -> dict[str, list[dict[str, str]]]:
    """The sections of the run's private datalist. They are empty for a run that was shared without it."""
    path = run.folder / "private" / "datalist.json"
    datalist = read_json(path) if path.is_file() else {}
    return {section: datalist.get(section, []) for section in _SECTIONS}


def roles_in(run: Run, records: Sequence[Record]) -> dict[str, str]:
    """Return "train", "val" or "test" for each patient of `records` whom the run knows, by name or by content."""
    if run.members:  # an ensemble has seen whoever any of its members has
        each = [roles_in(member, records) for member in run.members]
        return {p: max((roles[p] for roles in each if p in roles), key=_ROLES.index) for p in set().union(*each)}
    datalist, hashes = read_run_datalist(run), frame_hashes_of(run)
    roles = _roles_by_name(run, datalist, {record.patient for record in records})
    unsure = [record for record in records if "train" not in roles.get(record.patient, ())]
    for patient, role in hashes.find(unsure) if hashes.frames else _same_files(datalist, unsure):
        roles[patient].add(role)
    return {patient: max(known, key=_ROLES.index) for patient, known in roles.items()}


def frame_hashes_of(run: Run) -> FrameHashes:
    """The hashes of the frames that a run has seen. One from before runs had any has none."""
    return FrameHashes.load(run.training.get("frame_hashes"))


def blind_spot(run: Run, *, strangers: bool) -> str | None:
    """Say why some of a run's training patients might go unrecognised, if there is a reason.

    Args:
        run: the run.
        strangers: whether any of the patients in question is unknown to it.
    """
    if run.members:
        return next(filter(None, (blind_spot(member, strangers=strangers) for member in run.members)), None)
    datalist, hashes = read_run_datalist(run), frame_hashes_of(run)
    recorded = run.training.get("patients", {}).get("train", ())
    items = datalist["training"] + datalist["unlabelled"]
    names = {*names_behind(recorded), *(item["patient"] for item in items)}
    if len(names) < len(recorded) or not names:
        if hashes.complete:
            return (
                "Some of the run's training was done elsewhere. Those patients are recognised by their frames and "
                "videos, but not by name: other frames of theirs would pass."
            )
        return "Some of the run's training was done elsewhere, and those patients cannot be recognised."
    if strangers and not hashes.frames and not any(Path(item["image"]).is_file() for item in items):
        return "The run's training files are not at hand, so a patient who has been renamed cannot be recognised."
    return None


def _roles_by_name(run: Run, datalist: Mapping[str, list[dict[str, str]]], patients: set[str]) -> dict[str, set[str]]:
    recorded = run.training.get("patients", {})
    known = {(name, role) for role in _ROLES for name in names_behind(recorded.get(role, ()))}
    known |= {(item["patient"], _SECTIONS[section]) for section, items in datalist.items() for item in items}
    by_key, by_core = defaultdict(set), defaultdict(set)
    for name, role in known:
        by_key[patient_key(name)].add(role)
        by_core[patient_key(core_name(name))].add(role)
    roles: dict[str, set[str]] = defaultdict(set)
    for patient in patients:
        if found := by_key.get(patient_key(patient)) or by_core.get(patient_key(core_name(patient))):
            roles[patient] |= found
    # A run with hashes had a roster, which has already kept its own held-out patients' videos out of the pool.
    settled = roles.keys() if "frame_hashes" in run.training else ()
    index = NameIndex((patient, patient) for patient in patients if patient not in settled)
    for name in {item["name"] for item in datalist["unlabelled"] if item["name"].startswith("unlabelled/")}:
        for patient in index.named_in(name):
            roles[patient].add("train")
    return roles


def _same_files(datalist: Mapping[str, list[dict[str, str]]], records: Sequence[Record]) -> set[tuple[str, str]]:
    """Each patient with a file that has the bytes of one of the run's, and that file's role."""
    by_size: dict[int, list[tuple[Path, str]]] = defaultdict(list)
    for section, items in datalist.items():
        for path in filter(Path.is_file, {Path(item["image"]) for item in items}):
            by_size[path.stat().st_size].append((path, _SECTIONS[section]))
    found = set()
    for record in {record.image: record for record in records}.values():
        for path, role in by_size.get(record.image.stat().st_size, ()):
            if (record.patient, role) not in found and _is_copy(record, path):
                found.add((record.patient, role))
    return found


def choose_cohort(catalogue: Catalogue, run: Run | None, split: str | None = None) -> Cohort:
    """Choose the annotated frames to score.

    By default they are the test patients, or failing that its validation patients. On data that is new
    to the run they follow the data's own split, and are everyone where it has none. `split` is "test", "val",
    "train", "all", or "unseen" for all that the run did not train on.
    """
    if split is not None and split not in _WORDS:
        raise UserError(f"There is no split '{split}'.{suggest(split, _WORDS)} Use one of: {', '.join(_WORDS)}.")
    records = [record for record in catalogue.records if record.mask]
    own = {record.patient: record.split for record in records}
    roles = roles_in(run, [record for record in catalogue.records if record.patient in own]) if run else {}
    if split in _ROLES and not roles and not any(own.values()):
        own = {record.patient: record.split for record in assign_splits(catalogue).records if record.mask}
    splits = {**own, **roles}
    if split is None:
        held_out = set(roles.values()) - {"train"} or set(filter(None, splits.values()))
        split = "test" if "test" in splits.values() else "val" if "val" in held_out else "unseen"
    if split in ("all", "unseen"):
        patients = {patient for patient in splits if split == "all" or roles.get(patient) != "train"}
    else:
        patients = {patient for patient in splits if splits[patient] == split}
    if not patients:
        raise UserError(_nobody(run, split, splits, roles))
    chosen = tuple(record for record in records if record.patient in patients)
    return Cohort(chosen, split, tuple(_notes(patients, split, splits, roles)), tuple(_caveats(run, patients, roles)))


def _is_copy(record: Record, path: Path) -> bool:
    if file_digest(path) != file_digest(record.image):
        return False
    if record.frame is not None:
        return True
    (summary,) = survey_frames([record])
    return isinstance(summary, FrameSummary) and len(summary.signatures) > 0  # all black frames are alike


def _nobody(run: Run | None, split: str, splits: Mapping[str, str | None], roles: Mapping[str, str]) -> str:
    if not splits:
        return "The data has no masks to score against. Outline some frames first."
    if run and run.members and all(roles.get(patient) == "train" for patient in splits):
        return (
            f"Every patient of this data trained some of the models in {run.folder}, so none can score them together. "
            "Give other patients. The study's own report scores each by the one model that never saw them."
        )
    if run and all(roles.get(patient) == "train" for patient in splits):
        return (
            f"{run.folder} trained on every patient of this data, or on patients of the same names. "
            "Give other patients, or pass --split all to score these anyway."
        )
    return f"The data has no {_WORDS[split]} patients. Leave out --split, or pass --split unseen."


def _notes(patients: set[str], split: str, splits: Mapping[str, str | None], roles: Mapping[str, str]) -> Iterator[str]:
    yield f"Scored on the {_WORDS[split]} patients: {len(patients)} of {len(splits)}."
    if trained := sum(role == "train" for patient, role in roles.items() if patient not in patients):
        yield f"Left out: {trained} that the run trained on."
    if roles and (new := len(splits.keys() - roles.keys() - patients)):
        yield f"The run has never seen {new} more: --split unseen includes them."
    if any(roles.get(patient) == "val" for patient in patients) and "test" not in splits.values():
        yield "There is no test set: settings that are tuned on these patients make their scores optimistic."


def _caveats(run: Run | None, patients: set[str], roles: Mapping[str, str]) -> Iterator[str]:
    seen = [roles.get(patient) for patient in patients]
    if run is None:
        yield "Whether the tool that made the masks was trained on these patients is not known."
    if "train" in seen:
        yield f"NOT HELD OUT: the run trained on {seen.count('train')} of the scored patients, which flatters it."
    if run and "val" in seen and run.training.get("selected_on_validation"):
        yield f"The checkpoint was chosen on {seen.count('val')} of the scored patients, which flatters it."
    if run and (reason := blind_spot(run, strangers=None in seen)):
        yield reason
