"""The records that every layout is read into. Nothing downstream knows a layout."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from monai_surg.errors import UserError, suggest
from monai_surg.media.crop import Crop

if TYPE_CHECKING:
    from monai_surg.data.patients.roster import Roster

BACKGROUND = "background"

Values = Mapping[int, str | None]


@dataclass(frozen=True, slots=True)
class Annotation:
    """Where a frame's mask is and how to read it.

    Args:
        path: the file that holds the mask.
        values: the class of each pixel value: a name, `BACKGROUND`, or None where nothing was annotated.
        covers: the classes that the annotator looked for. Of any other class the mask says nothing.
        kind: which reader in `monai_surg.data.masks` turns the file into pixel values.
        detail: what else that reader needs, as JSON: a slice of a stack, or the outlines that belong to this frame.
    """

    path: Path
    values: Values
    covers: tuple[str, ...]
    kind: str = "values"
    detail: str = "null"


@dataclass(frozen=True, slots=True)
class Record:
    """One frame.

    Args:
        name: a relative path without a suffix, unique in its catalogue. Predictions are saved under it.
        patient: whose operation it shows.
        image: an image file, or the video or stack that holds the frame.
        frame: its index in that video or stack, from 0.
        mask: its annotation, if it has one.
        split: "train", "val" or "test", where the data or `assign_splits` has said.
        source: which of several data sets it came from.
        crop: its field of view, where the user has given it.
    """

    name: str
    patient: str
    image: Path
    frame: int | None = None
    mask: Annotation | None = None
    split: str | None = None
    source: int = 0
    crop: Crop | None = None

    @property
    def where(self) -> str:
        """The frame as a message names it."""
        return str(self.image) if self.frame is None else f"frame {self.frame} of {self.image}"


@dataclass(frozen=True, slots=True)
class Catalogue:
    """The frames of one or more data sets.

    Args:
        records: one for each frame.
        classes: the names of the classes, without the background.
        layout: the name of the format that they were read from.
        notes: what was assumed or passed over in reading, for the user to see.
        written_splits: the splits that the user wrote down, by patient. Some of these patients may have no frames.
        roster: how each file's patient was found, for the table of patients and for naming unlabelled files.
        crop: the field of view that the user gave, which holds for unlabelled files too.
    """

    records: tuple[Record, ...]
    classes: tuple[str, ...]
    layout: str
    notes: tuple[str, ...] = ()
    written_splits: Mapping[str, str] = field(default_factory=dict)
    roster: Roster | None = field(default=None, compare=False, repr=False)
    crop: Crop | None = None

    def held_out_patients(self) -> set[str]:
        """The validation and test patients, including those who are written down but have no frames."""
        splits = {**self.written_splits, **{record.patient: record.split for record in self.records}}
        return {patient for patient, split in splits.items() if split in ("val", "test")}

    def find_classes(self, names: str | Sequence[str] | None) -> tuple[str, ...]:
        """Return the data's own spelling of each name, given as a sequence or with commas. None means all."""
        if names is None:
            return self.classes
        known = {class_key(name): name for name in self.classes}
        wanted = split_names(names)
        for name in wanted:
            if class_key(name) not in known:
                raise UserError(
                    f"The data has no class '{name}'.{suggest(name, self.classes)} "
                    f"Set classes to some of: {', '.join(self.classes)}."
                )
        return tuple(dict.fromkeys(known[class_key(name)] for name in wanted))


def split_names(names: str | Sequence[str]) -> list[str]:
    """Return the names in a sequence, or in text with commas."""
    items = names.split(",") if isinstance(names, str) else names
    return [name for item in items if (name := str(item).strip())]


def class_key(name: str) -> str:
    """The form in which class names are compared: case, spaces, hyphens and underscores do not matter."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def classes_of(names: Iterable[str | None]) -> tuple[str, ...]:
    """Return the distinct names that are neither the background nor unlabelled, in order."""
    return tuple(name for name in dict.fromkeys(names) if name and name != BACKGROUND)
