"""COCO JSON, with polygons, run lengths or panoptic PNGs: one file, one for each split, or one for each video."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Any

from monai_surg.data.catalogue import BACKGROUND, Annotation, Catalogue, Record, classes_of
from monai_surg.data.patients.names import split_named
from monai_surg.data.reading.class_lists import colour_value, meaning
from monai_surg.data.reading.exports import (
    VIDEO_FRAME,
    Drawing,
    FrameFinder,
    annotate,
    named_by_path,
    report_missing,
    video_record,
    with_video_samples,
)
from monai_surg.data.reading.layout import JSON_START, Layout, Reading, export_home, files_near, locate, peek
from monai_surg.data.reading.unread import unread_format
from monai_surg.data.tables import read_document, well_formed
from monai_surg.errors import UserError, some_of
from monai_surg.media.images import COLOUR
from monai_surg.media.limits import require_few_classes

_KEYS = re.compile(rb'"(category_id|image_id|file_name)"\s*:|"images"\s*:\s*\[')
_LISTS = (re.compile(rb'"images"\s*:\s*\['), re.compile(rb'"categories"\s*:\s*\['))
_OTHER_TASKS = ("captions", "labels", "image_info", "person_keypoints", "panoptic", "stuff")


def read(root: Path, reading: Reading) -> Catalogue:
    top = root if root.is_dir() else export_home(root)
    finder = cache(FrameFinder)
    records: list[Record] = []
    classes: list[str] = []
    for path in _chosen(_files(root), reading):
        with well_formed(path, "COCO"):
            document = read_document(path)
            frames = _find_frames(path, document["images"], finder(export_home(path)), finder(top), reading)
            panoptic = any("segments_info" in entry for entry in document["annotations"])
            found, names = (_read_panoptic if panoptic else _read_shapes)(path, document, frames, reading)
        records += found
        classes += names
    records = with_video_samples(named_by_path(records, top))
    if all(VIDEO_FRAME.fullmatch(record.name.removeprefix("default/")) and not record.patient for record in records):
        records = [replace(record, patient=top.resolve().name) for record in records]
    return Catalogue(tuple(records), classes_of(classes), "COCO")


def _files(root: Path) -> list[Path]:
    """COCO files at the top, one folder down, or in that folder's `annotations/`."""
    return list(filter(_is_coco, files_near(root, ".json")))


def _is_coco(path: Path) -> bool:
    """Other formats share some of its keys, and the tools that write those leave their names in their COCO too."""
    text = peek(path)
    if not (re.match(JSON_START + rb"\{", text) and _KEYS.search(text)):
        return False
    return bool(_LISTS[0].search(text) and _LISTS[1].search(text)) or not unread_format(path)


def _chosen(paths: list[Path], reading: Reading) -> list[Path]:
    """Where a folder describes its frames for several of COCO's tasks, keep the one with the fullest masks."""
    reading.mark_read(*paths)
    tasks: dict[Path, set[str]] = defaultdict(set)
    for path in paths:
        tasks[path.parent].update(filter(path.name.startswith, ("instances", "panoptic", "stuff")))
    others = {
        path
        for path in paths
        if path.name.startswith(_OTHER_TASKS)
        and tasks[path.parent]
        and not path.name.startswith(min(tasks[path.parent]))
    }
    if others:
        reading.notes.append(
            f"Passed over {len(others)} file(s) of COCO's other tasks: {some_of(sorted(others))}. "
            "To read the masks of one, give that file as the data."
        )
    return [path for path in paths if path not in others]


def _find_frames(
    path: Path, images: list[dict[str, Any]], near: FrameFinder, anywhere: FrameFinder, reading: Reading
) -> dict[str, Record | None]:
    """Return each image's record by its id: a still, or a frame of the export's video. None is a missing frame."""
    ids = [str(image["id"]) for image in images]
    if len(set(ids)) < len(ids):
        raise UserError(f"{path} gives one id to two images, so their masks cannot be told apart. Export it again.")
    home, subset = near.home, path.stem.partition("_")[2]
    below = (f"images/{subset}", subset, f"images/{path.stem}", path.stem, "images", "data", "JPEGImages")
    bases = [path.parent, *(top / name for top in dict.fromkeys((home, anywhere.home)) for name in (*below, ""))]
    bases = list(filter(Path.is_dir, bases))
    names = [image["file_name"] for image in images]
    stills = [found if (found := locate(name, bases)).is_file() else near.still(name) for name in names]
    frames = [Record("", "", still) if still else None for still in stills]
    numbers = [VIDEO_FRAME.fullmatch(PureWindowsPath(name).name) for name in names]
    video = None
    if all(numbers) and not any(stills):
        video = anywhere.video(path.stem, subset, home.resolve().name)
        video = video or (near.videos[0] if len(near.videos) == 1 and len(_files(home)) == 1 else None)
    if video:
        title = video.stem if home == anywhere.home else home.name
        frames = [video_record(title, video, int(number[1]), path, reading) for number in numbers if number]
    else:
        advice = f"Export it with its images, or put them in {home / 'images'}"
        advice += f", or put the video in {home}, named like the file or its folder." if all(numbers) else "."
        report_missing(path, [name for name, still in zip(names, stills, strict=True) if not still], advice, reading)

    words = re.findall(r"[a-z]+", f"{path.stem} {home.name if home != anywhere.home else ''}".lower())
    split = next(filter(None, map(split_named, words)), None)
    records: dict[str, Record | None] = {}
    for key, item, frame in zip(ids, images, frames, strict=True):
        patient = next((str(item[k]) for k in ("patient", "patient_id", "video_id") if item.get(k) is not None), "")
        records[key] = frame and replace(frame, patient=patient, split=split)
    return records


def _entries(path: Path, document: dict[str, Any], reading: Reading) -> dict[str, list[dict[str, Any]]]:
    """Return the annotations of each image."""
    entries = defaultdict(list)
    listed = {str(category["id"]) for category in document["categories"]}
    for entry in document["annotations"]:
        for part in entry.get("segments_info", [entry]):
            if str(part["category_id"]) not in listed:
                raise UserError(f"{path} uses category {part['category_id']}, which it does not list. Export it again.")
        entries[str(entry["image_id"])].append(entry)
    for stray in sorted(entries.keys() - {str(image["id"]) for image in document["images"]}):
        reading.problems.append(f"{path} has masks for image {stray}, which it does not list. Export it again.")
    return entries


def _read_shapes(
    path: Path, document: dict[str, Any], frames: dict[str, Record | None], reading: Reading
) -> tuple[list[Record], tuple[str, ...]]:
    entries = _entries(path, document, reading)
    drawings = [
        Drawing(
            frame,
            path,
            (int(image["height"]), int(image["width"])) if image.get("height") else None,
            [(str(entry["category_id"]), _outline(entry)) for entry in entries[key]],
        )
        for (key, frame), image in zip(frames.items(), document["images"], strict=True)
        if frame
    ]
    used = {str(entry["category_id"]) for entry in document["annotations"]}
    parents = {category.get("supercategory") for category in document["categories"]}
    labels = {
        str(category["id"]): category["name"]
        for category in document["categories"]
        # Roboflow lists the project itself as a category.
        if str(category["id"]) in used or category.get("supercategory") != "none" or category["name"] not in parents
    }
    return annotate(drawings, labels, path, reading, kind="coco")


def _outline(entry: dict[str, Any]) -> Any:
    """An entry's segmentation, without polygons of under three points, which pycocotools would take for boxes."""
    outline = entry.get("segmentation")
    if isinstance(outline, list) and outline:
        polygons = outline if isinstance(outline[0], list) else [outline]
        return [polygon for polygon in polygons if len(polygon) >= 6]
    return outline


def _read_panoptic(
    path: Path, document: dict[str, Any], frames: dict[str, Record | None], reading: Reading
) -> tuple[list[Record], tuple[str, ...]]:
    """Each segment is painted in the colour of its id. Black is the background, unless that is a category."""
    require_few_classes(path, len(document["categories"]))
    entries = _entries(path, document, reading)
    names = {str(category["id"]): meaning(category["name"]) for category in document["categories"]}
    classes = classes_of(names.values())
    records = []
    for key, frame in frames.items():
        if frame and entries[key]:
            values = {COLOUR: None if BACKGROUND in names.values() else BACKGROUND}
            for segment in entries[key][0]["segments_info"]:
                values[colour_value(*int(segment["id"]).to_bytes(4, "little")[:3])] = names[str(segment["category_id"])]
            mask = locate(entries[key][0]["file_name"], [path.with_suffix(""), path.parent])
            frame = replace(frame, mask=Annotation(mask, values, classes, "colours"))
        records += [frame] if frame else []
    return records, classes


LAYOUT = Layout(
    "coco",
    lambda root: bool(_files(root)),
    read,
    order=60,
    reads_file=True,
    is_top_folder=lambda _: True,
    exports_every_frame=True,
    rivals_mask_folder=True,
    passes_over={r"(^|/)panoptic[^/]*/": "panoptic masks that the file which was read does not use"},
)
