"""DAVIS, YouTube-VOS and SAM 2: `JPEGImages/<video>/00000.jpg` with `Annotations/<video>/00000.png`."""

import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from monai_surg.data.catalogue import BACKGROUND, Annotation, Catalogue, Record, classes_of
from monai_surg.data.reading.class_lists import meaning
from monai_surg.data.reading.layout import Layout, Reading, folders, named, split_lists, with_listed_splits
from monai_surg.data.reading.mask_values import listed_classes, name_values
from monai_surg.data.reading.pairing import Files, by_name, pair
from monai_surg.data.tables import read_document, well_formed
from monai_surg.errors import UserError
from monai_surg.media.images import IGNORE, IMAGE_SUFFIXES, list_files, walk_files

_RESOLUTIONS = ("full-resolution", "1080p", "480p")


def _folders(root: Path) -> tuple[Path, Path] | None:
    """Return the folders of frames and of masks, at the highest resolution that both have."""
    images, masks = named(root, "jpegimages", "jpegimages_24fps"), named(root, "annotations", "annotations_6fps")
    if not (images and masks and any(walk_files(masks[0], IMAGE_SUFFIXES))):
        return None
    sizes = [size.name for size in named(images[0], *_RESOLUTIONS) if (masks[0] / size.name).is_dir()]
    return (images[0] / sizes[0], masks[0] / sizes[0]) if sizes else (images[0], masks[0])


def _homes(root: Path) -> list[tuple[Path, tuple[Path, Path]]]:
    """The data set itself, or each of its splits."""
    return [(home, found) for home in ([root] if _folders(root) else folders(root)) if (found := _folders(home))]


def read(root: Path, reading: Reading) -> Catalogue:
    listed = listed_classes(root, reading)
    records: list[Record] = []
    for home, found in _homes(root):
        prefix = "" if home == root else f"{home.name}/"
        images, masks = (by_name(list_files(folder, IMAGE_SUFFIXES), folder, reading, prefix) for folder in found)
        objects = _take_objects(images, masks)
        some = pair(images, masks, reading)
        some = [replace(r, mask=_layers(objects[r.name])) if r.name in objects else r for r in some]
        for year in [*named(home / "ImageSets", "2017", "2016"), home / "ImageSets"][:1]:
            some = with_listed_splits(some, split_lists(year, reading))
        records += some if listed else _with_categories(some, home, reading)
    unnamed = any(record.mask and not record.mask.values for record in records)
    records, classes = name_values(records, listed, root, reading)
    if unnamed and len(classes) > 1:
        reading.notes.append(f"{root}: an object's number is taken to mean the same class in every video.")
    return Catalogue(tuple(records), classes, "DAVIS")


def _take_objects(images: Files, masks: Files) -> dict[str, dict[int, Path]]:
    """Take out the masks that SAM 2 saves apart, as `<video>/<object>/00000.png`, and return each frame's."""
    objects: dict[str, dict[int, Path]] = defaultdict(dict)
    for name in [name for name in masks if name not in images and name.count("/") > 1]:
        video, number, frame = name.rsplit("/", 2)
        if number.isdecimal() and f"{video}/{frame}" in images:
            objects[f"{video}/{frame}"][int(number)] = masks.pop(name)
    first = min((number for layers in objects.values() for number in layers), default=1)
    return {name: {n + (first == 0): path for n, path in layers.items()} for name, layers in objects.items()}


def _layers(objects: dict[int, Path]) -> Annotation:
    if max(objects) >= IGNORE:
        raise UserError(f"{objects[max(objects)].parent} has too high a number. Number objects from 1 to 254.")
    detail = [(f"../{path.parent.name}/{path.name}", value) for value, path in objects.items()]
    return Annotation(next(iter(objects.values())), {}, (), "layers", json.dumps(detail))


def _with_categories(records: list[Record], home: Path, reading: Reading) -> list[Record]:
    """Name each video's objects from YouTube-VOS's `meta.json`, if there is one."""
    for path in named(home, "meta.json"):
        reading.mark_read(path)
        with well_formed(path, "YouTube-VOS's list of objects"):
            tables = {
                video: {0: BACKGROUND} | {int(n): meaning(item["category"]) for n, item in listed["objects"].items()}
                for video, listed in read_document(path)["videos"].items()
            }
            covers = classes_of(name for table in tables.values() for name in table.values())
            return [
                replace(r, mask=replace(r.mask, values=tables[r.image.parent.name], covers=covers)) if r.mask else r
                for r in records
            ]
    return records


LAYOUT = Layout(
    "davis",
    lambda root: bool(_homes(root)),
    read,
    order=46,
    is_top_folder=lambda folder: bool(_folders(folder)) and folder.name.lower() != "train",
    passes_over={r"/(480p|1080p)/": "copies at a lower resolution", "(^|/)ImageSets/": ""},
)
