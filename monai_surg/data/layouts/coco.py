"""COCO JSON, with polygons or run lengths. A file named after a split, like `instances_val.json`, sets it."""

import json
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from monai_surg.data.catalogue import BACKGROUND, Annotation, Catalogue, Record, classes_of
from monai_surg.data.frames import frame_shape
from monai_surg.data.patients import split_named
from monai_surg.data.reading.class_lists import meaning
from monai_surg.data.reading.layout import Layout, Reading, entries, folders, listed_names, locate
from monai_surg.data.tables import read_document
from monai_surg.errors import UserError
from monai_surg.media.limits import require_few_classes

_SIGNS = re.compile(rb'"(categories|category_id|file_name)"\s*:')


def read(root: Path, reading: Reading) -> Catalogue:
    home = root if root.is_dir() else root.parent.parent if root.parent.name.lower() == "annotations" else root.parent
    found: list[Record] = []
    classes: list[str | None] = []
    for path in _files(root):
        document = read_document(path)
        require_few_classes(path, len(document["categories"]))
        numbers = {str(category["id"]): number for number, category in enumerate(document["categories"], 1)}
        values = {0: BACKGROUND, **{numbers[str(c["id"])]: meaning(c["name"]) for c in document["categories"]}}
        classes += values.values()
        found += _read_file(path, document, numbers, values, home, reading)
    names = listed_names([record.image for record in found], home)
    patients = [record.patient for record in found]
    if not all(patients):
        patients = [""] * len(found)
    records = (replace(r, name=name, patient=patient) for r, name, patient in zip(found, names, patients, strict=True))
    return Catalogue(tuple(records), classes_of(classes), "COCO")


def _files(root: Path) -> list[Path]:
    """COCO files in `root` or one folder down, told by the keys at their two ends, since they may be large."""

    def is_coco(path: Path) -> bool:
        with path.open("rb") as file:
            ends = file.read(1 << 16)
            file.seek(max(path.stat().st_size - (1 << 16), file.tell()))
            return bool(_SIGNS.search(ends + file.read()))

    paths = [root] if root.is_file() else [path for folder in (root, *folders(root)) for path in entries(folder)]
    return [path for path in paths if path.suffix.lower() == ".json" and path.is_file() and is_coco(path)]


def _read_file(
    path: Path,
    document: dict[str, Any],
    numbers: dict[str, int],
    values: dict[int, str | None],
    home: Path,
    reading: Reading,
) -> list[Record]:
    entries_of = defaultdict(list)
    for entry in document["annotations"]:
        if str(entry["category_id"]) not in numbers:
            raise UserError(f"{path} uses category {entry['category_id']}, which it does not list. Export it again.")
        entries_of[str(entry["image_id"])].append((numbers[str(entry["category_id"])], _outline(entry)))
    ids = [str(image["id"]) for image in document["images"]]
    if len(set(ids)) < len(ids):
        raise UserError(f"{path} gives one id to two images, so their masks cannot be told apart. Export it again.")
    for stray in sorted(entries_of.keys() - set(ids)):
        reading.problems.append(f"{path} has masks for image {stray}, which it does not list. Export it again.")

    words = re.findall(r"[a-z]+", f"{path.stem} {path.parent.name if path.parent != home else ''}".lower())
    split = next(filter(None, map(split_named, words)), None)
    subset = path.stem.partition("_")[2]
    below = (f"images/{subset}", subset, f"images/{path.stem}", path.stem, "images", "data", "JPEGImages")
    bases = [base for base in (path.parent, *(home / name for name in below), home) if base.is_dir()]
    covers = classes_of(values.values())
    records, boxed = [], 0
    for key, item in zip(ids, document["images"], strict=True):
        patient = next((str(item[k]) for k in ("patient", "patient_id", "video_id") if item.get(k) is not None), "")
        record = Record("", patient, locate(item["file_name"], bases), split=split)
        outlines = [(value, outline) for value, outline in entries_of[key] if outline]
        boxes = {values[value] for value, outline in entries_of[key] if not outline}
        boxed += bool(boxes)
        if outlines or not boxes:
            shape = (int(item["height"]), int(item["width"])) if item.get("height") else frame_shape(record)
            known = tuple(name for name in covers if name not in boxes) if boxes else covers
            detail = json.dumps({"shape": shape, "outlines": outlines}, separators=(",", ":"))
            record = replace(record, mask=Annotation(path, values, known, "coco", detail))
        records.append(record)
    if boxed:
        reading.notes.append(
            f"{path}: in {boxed} frame(s) a class has a box and no mask, and is left unlabelled there."
        )
    return records


def _outline(entry: dict[str, Any]) -> Any:
    """An entry's segmentation, without polygons of under three points, which pycocotools would take for boxes."""
    outline = entry.get("segmentation")
    if isinstance(outline, list) and outline:
        polygons = outline if isinstance(outline[0], list) else [outline]
        return [polygon for polygon in polygons if len(polygon) >= 6]
    return outline


LAYOUT = Layout(
    "coco",
    lambda root: bool(_files(root)),
    read,
    order=60,
    reads_file=True,
    is_top_folder=lambda _: True,
    exports_every_frame=True,
    rivals_mask_folder=True,
)
