"""The records that every layout is read into. Nothing downstream knows a layout."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from monai_surg.errors import UserError, suggest

BACKGROUND = "background"
IGNORE = 255
"""In a label map, 0 is the background, i + 1 is the i-th class asked for, and this value is not annotated."""


@dataclass(frozen=True, slots=True)
class Annotation:
    """Where a frame's mask is and how to read it.

    Attributes:
        values: the class of each pixel value: a name, `BACKGROUND`, or None where nothing was annotated.
        covers: the classes that the annotator looked for. Of any other class the mask says nothing.
    """

    path: Path
    values: Mapping[int, str | None]
    covers: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Record:
    """One frame.

    Attributes:
        name: a relative path without a suffix, unique in its catalogue. Predictions are saved under it.
        image: an image file, or the video that holds frame number `frame`.
        split: "train", "val" or "test", where the data or `assign_splits` has said.
    """

    name: str
    patient: str
    image: Path
    frame: int | None = None
    mask: Annotation | None = None
    split: str | None = None


@dataclass(frozen=True, slots=True)
class Catalogue:
    """The frames of one or more data sets, and the names of their classes without the background."""

    records: tuple[Record, ...]
    classes: tuple[str, ...]
    layout: str

    def find_classes(self, names: str | Sequence[str] | None) -> tuple[str, ...]:
        """Return the data's own spelling of each name, given as a sequence or with commas. None means all."""
        if names is None:
            return self.classes
        known = {class_key(name): name for name in self.classes}
        wanted = [str(name).strip() for name in (names.split(",") if isinstance(names, str) else names)]
        for name in wanted:
            if class_key(name) not in known:
                raise UserError(
                    f"The data has no class '{name}'.{suggest(name, self.classes)} "
                    f"Set classes to some of: {', '.join(self.classes)}."
                )
        return tuple(dict.fromkeys(known[class_key(name)] for name in wanted))


def class_key(name: str) -> str:
    """The form in which class names are compared: case, spaces, hyphens and underscores do not matter."""
    return re.sub(r"[\s_-]+", "", name.casefold())
