"""Reading lists with a row for each frame: a CSV or a MONAI datalist."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from monai_surg.data.catalogue import Annotation, Catalogue, Record, class_key
from monai_surg.data.frames import frame_count
from monai_surg.data.patients.table import PATIENT_HEADINGS, SPLIT_HEADINGS, split_in
from monai_surg.data.reading.layout import (
    IMAGE_FOLDERS,
    MASK_FOLDERS,
    Reading,
    listed_names,
    locate,
    named,
)
from monai_surg.data.reading.mask_values import Table, name_values
from monai_surg.data.reading.pairing import frame_index, pair
from monai_surg.data.tables import Row
from monai_surg.errors import UserError, collecting, some_of

_IMAGES = "image path, image file, image name, images, img, file, file name, file path, path, video path, video file"
_MASKS = "mask path, mask file, mask name, masks, label, label path, label file, segmentation, seg"
COLUMNS: Mapping[str, Sequence[str]] = {
    "image": _IMAGES.split(", "),
    "mask": _MASKS.split(", "),
    "patient": (*PATIENT_HEADINGS, "case", "case id", "case no", "case number", "surgery", "video id"),
    "split": SPLIT_HEADINGS,
    "frame": ("frame index", "frame number", "frame no", "frame idx"),
    "classes": ("covers", "annotated classes", "labelled classes"),
}


def read_rows(path: Path, rows: list[Row], listed: Table | None, reading: Reading, layout: str) -> Catalogue:
    """Turn rows with the `COLUMNS` into a catalogue. Relative paths start at the list's folder."""
    home = path.parent
    image_bases, mask_bases = ([home, *named(home, *names)] for names in (IMAGE_FOLDERS, MASK_FOLDERS))
    images = [locate(row["image"], image_bases) for row in rows]
    names = listed_names(images, home)
    patients = [row["patient"] for row in rows]
    if rows and rows[0].others:
        reading.notes.append(f"{path}: passed over the column(s) {some_of(rows[0].others, 6)}.")
    records: list[Record] = []
    annotated = {}
    for row, image, name, patient in zip(rows, images, names, patients, strict=True):
        with collecting(reading.problems):
            mask = (
                locate(row["mask"], mask_bases[::-1] if row["mask"] == row["image"] else mask_bases)
                if row["mask"]
                else None
            )
            for file in filter(None, (image, mask)):
                if not file.is_file():
                    raise UserError(
                        f"{row.where}: {file} does not exist. Give paths from the folder {home.absolute()}."
                    )
            if not patient and any(patients):
                raise UserError(f"{row.where} has no patient. Fill it in, so that the split can go by patient.")
            for record in _records(row, name, image, mask, reading):
                records.append(replace(record, patient=patient, split=split_in(row) or record.split))
                annotated[record.name] = row
    records, classes = name_values(records, listed, home, reading)
    return Catalogue(tuple(_narrow(record, annotated[record.name]) for record in records), classes, layout)


def _records(row: Row, name: str, image: Path, mask: Path | None, reading: Reading) -> list[Record]:
    count = frame_count(image) if row["frame"] else None
    if count is None:
        return pair({name: image}, {name: mask} if mask else {}, reading)
    number = row["frame"].removesuffix(".0")
    if not number.isdecimal():
        raise UserError(f"{row.where}: '{row['frame']}' is not a frame number. Write a whole number, such as 1250.")
    index = frame_index(int(number), image, count, row.where, reading)
    if index is None:
        return []
    annotation = Annotation(mask, {}, (), detail=str(index) if frame_count(mask) else "null") if mask else None
    return [Record(f"{name}/{index:06d}", "", image, index, annotation)]


def _narrow(record: Record, row: Row) -> Record:
    """Keep to the classes that the row says were annotated."""
    if not (record.mask and row["classes"]):
        return record
    known = {class_key(name): name for name in record.mask.covers}
    given = [name for name in re.split(r"[,;|]", row["classes"]) if name.strip()]
    for name in given:
        if class_key(name) not in known:
            raise UserError(
                f"{row.where}: there is no class '{name.strip()}'. Use some of: {', '.join(known.values())}."
            )
    covers = tuple(name for key, name in known.items() if key in map(class_key, given))
    return replace(record, mask=replace(record.mask, covers=covers))
