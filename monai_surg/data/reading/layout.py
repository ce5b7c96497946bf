"""What a layout declares, what its reader is given, and the steps that several readers share."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from monai_surg.data.catalogue import Catalogue
from monai_surg.data.options import ReadOptions
from monai_surg.media.images import is_hidden, name_below

IMAGE_FOLDERS = ("images", "frames", "videos", "imgs", "img", "image", "imagestr")
MASK_FOLDERS = ("masks", "labels", "mask", "label", "labelstr", "segmentations", "annotations")


@dataclass
class Reading:
    """The options of one reading of the data, and the problems and notes that it gathers.

    Args:
        options: the user's data options.
        wanted: the classes asked for, which name the masks of a data set that has no names of its own.
        problems: what must be put right before training. A reader carries on past them.
        notes: what was assumed or passed over.
    """

    options: ReadOptions
    wanted: tuple[str, ...] = ()
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Layout:
    """A format of data set. Each module of `monai_surg.data.layouts` declares one, as `LAYOUT`.

    Args:
        name: its value of the option `layout`.
        recognises: whether a path holds data in this format.
        read: reads that data.
        order: lower is tried first. A published set holds lists and folders that would pass for a general format.
        reads_file: whether the data may be given as one file, and not only as a folder.
        is_top_folder: whether a lone sub-folder that is recognised is the whole data set, as an archive unpacks it,
            and not its one patient, task or organ. By default it is unless its parent is recognised as well.
        lists_patients: whether the user writes its patients, in a list. Their paths then cannot overrule them.
        lists_splits: whether the user writes its splits, so that no training patient may be drawn for validation.
        exports_every_frame: whether frames get a mask though nobody annotated them, so that empty ones are ambiguous.
        may_lack_patients: whether its split file may name patients who have no frames yet.
        rivals_mask_folder: whether a folder of mask images beside it is a second set of masks to choose from.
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


def entries(folder: Path) -> list[Path]:
    """Return what is directly in a folder, sorted, without hidden files."""
    return [folder / name for name in sorted(_names(folder))]


def _names(folder: Path) -> list[str]:
    return [path.name for path in folder.iterdir() if not is_hidden(path.name)] if folder.is_dir() else []


def folders(folder: Path) -> list[Path]:
    """Return the folders directly in a folder, sorted, without hidden ones."""
    return [path for path in entries(folder) if path.is_dir()]


def named(folder: Path, *names: str) -> list[Path]:
    """Return the entries of a folder that have one of these lower-case names, whatever their case, in that order."""
    found = [name for name in _names(folder) if name.lower() in names]
    return [folder / name for name in sorted(found, key=lambda name: names.index(name.lower()))]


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
