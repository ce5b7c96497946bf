"""Patients' names: comparing them, finding them in the names of files, and replacing them with pseudonyms."""

import hmac
import re
import secrets
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from filelock import FileLock

from monai_surg.files import read_json, state_folder, write_json

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SPLIT_WORD = "|".join(_SPLITS)
_SPLIT_FOLDER = re.compile(rf"({_SPLIT_WORD})[ _-]?(?:set|data|images|frames|videos|20\d\d)?", re.IGNORECASE)
_CONTENT = (
    r"(?:images?(?:tr|ts)?|imgs?|frames?|videos|jpegimages|default|data|all|(?:un)?labell?ed|annotated|raw|stills"
    rf"|set|eval|holdout|{_SPLIT_WORD})"
)
_PART_WORD = "part|parte|partie|teil|deel|chapter|chunk"
_GENERIC_FOLDER = re.compile(
    rf"(?:{_CONTENT}[ _-]?)+(?:20\d\d)?|(?:ds|dataset|batch|fold|{_PART_WORD})(?:[\W_]*\d.*|[\W_]+[a-z])?"
    r"|frame[\W_]*\d.*|\.\.",
    re.IGNORECASE,
)
_GROUP = re.compile(
    r"(?:task|job|project|export|upload|round|set|group|day|week|ward|site|cent(?:re|er)|hospital|theat(?:re|er)|room"
    r"|annotator|rater|reader|surgeon)(?:[\W_]*\d.*|[\W_]+\w+)?"
    r"|.*[\W_](?:batch|task|job|export|round)[\W_]*\d*",
    re.IGNORECASE,
)
_YEAR, _MONTH, _DAY = r"((?:19|20)\d\d)", r"(0?[1-9]|1[0-2])", r"(0?[1-9]|[12]\d|3[01])"
_PACKED_DATE = re.compile(rf"(?<!\d){_YEAR}(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(?!\d)")
_DAY_FIRST = re.compile(rf"(?<!\d){_DAY}[\W_]{_MONTH}[\W_]{_YEAR}(?!\d)")
DATE = re.compile(rf"(?<!\d){_YEAR}[\W_]{_MONTH}[\W_]{_DAY}(?!\d)|{_PACKED_DATE.pattern}|{_DAY_FIRST.pattern}")
_NUMBER = r"[ _#-]*((?:19|20)\d\d(?:[_-]\d+)+|\d+)"  # a year alone numbers nobody
_PERSON = re.compile(rf"(?<![^\W\d_])(?:patient|pat|case|subject){_NUMBER}", re.IGNORECASE)
# Further on in a name, as in `smith_video2`, these words number one patient's recordings.
_RECORDING = re.compile(rf"(?:video|vid|surgery|operation|op|procedure){_NUMBER}", re.IGNORECASE)
_PART = re.compile(
    rf"[\W_]*(?<![^\W\d_])(?:(?:{_PART_WORD})[ _-]*\d+(?:[ _-]*of[ _-]*\d+)?"
    r"|(?<!\d)\d+[ _-]*of[ _-]*\d+)\)?",
    re.IGNORECASE,
)
_AUGMENTED = re.compile(r"(?:_(?:jpe?g|png|bmp|tiff?|webp))?\.rf\.[0-9a-z]+$", re.IGNORECASE)
_FRAME_NUMBER = re.compile(r"(?:(?:^|[\W_]+)(?:(?:frames?|frm|fr|f|img|image)[\W_]*)?|frame)\d+$", re.IGNORECASE)
_DISTINCTIVE = 3  # a shorter name, such as `7` or `b`, turns up inside other names by chance


def split_named(word: str) -> str | None:
    """Return "train", "val" or "test" for any usual spelling of one."""
    return _SPLITS.get(word.strip().casefold())


def split_folder(name: str) -> str | None:
    """Return the split that one of the folders in a frame's name stands for."""
    return next((split_named(m[1]) for m in map(_SPLIT_FOLDER.fullmatch, name.split("/")[:-1]) if m), None)


@lru_cache(maxsize=4096)
def patient_key(patient: str) -> str:
    """The one form in which patients' names are compared.

    Case, separators, leading zeros, the spelling of a date and how accents are stored do not matter, so `Case 03`,
    `case_3` and `CASE-003` are one patient. `1-23` and `12-3` are two.
    """
    return _joined(_words(patient)) or patient.strip()


def case_number(name: str) -> str:
    """Return the part of a name that numbers a patient or an operation, such as `case07` or `video17`, or ""."""
    found = _PERSON.search(name) or _RECORDING.match(name)
    return found[0] if found else ""


def numbers_a_person(name: str) -> bool:
    """Whether a name holds `patient`, `case` or `subject` and a number."""
    return bool(_PERSON.search(name))


def without_part(name: str) -> str:
    """Remove the `part2` or `2of3` that a recorder adds when it cuts an operation into files."""
    return _PART.sub("", name).strip(" _-.") or name if _PART.search(name) else name


def core_name(name: str) -> str:
    """What the names of one operation's files share: `case01` of `case01_part2` and of `2024_case01_b`."""
    return case_number(name) or without_part(name)


def original_name(name: str) -> str:
    """Return a frame's name without the ending that Roboflow gives each of its augmented copies."""
    return _AUGMENTED.sub("", name) if ".rf." in name else name


def file_prefix(stem: str) -> str:
    """Return what precedes the frame number in a still's name: `P1` of `P1_0007`, and nothing of `frame_0007`."""
    found = _FRAME_NUMBER.search(stem)
    return stem[: found.start()] if found else ""


@lru_cache(maxsize=4096)
def is_generic(folder: str) -> bool:
    """Whether a folder is named for what it holds, like `images`, `train` or `batch1`, and so after nobody."""
    return bool(_GENERIC_FOLDER.fullmatch(folder))


@lru_cache(maxsize=4096)
def is_group(folder: str) -> bool:
    """Whether a folder's name, like `ward2` or `task_5`, suggests that it may hold several patients."""
    return bool(_GROUP.fullmatch(folder))


def find_patient(name: str, patients: Iterable[str]) -> str | None:
    """Return the patient whom a typed name means, which may also be the name of one of their recordings."""
    patients = list(patients)
    for form in (str, patient_key, lambda text: patient_key(core_name(text))):
        if len(found := [patient for patient in patients if form(patient) == form(name)]) == 1:
            return found[0]
    return None


class NameIndex:
    """Finds known patients in the names of raw files. It errs towards finding one, which only costs some video.

    Args:
        names: pairs of a name that a file may carry, and the patient whom it stands for.
    """

    def __init__(self, names: Iterable[tuple[str, str]]) -> None:
        self._by_key: dict[str, set[str]] = defaultdict(set)
        self._by_number: dict[str, set[tuple[str, str]]] = defaultdict(set)
        for name, patient in names:
            name = name.rpartition("/")[2]
            for spelling in (name, core_name(name)):
                self._by_key[patient_key(spelling)].add(patient)
            if number := bare_number(name):
                self._by_number[number].add((_numbered_thing(name), patient))

    def named_in(self, name: str) -> set[str]:
        """The patients named by a folder, the video or the file in a frame's name, as in `ward/Case 7_part2/3`."""
        *parts, stem = original_name(name).split("/")
        parts.append(stem if case_number(stem) == stem or not _FRAME_NUMBER.search(stem) else file_prefix(stem))
        found = {patient for part in parts for key in _runs_of_words(part) for patient in self._by_key.get(key, ())}
        numbered = next(filter(bare_number, parts), "")
        thing, alike = _numbered_thing(numbered), self._by_number.get(bare_number(numbered), ())
        return found or {patient for theirs, patient in alike if thing == theirs or not (thing and theirs)}


def bare_number(name: str) -> str:
    """Return `7` for `case07`, `VID007` and `07_part2`, and "" for a name that numbers nobody."""
    core = core_name(name)
    return " ".join(_words(core)[1:]) if case_number(name) else patient_key(core) if core.isdecimal() else ""


def _numbered_thing(name: str) -> str:
    """`patient7` is `case07` and `VID07` is `video7`, but videos and operations are often numbered by themselves."""
    if not (number := case_number(name)):
        return ""
    return "person" if numbers_a_person(number) else "video" if number.casefold().startswith("vid") else "operation"


def _runs_of_words(part: str) -> Iterator[str]:
    words = _words(part)
    for start in range(len(words)):
        for end in range(start + 1, len(words) + 1):
            if len(key := _joined(words[start:end])) >= _DISTINCTIVE or not start:
                yield key


@lru_cache(maxsize=4096)
def _words(name: str) -> tuple[str, ...]:
    text = unicodedata.normalize("NFKC", name).casefold()
    text = _PACKED_DATE.sub(r"\1 \2 \3", _DAY_FIRST.sub(r"\3 \2 \1", text))
    return tuple(word.lstrip("0") or "0" for word in re.findall(r"\d+|[^\W\d_]+", text))


def _joined(words: Iterable[str]) -> str:
    return re.sub(r"(?<=\D) (?=\D)", "", " ".join(words))


def names_behind(stand_ins: Iterable[str]) -> list[str]:
    """Return the names of those pseudonyms that this user made on this machine."""
    path, wanted = state_folder() / "pseudonyms.json", set(stand_ins)
    names = read_json(path)["names"] if path.exists() else {}
    return [name for name, stand_in in names.items() if stand_in in wanted]


def pseudonyms(patients: Iterable[str]) -> dict[str, str]:
    """Map each patient to a pseudonym that is stable for this user on this machine.

    The key and the mapping stay in `pseudonyms.json` in the user's private state folder.
    """
    path = state_folder() / "pseudonyms.json"
    with FileLock(path.with_suffix(".lock")):
        new = {"format_version": 1, "key": secrets.token_hex(32), "names": {}}
        book: Any = read_json(path) if path.exists() else new
        key = bytes.fromhex(book["key"])
        names = {name: "p-" + hmac.digest(key, ascii(name).encode(), "sha256").hex()[:10] for name in set(patients)}
        if names.keys() - book["names"].keys():
            book["names"].update(names)
            write_json(path, book)
    return dict(sorted(names.items()))
