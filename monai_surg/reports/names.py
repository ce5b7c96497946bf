"""Names for folders in what is shared. A path can name a patient, so only its last part is ever shown."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

UNNAMED = "(a folder whose name may be a patient's)"
_PERSON = r"(?:patient|pat|pt|case|subject|mrn|video|vid|surgery|operation)"
_COMMON = re.compile(rf"{_PERSON}s?|unlabell?ed|data|set|part|frames?|clip|train|val|test|run|lap|chole")


def public_name(folder: Path, patients: Iterable[str], classes: Iterable[str] = ()) -> str | None:
    """Return a folder's name, or None if it may name a patient.

    It may if it reads like `case12`, holds a patient's whole name, or shares with one a word or a long number.
    Words such as "video", and those of `classes`, tell nobody apart.
    """
    name = folder.resolve().name
    words, harmless = _words(name), {word for each in classes for word in _words(each)}
    spaced, joined = f" {' '.join(words)} ", "".join(words)
    if re.search(rf" {_PERSON} (?:no |id )?\d", spaced):
        return None
    for parts in map(_words, set(patients)):
        whole = "".join(parts)
        if parts == words or (len(whole) > 1 and not whole.isdigit() and f" {' '.join(parts)} " in spaced):
            return None
        for part in (part for part in parts if part not in harmless and not _COMMON.fullmatch(part)):
            if (len(part) > 3 and part in joined) or (len(part) > 1 and part in words and not part.isdigit()):
                return None
    return name


def distinct_names(folders: Sequence[Path]) -> list[str]:
    """Name runs by their folders. Equal names are numbered."""
    names = [folder.resolve().name for folder in folders]
    return [name + f" ({place})" * (names.count(name) > 1) for place, name in enumerate(names, 1)]


def _words(name: str) -> list[str]:
    """Runs of letters and of digits, whatever their case, accents and leading zeros."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(c))
    return [word.lstrip("0") or "0" for word in re.findall(r"\d+|[^\W\d_]+", plain)]
