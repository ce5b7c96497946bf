"""CVAT's "Segmentation mask" export: `labelmap.txt` and `SegmentationClass/`. One task, or a folder of tasks."""

import re
from dataclasses import replace
from pathlib import Path

from monai_surg.data.catalogue import BACKGROUND, Catalogue, Record, classes_of
from monai_surg.data.frames import is_video
from monai_surg.data.reading.class_lists import colour_value, value_table
from monai_surg.data.reading.exports import VIDEO_FRAME
from monai_surg.data.reading.layout import (
    Layout,
    Reading,
    entries,
    folders,
    named,
    split_lists,
    with_listed_splits,
)
from monai_surg.data.reading.pairing import by_name, pair, with_values
from monai_surg.data.tables import read_text
from monai_surg.errors import UserError
from monai_surg.media.images import COLOUR, IMAGE_SUFFIXES, list_files

_LABEL = re.compile(r"(.+?)\s*:\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*(:.*)?")
_RENAMED = re.compile(r"(frame_\d{6})_\d+")


def read(root: Path, reading: Reading) -> Catalogue:
    records: list[Record] = []
    for task in _tasks(root):
        found = _read_task(task, reading)
        if task != root:
            found = [replace(record, name=f"{task.name}/{record.name}") for record in found]
        elif all(record.frame is not None or VIDEO_FRAME.fullmatch(record.name) for record in found):
            found = [replace(record, patient=task.resolve().name) for record in found]
        records += found
    classes = classes_of(name for record in records if record.mask for name in record.mask.covers)
    return Catalogue(tuple(records), classes, "CVAT")


def _tasks(root: Path) -> list[Path]:
    def is_task(folder: Path) -> bool:
        return (folder / "labelmap.txt").is_file() and (folder / "SegmentationClass").is_dir()

    return [root] if is_task(root) else [folder for folder in folders(root) if is_task(folder)]


def _read_task(task: Path, reading: Reading) -> list[Record]:
    folder = task / "SegmentationClass"
    masks = by_name(list_files(folder, IMAGE_SUFFIXES), folder, reading)
    if repeated := next((name for name in masks if (found := _RENAMED.fullmatch(name)) and found[1] in masks), None):
        raise UserError(
            f"{task} is a whole project of videos: {repeated} is CVAT's name for a second video's frame, and nothing "
            "says which video a frame is from. Export each task by itself, into a folder of its own, or export the "
            "project as 'CVAT for images', with 'Save images'."
        )
    videos = [path for path in entries(task) if is_video(path)]
    if stills := named(task, "jpegimages", "images"):
        images = by_name(list_files(stills[0], IMAGE_SUFFIXES), stills[0], reading)
    elif len(videos) == 1:
        images = {videos[0].stem: videos[0]}
        masks = {f"{videos[0].stem}/{name}": path for name, path in masks.items()}
    else:
        raise UserError(f"{task} has no frames. Export it with 'Save images', or put the task's one video in it.")
    reading.mark_read(task / "labelmap.txt")
    records = with_values(pair(images, masks, reading), _colours(task / "labelmap.txt"), "colours")
    return with_listed_splits(records, split_lists(task / "ImageSets" / "Segmentation", reading))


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


LAYOUT = Layout(
    "cvat",
    lambda root: bool(_tasks(root)),
    read,
    order=20,
    exports_every_frame=True,
    passes_over={"(^|/)SegmentationObject/": "the same masks, coloured by object"},
)
