"""`images/<patient>/` and `masks/<patient>/`, paired by stem, with `classes.json` and an optional `split.json`."""

from pathlib import Path

from monai_surg.data.catalogue import BACKGROUND, IGNORE, Annotation, Catalogue, Record
from monai_surg.data.images import IMAGE_SUFFIXES, list_files
from monai_surg.files import read_json


def recognises(root: Path) -> bool:
    return (root / "images").is_dir() and (root / "masks").is_dir()


def read(root: Path) -> Catalogue:
    values: dict[int, str | None] = {value: name for name, value in read_json(root / "classes.json").items()}
    values |= {0: BACKGROUND, IGNORE: None}
    classes = tuple(name for name in values.values() if name and name != BACKGROUND)
    splits = read_json(root / "split.json") if (root / "split.json").exists() else {}
    split_of = {patient: split for split, patients in splits.items() for patient in patients}
    masks = {p.relative_to(root / "masks").with_suffix(""): p for p in list_files(root / "masks", IMAGE_SUFFIXES)}
    records = []
    for image in list_files(root / "images", IMAGE_SUFFIXES):
        name = image.relative_to(root / "images").with_suffix("")
        mask = Annotation(masks[name], values, classes) if name in masks else None
        records.append(Record(name.as_posix(), name.parts[0], image, mask=mask, split=split_of.get(name.parts[0])))
    return Catalogue(tuple(records), classes, "plain folders")
