"""The studies folder. Its files are the only record, so there is no index to fall out of step after a kill.

<patient>__<frame>.png    the frames
labels/final/<id>.png     the saved labels, numbered as in classes.json
labels/.history/          every label that was replaced or removed
"""

import os
import re
import shutil
import threading
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from monai_surg.data.catalogue import BACKGROUND, Record, class_key
from monai_surg.data.reading.class_lists import meaning
from monai_surg.data.reading.mask_values import listed_classes
from monai_surg.errors import UserError
from monai_surg.files import atomic, write_json
from monai_surg.media.images import IGNORE, IMAGE_SUFFIXES, write_image
from monai_surg.media.limits import require_few_classes

_ID = re.compile(r"(?!\.)[^/\\:\0]+__[^/\\:\0]+")
_SUFFIX = re.compile(f"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})$", re.IGNORECASE)
_LONGEST_ID = 200  # bytes; a file's name has 255
_SETTLED_NS = 50_000_000

FINAL, ORIGINAL = "final", "original"
SEPARATOR = "__"


class UnknownId(UserError):
    """A request for a frame or a label that is not there."""


class Listing:
    """The files in one folder by id, read again only when the folder has changed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._changed: int | None = None
        self._names: dict[str, str] = {}
        self._lock = threading.Lock()

    def names(self) -> dict[str, str]:
        """Each id's file name. The same object comes back for as long as the folder holds the same files."""
        with self._lock:
            changed = self.folder.stat().st_mtime_ns if self.folder.is_dir() else 0
            if changed != self._changed:
                # A second change within one tick of the file system's clock would leave the time as it is.
                self._changed = changed if abs(time.time_ns() - changed) > _SETTLED_NS else None
                names = self._read() if changed else {}
                if names != self._names:
                    self._names = names
            return self._names

    def path(self, name: str) -> Path | None:
        file = self.names().get(name)
        return self.folder / file if file else None

    def _read(self) -> dict[str, str]:
        """Links are passed over, since they could lead out of the studies."""
        with os.scandir(self.folder) as entries:
            files = sorted(e.name for e in entries if e.name[0] != "." and e.is_file(follow_symlinks=False))
        return {file[: found.start()]: file for file in files if (found := _SUFFIX.search(file))}


class Store:
    """The frames and labels in a studies folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.frames = Listing(self.folder)
        self._labels = {tag: Listing(self.folder / "labels" / tag) for tag in (FINAL, ORIGINAL)}
        self._writing = threading.Lock()

    def create(self) -> None:
        """Make the folder, where needed, and the one by which other commands know its layout."""
        self.labels().folder.mkdir(parents=True, exist_ok=True)

    def labels(self, tag: str = FINAL) -> Listing:
        if tag not in self._labels:
            raise UserError(f"There is no label tag '{tag}'. Use {FINAL}, or {ORIGINAL} for a draft.")
        return self._labels[tag]

    def frame(self, name: str) -> Path:
        """The file of a frame, by its id."""
        if path := self.frames.path(name):
            return path
        raise UnknownId(f"The studies hold no frame '{name}'. Give a frame's file name without its suffix.")

    def records(self) -> list[Record]:
        """The frames whose names say who the patient is."""
        names = self.frames.names()
        return [Record(name, patient_of(name), self.folder / names[name]) for name in names if _ID.fullmatch(name)]

    def require_frames(self) -> None:
        """Refuse a folder with no frames, or with frames whose patient is unknown."""
        fix = f"Import them with: monai-surg label-import VIDEOS_OR_FRAMES {self.folder}"
        if not self.frames.names():
            raise UserError(f"{self.folder} holds no frames. {fix}")
        for name, file in self.frames.names().items():
            if not _ID.fullmatch(name):
                raise UserError(f"{self.folder / file} is not named <patient>__<frame>. Move such files away. {fix}")

    def add_frame(self, name: str, frame: np.ndarray) -> None:
        """Save (3, H, W) pixels under a new id, and nothing else of the file that they came from."""
        if not _ID.fullmatch(name) or len(os.fsencode(name)) > _LONGEST_ID:
            raise UserError(f"'{name}' cannot be an id. Name it <patient>__<frame>, in up to {_LONGEST_ID} letters.")
        with self._writing:
            if existing := self.frames.path(name):
                raise UserError(f"{existing} is already another frame. Give this one another name or patient.")
            with atomic(self.folder / f"{name}.png") as scratch:
                write_image(scratch, frame)

    def save_label(self, name: str, labels: np.ndarray, tag: str = FINAL) -> None:
        """Save a frame's (H, W) label. At every moment either the old label or the new one is whole on disk."""
        path = self.labels(tag).folder / f"{name}.png"
        with self._writing:
            earlier = self._archive(name, tag)
            with atomic(path) as scratch:
                write_image(scratch, labels)
            if earlier and not earlier.samefile(path):
                earlier.unlink()

    def remove_label(self, name: str, tag: str = FINAL) -> None:
        with self._writing:
            if not (earlier := self._archive(name, tag)):
                raise UnknownId(f"'{name}' has no {tag} label to remove.")
            earlier.unlink()

    def _archive(self, name: str, tag: str) -> Path | None:
        if earlier := self.labels(tag).path(name):
            with atomic(self.folder / "labels" / ".history" / tag / f"{time.time_ns()}-{earlier.name}") as scratch:
                shutil.copyfile(earlier, scratch)
        return earlier


def patient_of(name: str) -> str:
    """The patient in a frame's id."""
    return name.rpartition(SEPARATOR)[0]


def settle_classes(studies: Store, wanted: Sequence[str] = (), default: Sequence[str] = ()) -> dict[str, int]:
    """Return each class's value, without the background. `wanted` replaces the list only until a label is saved."""
    path = studies.folder / "classes.json"
    saved = {
        name: value for value, name in (listed_classes(studies.folder) or {}).items() if name and name != BACKGROUND
    }
    if not all(0 < value <= IGNORE for value in saved.values()):
        raise UserError(f"{path} has a class that is not a number from 1 to 255. Number them, with 0 as background.")
    names = [name for name in map(meaning, wanted or default) if name and name != BACKGROUND]
    keys = set(map(class_key, names))
    if saved and (not wanted or keys == set(map(class_key, saved))):
        return saved
    if saved and any(studies.labels(tag).names() for tag in (FINAL, ORIGINAL)):
        raise UserError(
            f"The labels in {studies.folder} outline {', '.join(saved)}, and say nothing of other classes. "
            "Leave out --classes, or start another studies folder."
        )
    if not names:
        raise UserError(f"{studies.folder} has no classes yet. Say what to outline with --classes, or give a --run.")
    if len(keys) < len(names):
        raise UserError(f"--classes {','.join(names)} names a class twice. Give each once.")
    require_few_classes(path, len(names))
    classes = {name: value for value, name in enumerate(names, 1)}
    write_json(path, {BACKGROUND: 0, **classes, "ignore": IGNORE})
    return classes
