"""The studies folder: frames, labels and drafts. Every file is replaced in one step, so a kill loses nothing.

<patient>__<frame>.png      the frames
labels/final/<id>.png       the saved labels, numbered as in classes.json
labels/not_annotated.json   the classes that were added after a label was saved
labels/.history/            every label that was replaced or removed
.labelling/                 drafts, the frames that are not surgery, and the loop's own records
"""

import hashlib
import os
import re
import shutil
import threading
import time
from collections.abc import Collection, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from monai_surg.data.catalogue import Record
from monai_surg.data.layouts.monai_label import NOT_ANNOTATED
from monai_surg.data.masks import count_values
from monai_surg.errors import UserError
from monai_surg.files import atomic, read_json, write_json
from monai_surg.media.images import IMAGE_SUFFIXES, read_values, write_image

FINAL, ORIGINAL = "final", "original"
SEPARATOR = "__"
_FORMAT_VERSION = 1
_ID = re.compile(r"(?!\.)[^/\\:\0]+__[^/\\:\0]+")
_SUFFIX = re.compile(f"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})$", re.IGNORECASE)
_LONGEST_ID = 200  # bytes; a file's name has 255
_SETTLED_NS = 50_000_000


class UnknownId(UserError):
    """A request for a frame or a label that is not there."""


class Listing:
    """The files in one folder by id, read again only when the folder has changed.

    Args:
        folder: it need not exist yet.
    """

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


class Table:
    """A mapping in a JSON file, read again only when the file has changed.

    Args:
        path: it need not exist yet.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._version: object = None
        self._entries: dict[str, Any] = {}
        self._lock = threading.RLock()

    def read(self) -> dict[str, Any]:
        """The entries. Do not change them."""
        with self._lock:
            status = self._path.stat() if self._path.exists() else None
            if (version := status and (status.st_ino, status.st_ctime_ns, status.st_size)) != self._version:
                match read_json(self._path) if status else {"format_version": _FORMAT_VERSION, "entries": {}}:
                    case {"format_version": 1, "entries": dict(entries)}:
                        self._entries, self._version = entries, version
                    case _:
                        raise UserError(f"{self._path} is damaged or of a newer monai-surg. Restore it, or upgrade.")
            return self._entries

    def update(self, changes: Mapping[str, Any]) -> None:
        """Set some entries. None removes one."""
        with self._lock:
            entries = {key: value for key, value in {**self.read(), **changes}.items() if value is not None}
            if entries != self._entries:
                write_json(self._path, {"format_version": _FORMAT_VERSION, "entries": entries})
                self._version = ()


class Store:
    """The frames and labels in a studies folder.

    Args:
        folder: the studies folder.

    Attributes:
        drafts: what was drawn in the page and is not yet saved as a label.
        not_surgery: the frames that were taken out of the studies.
        not_annotated: by frame, the classes of which its label says nothing.
        sources: by frame, the video and the place in it that it was imported from.
        skipped: the frames that are not to be offered again.
        writing: held during each change. Hold it to check and change in one step.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.own = self.folder / ".labelling"
        self.frames = Listing(self.folder)
        self.drafts, self.not_surgery = Listing(self.own / "drafts"), Listing(self.own / "not_surgery")
        self.not_annotated = Table(self.folder / NOT_ANNOTATED)
        self.sources, self.skipped = Table(self.own / "sources.json"), Table(self.own / "skipped.json")
        self.writing = threading.RLock()
        self._labels = {tag: Listing(self.folder / "labels" / tag) for tag in (FINAL, ORIGINAL)}

    def create(self) -> None:
        """Make the folder, for its owner alone, and the one by which other commands know its layout."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        self.labels().folder.mkdir(parents=True, exist_ok=True)

    def labels(self, tag: str = FINAL) -> Listing:
        """The labels of one of MONAI Label's tags."""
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

    def labelled(self) -> dict[str, frozenset[int]]:
        """The values that each frame's saved label holds, for the frames that have one."""
        frames, labels = self.frames.names(), self.labels()
        with self.writing:
            paths = {name: labels.folder / file for name, file in labels.names().items() if name in frames}
            changed = {name: path.stat().st_ctime_ns for name, path in paths.items()}
        return {name: _values_in(path, changed[name]) for name, path in paths.items()}

    def require_frames(self) -> None:
        """Refuse a folder with no frames, or with frames whose patient is unknown."""
        fix = "To import videos or frames, run: monai-surg label VIDEOS --out STUDIES"
        if not (self.frames.names() or self.not_surgery.names()):
            raise UserError(f"{self.folder} holds no frames. {fix}")
        for name, file in self.frames.names().items():
            if not _ID.fullmatch(name):
                raise UserError(f"{self.folder / file} is not named <patient>__<frame>. Move such files away. {fix}")

    def add_frame(self, name: str, frame: np.ndarray) -> None:
        """Save (3, H, W) pixels under a new id, and nothing else of the file that they came from."""
        if not _ID.fullmatch(name) or len(os.fsencode(name)) > _LONGEST_ID:
            raise UserError(f"'{name}' cannot be an id. Name it <patient>__<frame>, in up to {_LONGEST_ID} letters.")
        with self.writing:
            if existing := self.frames.path(name) or self.not_surgery.path(name):
                raise UserError(f"{existing} is already another frame. Give this one another name or patient.")
            _write(self.folder / f"{name}.png", frame)

    def take_out(self, name: str) -> None:
        """Move a frame that is not surgery, and any label of it, to where no training reads them."""
        with self.writing:
            frame = self.frame(name)
            if label := self.labels().path(name):
                self.save_draft(name, read_values(self.drafts.path(name) or label))
                self.remove_label(name)
            self.not_surgery.folder.mkdir(parents=True, exist_ok=True)
            frame.rename(self.not_surgery.folder / frame.name)

    def put_back(self, name: str) -> None:
        """Undo `take_out`. A label that the frame had comes back as its draft."""
        with self.writing:
            if (path := self.not_surgery.path(name)) and not self.frames.path(name):
                path.rename(self.folder / path.name)

    def revision(self, name: str) -> str:
        """A key that changes whenever a frame's label or draft does."""
        with self.writing:
            paths = (self.labels().path(name), self.drafts.path(name))
            return hashlib.sha256(b"/".join(path.read_bytes() if path else b"" for path in paths)).hexdigest()[:16]

    def save_draft(self, name: str, labels: np.ndarray, *, keep_earlier: bool = False) -> None:
        """Save a frame's unfinished (H, W) label. With `keep_earlier`, the draft before it goes to the history."""
        with self.writing:
            if keep_earlier:
                self._archive(self.drafts, name)
            _write(self.drafts.folder / f"{name}.png", labels)

    def drop_draft(self, name: str, *, keep: bool = True) -> None:
        """Remove a frame's draft, if it has one. With `keep`, it goes to the history."""
        with self.writing:
            if draft := self._archive(self.drafts, name) if keep else self.drafts.path(name):
                draft.unlink()

    def save_label(self, name: str, labels: np.ndarray, tag: str = FINAL, not_annotated: Collection[str] = ()) -> None:
        """Save a frame's (H, W) label, which says nothing of the classes `not_annotated`.

        At every moment either the old label or the new one is whole on disk, and claims no more than it covers.
        """
        path = self.labels(tag).folder / f"{name}.png"
        with self.writing:
            if tag == FINAL and not_annotated:
                self.not_annotated.update({name: sorted({*not_annotated, *self.not_annotated.read().get(name, ())})})
            earlier = self._archive(self.labels(tag), name)
            _write(path, labels)
            if earlier and not earlier.samefile(path):
                earlier.unlink()
            if tag == FINAL:
                self.not_annotated.update({name: sorted(not_annotated) or None})

    def remove_label(self, name: str, tag: str = FINAL) -> None:
        """Move a label to the history."""
        with self.writing:
            if not (earlier := self._archive(self.labels(tag), name)):
                raise UnknownId(f"'{name}' has no {tag} label to remove.")
            earlier.unlink()

    def _archive(self, listing: Listing, name: str) -> Path | None:
        if earlier := listing.path(name):
            history = self.folder / "labels" / ".history" / listing.folder.name
            with atomic(history / f"{time.time_ns()}-{earlier.name}") as scratch:
                shutil.copyfile(earlier, scratch)
        return earlier


def patient_of(name: str) -> str:
    """The patient in a frame's id."""
    return name.rpartition(SEPARATOR)[0]


def _write(path: Path, pixels: np.ndarray) -> None:
    with atomic(path) as scratch:
        write_image(scratch, pixels)


@lru_cache(maxsize=1 << 16)
def _values_in(path: Path, _changed: int) -> frozenset[int]:
    return frozenset(count_values(read_values(path)))
