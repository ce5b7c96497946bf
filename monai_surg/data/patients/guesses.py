"""Guessing each frame's patient from its path, and finding the guesses that the paths themselves contradict."""

import re
import struct
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path

from monai_surg.data.catalogue import Record
from monai_surg.data.patients.names import (
    DATE,
    bare_number,
    case_number,
    core_name,
    file_prefix,
    is_generic,
    is_group,
    numbers_a_person,
    original_name,
    patient_key,
    without_part,
)
from monai_surg.errors import some_of

FOLDER, VIDEO, FILE = "the folder", "the video's name", "the file's name"
PATTERN, STATED, TABLE = "patient_pattern", "the annotations", "the table"

_VIEW = (
    r"(?:clip|cam|camera|take|seg|segment|scene|rec|file|disc|ch|channel)[ _-]*\d+|left|right|start|end|cont\w*|copy"
)
_VIEW_ENDING = re.compile(
    rf"(.+?)(?:[\W_]+(?:{_VIEW}|pt[ _-]*\d+|\(\d+\))|\(\d+\)|(?<=\d)[a-z]|[\W_]+[a-z])", re.IGNORECASE
)
_COUNTER_ENDING = re.compile(r"(.+?)[\W_]+(?:(?:video|vid|op|p|v)[ _-]*)?\d+", re.IGNORECASE)
_IDENTIFIER = re.compile(r"((?:[^\W\d_]+[\W_]+)*[^\W\d_]*\d+)[\W_]+\w.*")
_NOT_A_NAME = re.compile(
    rf"{_VIEW}|(?:19|20)\d\d|patient|case|subject|video|vid|surgery|operation|op|seq|sequence|p|pt|id|dsc|still|shot"
    r"|snapshot|screenshot|capture|vlcsnap.*|\W*",
    re.IGNORECASE,
)
_ONLY_A_PART = re.compile(r"(?:part|clip|segment|chunk|chapter)[ _-]*\d+|ch\d_\d{3}_.*", re.IGNORECASE)
_STUDY_ID = re.compile(r"pt?[ _-]?\d+|(?!(?:19|20)\d{6}$)[1-9]\d{2,}", re.IGNORECASE)
_LAST_WORD = re.compile(r"(.+)[\W_]([^\W\d_]{2,})")
_GOPRO = re.compile(r"G[HXP]\d\d(\d{4})")
_NO_ID = re.compile(r"anon|unknown|none|removed|de-?identified|^[\W_0x]*$", re.IGNORECASE)
_MOST_PARTS = 12  # more names than this on one stem number a series of patients, like chole_01 to chole_40
_FEWEST_SINGLES = 4


@dataclass(slots=True)
class Guess:
    """Whose a file is.

    Args:
        patient: the best guess, or "" for none.
        source: where that name was found.
        inner: another name further down the path, which could be the patient's instead.
        written: the name as the path or the annotations have it, before the parts of an operation were joined.
        doubt: why the user has to confirm the guess, as a sentence without its full stop.
    """

    patient: str
    source: str
    inner: str = ""
    written: str = ""
    doubt: str = ""


def guess_from_paths(records: Sequence[Record], known: Iterable[str] = ()) -> list[Guess]:
    """Guess the patient of one record of each file. A record that has a patient keeps it.

    Args:
        records: the files of one data set.
        known: patients from elsewhere, whose spelling is used for files that are named after them.
    """
    guesses = [_guess(record) for record in records]
    outer = {guess.patient for guess in guesses}
    for record, guess in zip(records, guesses, strict=True):
        if guess.source == FOLDER and case_number(guess.inner) and not _is_identifier(guess.patient):
            wraps = is_group(guess.patient) or (len(outer) == 1 and record.frame is None)
            if wraps or numbers_a_person(guess.inner):
                guess.patient, guess.source, guess.inner = guess.inner, _inner_source(record, guess.inner), ""
    spellings = _join_recordings({guess.patient for guess in guesses} - {""}, known)
    for guess in guesses:
        guess.patient, guess.written = spellings.get(guess.patient, ""), guess.patient
    return guesses


def guess_from_pattern(pattern: re.Pattern[str], record: Record, inner: str) -> Guess:
    """Search a frame's name, first without folders such as `train/`, and then its file's name."""

    def search(text: str) -> str:
        found = pattern.search(text)
        return found.groupdict().get("patient") or found[min(pattern.groups, 1)] or "" if found else ""

    *folders, stem = record.name.split("/")
    short = "/".join([*(folder for folder in folders if not is_generic(folder)), stem])
    found = [name for text in (short, stem, record.image.name, record.name) if (name := search(text))]
    patient = next((name for name in found if "/" not in name), found[0] if found else "")
    if case_number(inner) or case_number(stem):
        return Guess(patient, PATTERN, case_number(inner) or case_number(stem))
    return Guess(patient, PATTERN, search(record.image.stem) if inner else "")


def add_doubts(records: Sequence[Record], guesses: Sequence[Guess], known: Collection[str] = ()) -> None:
    """Mark each guess that could put one person under two names, and replace it with the safer one."""
    _doubt_shared_inner_names(records, guesses)
    _doubt_single_frames(records, guesses)
    _doubt_shared_dicom_ids(records, guesses)
    named = {guess.patient for guess in guesses if guess.source in (FOLDER, VIDEO, FILE) and not guess.doubt} - {""}
    related = _related_names(named, set(known) - named) if named else {}
    for record, guess in zip(records, guesses, strict=True):
        if guess.doubt or guess.source not in (FOLDER, VIDEO, FILE):
            continue
        if guess.patient in related:
            guess.patient, guess.doubt = related[guess.patient]
        elif not guess.patient:
            guess.patient, guess.doubt = guess.inner, "Nothing names the patient" + " for certain" * bool(guess.inner)
        elif _ONLY_A_PART.fullmatch(guess.patient):
            guess.doubt = f"'{guess.patient}' names a part of an operation, and not whose it is"
        elif is_group(guess.patient) and not (guess.inner or guess.source == VIDEO or _is_video_task(record, guess)):
            guess.doubt = f"The folder '{guess.patient}' may hold frames of several patients"


def path_name(record: Record) -> str:
    """The name that a frame's path alone gives its patient, or ""."""
    return _guess(Record(record.name, "", record.image, record.frame)).patient


def dicom_patient(file: Path) -> str:
    """The Patient ID in a DICOM file, or "" for any other file and for what an anonymiser leaves there."""
    if file.suffix.lower() not in (".dcm", ".dicom"):
        return ""
    from pydicom import dcmread
    from pydicom.errors import InvalidDicomError

    with suppress(InvalidDicomError, OSError, EOFError, ValueError, NotImplementedError, struct.error):
        found = str(dcmread(file, stop_before_pixels=True, specific_tags=["PatientID"]).get("PatientID") or "")
        return "" if _NO_ID.search(found) else found
    return ""  # whoever reads its frames says what is wrong


def _guess(record: Record) -> Guess:
    above, _, stem = original_name(record.name).rpartition("/")
    folders = _telling_folders(above)
    if record.frame is not None:
        video, prefix = above.rpartition("/")[2], ""
        folders = folders or (video,)
    else:
        video, number = None, case_number(stem)
        prefix = stem.rpartition("__")[0] or (number if number and not stem.endswith(number) else file_prefix(stem))
    below = [name for name in (*folders[1:], prefix) if _could_name(name)]
    inner = next(chain(filter(numbers_a_person, below), filter(_STUDY_ID.fullmatch, below), below), "")
    if record.patient:
        return Guess(record.patient, STATED, next(filter(numbers_a_person, (*folders, prefix)), ""))
    if folders:
        return Guess(folders[0], VIDEO if folders == (video,) else FOLDER, inner)
    return Guess(prefix, FILE) if case_number(prefix) or (prefix and "__" in stem) else Guess("", FILE, inner)


@lru_cache(maxsize=1024)
def _telling_folders(path: str) -> tuple[str, ...]:
    return tuple(folder for folder in path.split("/") if folder and not is_generic(folder))


@lru_cache(maxsize=1024)
def _could_name(name: str) -> bool:
    return not (_NOT_A_NAME.fullmatch(name) or is_generic(name))


@lru_cache(maxsize=1024)
def _is_identifier(name: str) -> bool:
    """Whether a name numbers one patient, as `case07`, `P3` and `1001` do and `alice`, `ward2` and a date do not."""
    return bool(case_number(name)) or (any(map(str.isdecimal, DATE.sub("", name))) and not is_group(name))


def _inner_source(record: Record, inner: str) -> str:
    if record.frame is not None and record.name.split("/")[-2] == inner:
        return VIDEO
    return FOLDER if inner in record.name.split("/")[:-1] else FILE


def _is_video_task(record: Record, guess: Guess) -> bool:
    """CVAT numbers the frames of a task's one video like this."""
    return guess.patient.lower().startswith("task") and bool(re.search(r"/frame_\d{6}$", record.name))


def _join_recordings(names: Collection[str], known: Iterable[str]) -> dict[str, str]:
    """Map each name to its patient's: `case01_part1` and `case01_b` to `case01`. A name on its own stays whole."""
    groups = defaultdict(list)
    for name in sorted(names):
        groups[patient_key(core_name(name))].append(name)
    earlier = {patient_key(core_name(name)): name for name in known}
    spellings: dict[str, str] = {}
    for key, group in groups.items():
        alike = len(set(map(patient_key, group))) == 1
        patient = earlier.get(key) or (without_part(group[0]) if alike else core_name(group[0]))
        spellings |= dict.fromkeys(group, patient)
    return spellings


def _doubt_shared_inner_names(records: Sequence[Record], guesses: Sequence[Guess]) -> None:
    """Find a name such as `P1` in both `alice/P1_0007.png` and `bob/P1_0100.png`."""
    several = len({guess.inner for guess in guesses} - {""}) > 1
    owners = defaultdict(set)
    for patient in {guess.patient for guess in guesses} - {""}:
        owners[patient_key(core_name(patient))].add(patient)
    rivals = []
    for record, guess in zip(records, guesses, strict=True):
        if guess.patient and guess.inner and _is_rival(guess.patient, guess.inner, record.frame is not None, several):
            rivals.append((guess, key := patient_key(core_name(guess.inner))))
            owners[key].add(guess.patient)
    doubts: dict[str, tuple[str, str]] = {}
    for guess, key in rivals:
        if key not in doubts and len(set(map(patient_key, owners[key]))) > 1:
            name, under = core_name(guess.inner), some_of([f"'{owner}'" for owner in sorted(owners[key])])
            doubts[key] = name, f"The name '{name}' is on files of {under}, so one patient may be in each"
    for guess, key in rivals:
        if key in doubts:
            guess.patient, guess.doubt = doubts[key]


@lru_cache(maxsize=4096)
def _is_rival(outer: str, inner: str, is_video: bool, several: bool) -> bool:
    """Whether `inner` could be the patient in place of `outer`. Recorders give every patient a `video1.mp4`."""
    if numbers_a_person(inner) or is_group(outer):
        return True
    if _STUDY_ID.fullmatch(inner) and not (case_number(outer) or (_STUDY_ID.fullmatch(outer) and _could_name(outer))):
        return True
    if _is_identifier(outer):
        return bool(case_number(inner)) and patient_key(inner)[:3] == patient_key(outer)[:3]
    return not is_video and (several or _is_identifier(inner))


def _doubt_single_frames(records: Sequence[Record], guesses: Sequence[Guess]) -> None:
    frames = defaultdict(set)
    stills = [(r, g) for r, g in zip(records, guesses, strict=True) if g.source in (PATTERN, FILE) and r.frame is None]
    for record, guess in stills:
        if guess.patient:
            frames[guess.patient].add(original_name(record.name).rpartition("/")[2])
    singles = sum(len(names) == 1 for names in frames.values())
    if singles >= max(_FEWEST_SINGLES, 0.8 * len(frames)):
        for _, guess in stills:
            guess.doubt = f"By {guess.source}, {singles} of {len(frames)} patients would be a single frame"


def _doubt_shared_dicom_ids(records: Sequence[Record], guesses: Sequence[Guess]) -> None:
    """The ID itself is never shown or stored, as it is the hospital's number for the patient."""
    by_id = defaultdict(list)
    for record, guess in zip(records, guesses, strict=True):
        if guess.patient and (number := dicom_patient(record.image)):
            by_id[number].append(guess)
    for group in by_id.values():
        if len(names := sorted({guess.patient for guess in group})) > 1:
            doubt = f"The DICOM files of {some_of([repr(name) for name in names])} have one Patient ID"
            for guess in group:
                guess.patient, guess.doubt = names[0], doubt


def _related_names(names: Collection[str], known: Collection[str]) -> dict[str, tuple[str, str]]:
    """Return the likely patient and a doubt for names like `smith_1` and `smith_2`, or `case07` and `VID07`."""
    everyone = {*names, *known}
    stems = {name: _stem(name, everyone) for name in sorted(everyone)}
    ends = {name: found for name in stems if stems[name][0] == name and (found := _LAST_WORD.fullmatch(name))}
    uses = Counter(found[2].casefold() for found in ends.values())
    staged = {found[1] for found in ends.values() if uses[found[2].casefold()] > 1}  # smith_before and jones_before
    stems |= {name: (found[1], False) for name, found in ends.items() if found[1] in staged}
    by_stem: dict[str, list[str]] = defaultdict(list)
    by_number: dict[str, list[str]] = defaultdict(list)
    for name, (stem, _) in stems.items():
        by_stem[patient_key(stem)].append(name)
        if name in names and (number := bare_number(name)):
            by_number[number].append(name)
    own_stems = {patient_key(stems[name][0]) for name in names}
    long_series = any(len(group) > _MOST_PARTS for group in by_stem.values())
    suspects = list(by_number.values())
    for group in by_stem.values():
        # Names that all have one stem, like chole_01 and chole_02, number the patients.
        has_other_stems = len(own_stems if set(group) <= set(names) else by_stem) > 1
        if len(group) <= _MOST_PARTS and (
            any(stems[name][1] for name in group) or (has_other_stems and not long_series)
        ):
            suspects.append(group)
    related: dict[str, tuple[str, str]] = {}
    for group in suspects:
        if len(set(map(patient_key, group))) > 1:
            patient = next((name for name in group if name in known), stems[group[0]][0])
            quoted = some_of([f"'{name}'" for name in group])
            related |= dict.fromkeys(group, (patient, f"By their names, {quoted} may be one patient"))
    return related


def _stem(name: str, others: Collection[str]) -> tuple[str, bool]:
    """Return a name without what may only count one patient's recordings, and whether that is likely."""
    if found := _GOPRO.fullmatch(name):
        return f"GoPro{found[1]}", True
    if case_number(name):
        return name, False
    if (date := DATE.search(name)) and re.fullmatch(r"[\W_T]+\d[\d\W_hms]*", name[date.end() :]):
        return name[: date.end()], True  # a time of day
    ending = name[date.end() :] if date else name
    found = _VIEW_ENDING.fullmatch(name) if ending else None
    candidates = [(found, True), (None if date else _IDENTIFIER.fullmatch(name), True)]
    for found, is_telling in (*candidates, (_COUNTER_ENDING.fullmatch(name) if ending else None, False)):
        if found and (found[1] in others or _could_name(found[1])) and not is_group(found[1]):
            return found[1], is_telling
    return name, False
