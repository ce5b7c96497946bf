"""Options that choose how a data set is read where its files are ambiguous."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from monai_surg.errors import UserError, suggest
from monai_surg.media.crop import Crop

_CHOICES = {
    "value_255": ("foreground", "unlabelled"),
    "empty_masks": ("absent", "unlabelled"),
    "split": ("own", "new"),
    "first_frame": ("0", "1"),
    "palette": ("indices", "colours"),
    "same_names": ("same_patient", "different_patients"),
}
_FORMS = {"merge": "grasper+hook:tool", "rename": "Leber:liver"}


def how_to_set(name: str, value: str) -> str:
    """An option as it is typed, for messages."""
    return f"--data {name}={value}"


@dataclass(frozen=True)
class ReadOptions:
    """The options of `read_catalogue`. docs/data.md says when each is needed.

    Args:
        layout: the name of a layout, in place of recognising one.
        patients: a table of files and patients, in place of those in the data's folders.
        patient_pattern: searched for in each frame's name; its first group, or else the match, is the patient.
        merge: the new name of each class that is merged.
        rename: the same, applied first.
        value_255: whether an unnamed 255 is "foreground" or "unlabelled".
        empty_masks: whether an empty mask means that the classes are "absent", or that the frame is "unlabelled".
        split: "own" keeps the data's split, and "new" draws another.
        first_frame: whether masks number a video's frames from "0" or "1".
        mask_rate: the masks of a video are numbered by sample, taken this many times a second, and not by frame.
        palette: whether a palette mask gives its "indices" or the "colours" that it shows.
        same_names: whether a name in two data sets is the "same_patient" or "different_patients".
        crop: the field of view of every frame, in place of the one that would be found.
    """

    layout: str | None = None
    patients: Path | None = None
    patient_pattern: re.Pattern[str] | None = None
    merge: Mapping[str, str] = field(default_factory=dict)
    rename: Mapping[str, str] = field(default_factory=dict)
    value_255: str | None = None
    empty_masks: str | None = None
    split: str | None = None
    first_frame: str | None = None
    same_names: str | None = None
    mask_rate: float | None = None
    palette: str | None = None
    crop: Crop | None = None

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """Check options that come from a command line or a config."""
        known = [option.name for option in fields(cls)]
        for name in given:
            if name not in known:
                raise UserError(f"There is no data option '{name}'.{suggest(name, known)} Use: {', '.join(known)}.")
        return cls(**{name: _parse(name, value) for name, value in given.items() if value is not None})


def _parse(name: str, value: Any) -> Any:
    if name in _FORMS:
        return _new_names(name, value)
    if name == "crop":
        return Crop.parse(value)
    if name == "patients":
        return Path(str(value)).expanduser()
    if name == "patient_pattern":
        try:
            return re.compile(str(value))
        except re.error as error:
            raise UserError(
                f"patient_pattern '{value}' is not a regular expression ({error}). Write it like '(case[0-9]+)_'."
            ) from error
    if name == "mask_rate":
        if not re.fullmatch(r"\d*\.?\d+", str(value).strip()) or not float(value):
            raise UserError(f"The data option mask_rate cannot be '{value}'. Give samples a second, such as 1 or 0.5.")
        return float(value)
    choice = str(value).strip().lower().replace("colors", "colours").replace("unlabeled", "unlabelled")
    if name in _CHOICES and choice not in _CHOICES[name]:
        raise UserError(f"The data option {name} cannot be '{value}'. Set it to {' or '.join(_CHOICES[name])}.")
    return choice


def _new_names(option: str, value: Any) -> dict[str, str]:
    """Read `a+b:new,c:other`, or a config's {new: [a, b]} for a merge and {old: new} for a renaming."""
    if isinstance(value, Mapping):
        pairs = [(v, k) if option == "merge" else (k, v) for k, v in value.items()]
        value = [f"{'+'.join(map(str, old)) if isinstance(old, list | tuple) else old}:{new}" for old, new in pairs]
    names: dict[str, str] = {}
    for rule in (",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)).split(","):
        olds, _, new = (part.strip() for part in rule.rpartition(":"))
        if rule.strip() and not (olds and new):
            raise UserError(f"The data option {option} cannot be '{rule}'. Write it like {option}={_FORMS[option]}.")
        for old in filter(None, map(str.strip, olds.split("+"))):
            if names.setdefault(old, new) != new:
                raise UserError(f"{option} turns '{old}' into both '{names[old]}' and '{new}'. Keep one of them.")
    return names
