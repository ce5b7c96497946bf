"""What a layout declares, what its reader is given, and the steps that several readers share."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath

from monai_surg.data.catalogue import Catalogue, Record
from monai_surg.data.options import ReadOptions
from monai_surg.data.patients.names import split_folder, split_named
from monai_surg.data.reading.documents import read_lines
from monai_surg.errors import UserError
from monai_surg.media.images import is_hidden, name_below

IMAGE_FOLDERS = ("images", "frames", "videos", "imgs", "img", "image", "imagestr", "jpegimages", "img_dir")
MASK_FOLDERS = ("masks", "labels", "mask", "label", "labelstr", "segmentations", "annotations")
JSON_START = rb"\A(?:\xef\xbb\xbf)?\s*"
"""A pattern for what may come before the first bracket of a JSON file."""
_PEEKED = 1 << 16


@dataclass
class Reading:
    """The options of one reading of the data, and the problems and notes that it gathers.

    Args:
        options: the user's data options.
        wanted: the classes asked for, which name the masks of a data set that has no names of its own.
        problems: what must be put right before training. A reader carries on past them.
        notes: what was assumed or passed over.
        used: the files that were read, besides those that records name.
        boxes: the number of frames with a box, line or point in place of a mask.
    """

    options: ReadOptions
    wanted: tuple[str, ...] = ()
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    used: set[str] = field(default_factory=set)
    boxes: int = 0

    def mark_read(self, *paths: Path) -> None:
        """Record that files were read or reported, so that they are not counted as passed over."""
        self.used.update(map(os.path.normpath, paths))


@dataclass(frozen=True)
class Layout:
    """A format of data set. Each module of `monai_surg.data.layouts` declares one, as `LAYOUT`.

    Args:
        name: its value of the option `layout`.
        recognises: whether a path holds data in this format.
        read: reads that data.
        order: lower is tried first. A published set holds lists and folders that would pass for a general format,
            and a format after plain folders (90) gives way to masks that were made from it.
        reads_file: whether the data may be given as one file, and not only as a folder.
        is_top_folder: whether a lone sub-folder that is recognised is the whole data set, as an archive unpacks it,
            and not its one patient, task or organ. By default it is unless its parent is recognised as well.
        lists_patients: whether the user writes its patients, in a list. Their paths then cannot overrule them.
        lists_splits: whether the user writes its splits, so that no training patient may be drawn for validation.
        exports_every_frame: whether frames get a mask though nobody annotated them, so that empty ones are ambiguous.
        may_lack_patients: whether its split file may name patients who have no frames yet.
        rivals_mask_folder: whether a folder of mask images beside it is a second set of masks to choose from.
        passes_over: why it leaves files unread, by a pattern for their paths. An empty reason needs no note.
    """

    name: str
    recognises: Callable[[Path], bool]
    read: Callable[[Path, Reading], Catalogue]
    order: int = 50
    reads_file: bool = False
    is_top_folder: Callable[[Path], bool] | None = None
    lists_patients: bool = False
    lists_splits: bool = False
    exports_every_frame: bool = False
    may_lack_patients: bool = False
    rivals_mask_folder: bool = False
    passes_over: Mapping[str, str] = field(default_factory=dict)


def entries(folder: Path) -> list[Path]:
    """Return what is directly in a folder, sorted, without hidden files."""
    return [folder / name for name in sorted(_names(folder))]


def _names(folder: Path) -> list[str]:
    return [name for name in os.listdir(folder) if not is_hidden(name)] if folder.is_dir() else []  # noqa: PTH208


def folders(folder: Path) -> list[Path]:
    """Return the folders directly in a folder, sorted, without hidden ones."""
    if not folder.is_dir():
        return []
    with os.scandir(folder) as found:
        return [folder / name for name in sorted(e.name for e in found if e.is_dir() and not is_hidden(e.name))]


def files_near(root: Path, suffix: str) -> list[Path]:
    """Return `root` if it is such a file. Else those at its top, one folder down, or in `annotations/` there."""
    if root.is_file():
        return [root] if root.suffix.lower() == suffix else []
    places = [root, *(place for below in folders(root) for place in (below, *named(below, "annotations")))]
    paths = (place / name for place in places for name in sorted(_names(place)) if name.lower().endswith(suffix))
    return [path for path in paths if path.is_file()]


def export_home(path: Path) -> Path:
    """Return the top folder of the export that holds an annotation file."""
    return path.parent.parent if path.parent.name.lower() == "annotations" else path.parent


def peek(path: Path) -> bytes:
    """Return the two ends of a file that may be large, which are enough to tell its format."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        start = file.read(_PEEKED)
        file.seek(max(path.stat().st_size - _PEEKED, file.tell()))
        return start + file.read()


def named(folder: Path, *names: str) -> list[Path]:
    """Return the entries of a folder that have one of these lower-case names, whatever their case, in that order."""
    found = [name for name in _names(folder) if name.lower() in names]
    return [folder / name for name in sorted(found, key=lambda name: names.index(name.lower()))]


def split_lists(folder: Path, reading: Reading) -> dict[str, str]:
    """Return the split of each name in a folder's `train.txt`, `val.txt` and `test.txt`."""
    splits: dict[str, str] = {}
    for path in entries(folder):
        reading.mark_read(path)
        if path.suffix.lower() == ".txt" and (split := split_named(path.stem)):
            for name in read_lines(path):
                if splits.setdefault(name, split) != split and reading.options.split != "new":
                    raise UserError(
                        f"{folder} lists {name} in both '{splits[name]}' and '{split}'. Keep it in one. If this is a "
                        "CVAT project of videos, their frames overwrote one another: export each task by itself."
                    )
    return splits


def with_listed_splits(records: Iterable[Record], splits: Mapping[str, str]) -> list[Record]:
    """Give each record the split that is listed for its name, or for its folder."""
    return [replace(r, split=splits.get(r.name) or splits.get(r.image.parent.name, r.split)) for r in records]


def with_folder_splits(records: Sequence[Record]) -> list[Record]:
    """Give each record the split that a folder in its name stands for."""
    return [replace(record, split=split_folder(record.name)) for record in records]


def locate(written: str, bases: Iterable[Path]) -> Path:
    """Find a file that a list names, with either kind of slash, below the first of `bases` that has it."""
    text = PureWindowsPath(written).as_posix()
    candidates = [base / text for base in bases]
    return next((path for path in candidates if path.is_file()), candidates[0])


def listed_names(paths: list[Path], base: Path) -> list[str]:
    """Name frames from a list by their paths below `base`, or else below the folder that they all share."""
    whole = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (`resolve` would follow links)
    top = Path(os.path.abspath(base))  # noqa: PTH100
    if not all(path.parts[: len(top.parts)] == top.parts for path in whole):
        top = Path(os.path.commonpath([path.parent for path in whole]))
    names = [name_below(path, top) for path in whole]
    if all(name.lower().startswith("images/") for name in names):
        return [name.partition("/")[2] for name in names]
    return names
