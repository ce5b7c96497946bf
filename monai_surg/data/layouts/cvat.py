"""CVAT's "Segmentation mask" export: `labelmap.txt` and `SegmentationClass/`. One task, or a folder of tasks."""

import re
from dataclasses import replace
from pathlib import Path

from monai_surg.data.catalogue import BACKGROUND, Catalogue, Record, classes_of
from monai_surg.data.frames import is_video
from monai_surg.data.patients import split_named
from monai_surg.data.reading.class_lists import colour_value, value_table
from monai_surg.data.reading.layout import Layout, Reading, entries, folders, named
from monai_surg.data.reading.pairing import by_name, pair, with_values
from monai_surg.data.tables import read_text
from monai_surg.errors import UserError
from monai_surg.media.images import COLOUR, IMAGE_SUFFIXES, list_files

_LABEL = re.compile(r"(.+?)\s*:\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*(:.*)?")


def read(root: Path, reading: Reading) -> Catalogue:
    records: list[Record] = []
    for task in _tasks(root):
        found = _read_task(task, reading)
        one_video = task == root and all(re.fullmatch(r"frame_\d+", r.name) or r.frame is not None for r in found)
        patients = [task.resolve().name if one_video else ""] * len(found)
        prefix = "" if task == root else f"{task.name}/"
        records += [replace(r, name=prefix + r.name, patient=p) for r, p in zip(found, patients, strict=True)]
    classes = classes_of(name for record in records if record.mask for name in record.mask.covers)
    return Catalogue(tuple(records), classes, "CVAT")


def _tasks(root: Path) -> list[Path]:
    def is_task(folder: Path) -> bool:
        return (folder / "labelmap.txt").is_file() and (folder / "SegmentationClass").is_dir()

    return [root] if is_task(root) else [folder for folder in folders(root) if is_task(folder)]


def _read_task(task: Path, reading: Reading) -> list[Record]:
    folder = task / "SegmentationClass"
    masks = by_name(list_files(folder, IMAGE_SUFFIXES), folder, reading)
    videos = [path for path in entries(task) if is_video(path)]
    if stills := named(task, "jpegimages", "images"):
        images = by_name(list_files(stills[0], IMAGE_SUFFIXES), stills[0], reading)
    elif len(videos) == 1:
        images = {videos[0].stem: videos[0]}
        masks = {f"{videos[0].stem}/{name}": path for name, path in masks.items()}
    else:
        raise UserError(f"{task} has no frames. Export it with 'Save images', or put the task's one video in it.")
    subsets = {
        name: split
        for listing in entries(task / "ImageSets" / "Segmentation")
        if (split := split_named(listing.stem))
        for name in map(str.strip, read_text(listing).splitlines())
    }
    records = with_values(pair(images, masks, reading), _colours(task / "labelmap.txt"), "colours")
    return [replace(record, split=subsets.get(record.name, record.split)) for record in records]


def _colours(path: Path) -> dict[int, str | None]:
    pairs = []
    for number, line in enumerate(map(str.strip, read_text(path).splitlines()), 1):
        if line and not line.startswith("#"):
            found = _LABEL.fullmatch(line)
            if not found or max(colour := [int(channel) for channel in found.group(2, 3, 4)]) > 255:
                raise UserError(f"{path}, line {number} is not a label. Write it like 'liver:255,96,55::'.")
            pairs.append((colour_value(*colour), found[1]))
    table = value_table(path, pairs)
    return table if BACKGROUND in table.values() else {COLOUR: BACKGROUND} | table


LAYOUT = Layout("cvat", lambda root: bool(_tasks(root)), read, order=20, exports_every_frame=True)
