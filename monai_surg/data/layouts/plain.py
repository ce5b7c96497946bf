"""`images/` and `masks/`, paired by name, at the top or in each patient's folder; or masks beside their frames."""

from collections.abc import Iterator
from pathlib import Path

from monai_surg.data.catalogue import Catalogue
from monai_surg.data.reading.layout import IMAGE_FOLDERS, MASK_FOLDERS, Layout, Reading, folders, named
from monai_surg.data.reading.mask_values import listed_classes, name_values
from monai_surg.data.reading.pairing import MASK_ENDING, Files, by_name, pair
from monai_surg.data.unlabelled import FRAME_SUFFIXES
from monai_surg.media.images import IMAGE_SUFFIXES, list_files, name_below, walk_files

_RARER = ("groundtruth", "ground_truth", "ground truth", "gt", "gts", "seg", "segmentation", "annotation", "ann_dir")


def recognises(root: Path) -> bool:
    return _has_mask_folders(root) or any(_beside(root)[1])


def _mask_folders(home: Path) -> list[Path]:
    """The folders of masks. The rarer names count only where the usual ones hold none, such as `labels/` with text."""
    usual = [folder for folder in named(home, *MASK_FOLDERS) if any(walk_files(folder, IMAGE_SUFFIXES))]
    return usual or [folder for folder in named(home, *_RARER) if any(walk_files(folder, IMAGE_SUFFIXES))]


def _has_mask_folders(root: Path) -> bool:
    return any(map(_mask_folders, _homes(root)))


def _is_top_folder(folder: Path) -> bool:
    return any(map(folders, named(folder, *IMAGE_FOLDERS))) or bool(named(folder, "classes.json", "split.json"))


def read(root: Path, reading: Reading) -> Catalogue:
    images: Files = {}
    masks: Files = {}
    if _has_mask_folders(root):
        for home in _homes(root):
            prefix = "".join(f"{part}/" for part in home.relative_to(root).parts)
            for files, found, suffixes in (
                (images, named(home, *IMAGE_FOLDERS), FRAME_SUFFIXES),
                (masks, _mask_folders(home), IMAGE_SUFFIXES),
            ):
                for folder in found:
                    _add(files, by_name(list_files(folder, suffixes), folder, reading, prefix), reading)
    else:
        images, masks = (by_name(paths, root, reading) for paths in _beside(root))
    records, classes = name_values(pair(images, masks, reading), listed_classes(root, reading), root, reading)
    return Catalogue(tuple(records), classes, "plain folders")


def _homes(folder: Path, depth: int = 2) -> Iterator[Path]:
    """Yield the folders that hold a folder of images."""
    if named(folder, *IMAGE_FOLDERS):
        yield folder
    elif depth:
        for below in folders(folder):
            yield from _homes(below, depth - 1)


def _add(files: Files, more: Files, reading: Reading) -> None:
    for name, path in more.items():
        if (first := files.setdefault(name, path)) is not path:
            reading.problems.append(f"{first} and {path} stand for the same frame. Move one of their folders away.")


def _beside(root: Path) -> tuple[list[Path], list[Path]]:
    """Tell frames from the masks beside them, which are named like `frame_mask.png`."""
    sorts: tuple[list[Path], list[Path]] = ([], [])
    for path in list_files(root, FRAME_SUFFIXES):
        sorts[bool(MASK_ENDING.search(name_below(path, root)))].append(path)
    return sorts


LAYOUT = Layout("plain", recognises, read, order=90, is_top_folder=_is_top_folder)
