"""A MONAI (Decathlon-style) datalist: the user's own, or the one that a run saved."""

import re
from pathlib import Path
from typing import Any

from monai_surg.data.catalogue import Catalogue
from monai_surg.data.datalist import restore_datalist
from monai_surg.data.patients.names import split_named
from monai_surg.data.reading.class_lists import parse_class_list
from monai_surg.data.reading.frame_lists import COLUMNS, read_rows
from monai_surg.data.reading.layout import Layout, Reading, entries, peek
from monai_surg.data.reading.mask_values import listed_classes
from monai_surg.data.tables import Row, heading_key, read_document
from monai_surg.errors import UserError

_SECTION = re.compile(rb'(?i)"(meanings|train(ing)?|val(id(at(e|ion))?)?|test(ing)?|unlabell?ed)"\s*:\s*\[')
_COLUMN_OF = {heading_key(alias): column for column, aliases in COLUMNS.items() for alias in (column, *aliases)}


def recognises(root: Path) -> bool:
    return (
        root.suffix.lower() == ".json" and bool(_SECTION.search(peek(root))) if root.is_file() else bool(_files(root))
    )


def read(root: Path, reading: Reading) -> Catalogue:
    path, *others = [root] if root.is_file() else _files(root)
    if others:
        raise UserError(f"{root} has several datalists, {path.name} and {others[0].name}. Give one as the data.")
    document = read_document(path)
    reading.mark_read(path)
    if "meanings" in document:
        return restore_datalist(path, document)
    rows = [
        _row(f"{path}, item {number} of '{section}'", item, split_named(section) or "")
        for section, items in document.items()
        if _is_section(section, items)
        for number, item in enumerate(items, 1)
    ]
    if not rows:
        raise UserError(f'{path} is neither COCO nor a datalist. List frames as "training": [{{"image", "label"}}].')
    if {row["split"] for row in rows if row["mask"]} == {"train"}:  # the format has no other word for "labelled"
        for row in rows:
            row["split"] = "" if row["split"] == "train" else row["split"]
    listed = parse_class_list(path, document["labels"]) if document.get("labels") else listed_classes(path.parent)
    return read_rows(path, rows, listed, reading, "MONAI datalist")


def _files(root: Path) -> list[Path]:
    return [
        path
        for path in entries(root)
        if path.suffix.lower() == ".json"
        and path.stem.lower().startswith(("dataset", "datalist"))
        and isinstance(document := read_document(path), dict)
        and any(_is_section(*pair) for pair in document.items())
    ]


def _is_section(name: str, items: Any) -> bool:
    return isinstance(items, list) and bool(split_named(name) or name.lower() in ("unlabelled", "unlabeled"))


def _row(where: str, item: Any, split: str) -> Row:
    row = Row(dict.fromkeys(COLUMNS, ""), split=split)
    row.where = where
    for key, value in ({"image": item} if isinstance(item, str) else item).items():
        if (column := _COLUMN_OF.get(heading_key(key))) and value is not None:
            row[column] = ",".join(value) if isinstance(value, list) else str(value).strip()
    if not row["image"]:
        raise UserError(f'{where} has no "image". Add the path of the frame.')
    return row


LAYOUT = Layout("datalist", recognises, read, order=70, reads_file=True, lists_patients=True)
