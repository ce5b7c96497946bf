"""nnU-Net's raw layout: `imagesTr/<case>_0000.png` with `labelsTr/<case>.png`, and `dataset.json`."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from monai_surg.data.catalogue import Catalogue, Record
from monai_surg.data.reading.class_lists import parse_class_list
from monai_surg.data.reading.layout import Layout, Reading, folders, named
from monai_surg.data.reading.mask_values import Table, listed_classes, name_values
from monai_surg.data.reading.pairing import Files, by_name, pair
from monai_surg.data.tables import read_document
from monai_surg.errors import UserError
from monai_surg.media.images import IMAGE_SUFFIXES, list_files, name_below

_CHANNEL = re.compile(r"(.+)_(\d{4})")


def _is_data_set(root: Path) -> bool:
    """Whether a frame has a channel's number that its mask lacks. Without one, this is plain folders or a datalist."""
    if not (root / "labelsTr").is_dir():
        return False
    images, masks = (
        {name_below(path, folder) for folder in named(root, name) for path in list_files(folder, IMAGE_SUFFIXES)}
        for name in ("imagestr", "labelstr")
    )
    return any(f"{name}_0000" in images and name not in images for name in masks)


def _data_sets(root: Path) -> list[Path]:
    return [root] if _is_data_set(root) else list(filter(_is_data_set, folders(root)))


def read(root: Path, reading: Reading) -> Catalogue:
    root, *others = _data_sets(root)
    if others:
        raise UserError(f"{root} and {others[0].name} are separate nnU-Net data sets. Give each of them as data.")

    def files(name: str) -> Files:
        found = named(root, name)
        return by_name(list_files(found[0], IMAGE_SUFFIXES), found[0], reading) if found else {}

    records: list[Record] = []
    for ending, prefix in (("tr", ""), ("ts", "test/")):
        images = {prefix + _case(name, path): path for name, path in files(f"images{ending}").items()}
        masks = {prefix + name: path for name, path in files(f"labels{ending}").items()}
        records += [replace(record, split="test") if prefix else record for record in pair(images, masks, reading)]
    records, classes = name_values(records, listed_classes(root, reading) or _labels(root, reading), root, reading)
    return Catalogue(tuple(records), classes, "nnU-Net")


def _case(name: str, path: Path) -> str:
    found = _CHANNEL.fullmatch(name)
    if found and found[2] != "0000":
        raise UserError(
            f"{path} is one channel of a frame, and a frame is read from one file. Save each frame's channels "
            f"together as one RGB file, {found[1]}_0000.png, which nnU-Net reads too, and remove the others."
        )
    return found[1] if found else name


def _labels(root: Path, reading: Reading) -> Table | None:
    for path in named(root, "dataset.json"):
        reading.mark_read(path)
        labels: dict[str, Any] = read_document(path)["labels"]
        if region := next((name for name, value in labels.items() if isinstance(value, list) and len(value) > 1), None):
            raise UserError(
                f"{path} makes '{region}' a region of several values, and each value needs a name of its own. "
                f'Name them in {root / "classes.json"}, like {{"liver": 1, "gallbladder": 2}}.'
            )
        return parse_class_list(path, {k: v[0] if isinstance(v, list) else v for k, v in labels.items()})
    return None


LAYOUT = Layout("nnunet", lambda root: bool(_data_sets(root)), read, order=45, is_top_folder=_is_data_set)
