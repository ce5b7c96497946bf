"""A MONAI Label datastore: flat `<patient>__<frame>.png`, with accepted labels in `labels/final/`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from monai_surg.data.catalogue import Catalogue, Record, class_key
from monai_surg.data.reading.layout import Layout, Reading, entries
from monai_surg.data.reading.mask_values import listed_classes, name_values
from monai_surg.data.reading.pairing import by_name, pair
from monai_surg.data.tables import read_document
from monai_surg.media.images import IMAGE_SUFFIXES, list_files, name_below, suffix_of

NOT_ANNOTATED = Path("labels", "not_annotated.json")
"""By frame, the classes that were added to the studies after its label was saved."""
_INDEX = "datastore_v2.json"


def recognises(root: Path) -> bool:
    return (root / "labels" / "final").is_dir() or (root / _INDEX).is_file()


def read(root: Path, reading: Reading) -> Catalogue:
    final = root / "labels" / "final"
    objects = read_document(root / _INDEX).get("objects", {}) if (root / _INDEX).is_file() else {}
    labels = [path for path in list_files(final, IMAGE_SUFFIXES) if not _is_superseded(path, final, objects)]
    images = by_name((path for path in entries(root) if suffix_of(path) in IMAGE_SUFFIXES), root, reading)
    records = [
        replace(record, patient=record.name.rpartition("__")[0])
        for record in pair(images, by_name(labels, final, reading), reading)
    ]
    records, classes = name_values(records, listed_classes(root), root, reading)
    later = read_document(root / NOT_ANNOTATED).get("entries", {}) if (root / NOT_ANNOTATED).is_file() else {}
    return Catalogue(tuple(_without(record, later.get(record.name)) for record in records), classes, "MONAI Label")


def _without(record: Record, classes: list[str] | None) -> Record:
    """The record with a mask that does not cover `classes`."""
    if not (record.mask and classes):
        return record
    covers = tuple(name for name in record.mask.covers if class_key(name) not in map(class_key, classes))
    return replace(record, mask=replace(record.mask, covers=covers))


def _is_superseded(path: Path, final: Path, objects: dict[str, Any]) -> bool:
    """A label saved again in another format leaves the old file behind. The index knows which is current."""
    name = name_below(path, final)
    current = objects.get(name, {}).get("labels", {}).get("final", {}).get("ext")
    return bool(current) and path.name != name + current and (final / (name + current)).is_file()


LAYOUT = Layout(
    "monai_label",
    recognises,
    read,
    order=30,
    may_lack_patients=True,
    passes_over={"^labels/final/": "saved again in another format", "/|\\.json$": ""},
)
