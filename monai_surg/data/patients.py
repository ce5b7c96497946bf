"""Patients' names: finding them in paths, comparing them, and replacing them with pseudonyms."""

import hmac
import re
import secrets
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from filelock import FileLock

from monai_surg.files import read_json, state_folder, write_json

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_NO_PATIENT = re.compile(
    r"(images?(tr|ts)?|imgs?|frames|videos|jpegimages|default|data|all|unlabell?ed|(ds|dataset|batch|part)([\W_]*\d.*)?"
    r"|(train|training|val|valid|validation|test|testing)(20\d\d)?|\.\.)",
    re.IGNORECASE,
)
_NUMBERED_PATIENT = re.compile(r"(video|vid|patient|case|surgery|subject)[ _-]?\d+(?=[ _.-]+\w)", re.IGNORECASE)


def split_named(word: str) -> str | None:
    """Return "train", "val" or "test" for any usual spelling of one."""
    return _SPLITS.get(word.strip().casefold())


def split_folder(name: str) -> str | None:
    """Return the split that one of the folders in a frame's name stands for."""
    return next(filter(None, map(split_named, name.split("/")[:-1])), None)


def patient_folder(name: str) -> str:
    """Return the first folder in a frame's name that could be a patient's, or ""."""
    return _first_patient(name.rpartition("/")[0])


@lru_cache(maxsize=1024)
def _first_patient(folders: str) -> str:
    return next((part for part in folders.split("/") if not _NO_PATIENT.fullmatch(part)), "")


def patient_prefix(name: str) -> str:
    """Return the patient that a file name such as `video09_frame_930` starts with, or ""."""
    found = _NUMBERED_PATIENT.match(name.rpartition("/")[2])
    return found[0] if found else ""


@lru_cache(maxsize=1024)
def patient_key(patient: str) -> str:
    """The form in which patients are compared: case, how accents are stored and leading zeros do not matter."""
    key = unicodedata.normalize("NFKC", " ".join(patient.split())).casefold()
    return key.lstrip("0") or "0" if key.isdigit() else key


class Roster:
    """Recognises known patients in the names of raw files, which no layout has tied to anyone."""

    def __init__(self, patients: Iterable[str]) -> None:
        self._known: dict[tuple[str, ...], set[str]] = {}
        for patient in patients:
            self._known.setdefault(_words(patient), set()).add(patient)

    def named_in(self, name: str, patient: str) -> set[str]:
        """Those whose name starts a folder or the file of a frame's `name`, as `case07` does `ward/Case 7_part2/3`.

        A name that is only a number is looked for in the frame's own `patient` alone, since frames are numbered too.
        """
        parts = [words for words in map(_words, name.split("/")) if not "".join(words[:1]).isdigit()]
        starts = (words[:length] for words in (_words(patient), *parts) for length in range(1, len(words) + 1))
        return {found for start in starts for found in self._known.get(start, ())}


@lru_cache(maxsize=1024)
def _words(name: str) -> tuple[str, ...]:
    return tuple(map(patient_key, re.findall(r"\d+|[^\W\d_]+", patient_key(name)))) or (name,)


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
