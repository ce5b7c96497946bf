"""Endoscapes as published: `{train,val,test}_seg/<video>_<frame>.jpg`, `semseg/` and `seg_label_map.txt`."""

from pathlib import Path

from monai_surg.data.catalogue import IGNORE, Annotation, Catalogue, Record
from monai_surg.data.images import IMAGE_SUFFIXES, list_files

_STRAY_TOOL = 7  # one published mask marks a tool with this value


def recognises(root: Path) -> bool:
    return (root / "seg_label_map.txt").is_file() and (root / "semseg").is_dir()


def read(root: Path) -> Catalogue:
    names = (root / "seg_label_map.txt").read_text(encoding="utf-8-sig").split()
    values = {_STRAY_TOOL: "tool", **dict(enumerate(names)), IGNORE: None}
    classes = tuple(names[1:])
    records = [
        Record(
            f"{split}_seg/{image.stem}",
            image.stem.split("_")[0],
            image,
            mask=Annotation(root / "semseg" / f"{image.stem}.png", values, classes),
            split=split,
        )
        for split in ("train", "val", "test")
        for image in list_files(root / f"{split}_seg", IMAGE_SUFFIXES)
    ]
    return Catalogue(tuple(records), classes, "Endoscapes")
