"""LabelMe: a JSON file of shapes for each annotated frame, beside it or in a folder of its own."""

import math
import os
import re
from itertools import islice
from pathlib import Path, PureWindowsPath
from typing import Any

from monai_surg.data.catalogue import Catalogue, Record
from monai_surg.data.reading.exports import (
    Drawing,
    FrameFinder,
    annotate,
    named_by_path,
    outlined_labels,
    report_missing,
)
from monai_surg.data.reading.layout import Layout, Reading, peek, with_folder_splits
from monai_surg.data.tables import read_document, well_formed
from monai_surg.errors import collecting
from monai_surg.media.images import IMAGE_SUFFIXES, list_files, name_below, walk_files

_SIGNS = (re.compile(rb'"shapes"\s*:\s*\['), re.compile(rb'"image(Path|Height|Data)"\s*:'))
_NO_OUTLINES = ("rectangle", "oriented_rectangle", "rotation", "line", "linestrip", "point", "points", "polygon")
_FILES_TRIED = 50
_JSON_FOLDERS = ("annotations", "ann", "labels", "json", "jsons", "labelme")


def recognises(root: Path) -> bool:
    return any(map(_is_labelme, islice(walk_files(root, frozenset({".json"})), _FILES_TRIED)))


def _is_labelme(path: str | Path) -> bool:
    text = peek(Path(path))
    return all(sign.search(text) for sign in _SIGNS)


def read(root: Path, reading: Reading) -> Catalogue:
    finder = FrameFinder(root)
    beside = {path.parent / name_below(path, path.parent): path for path in finder.stills}
    drawings, missing = [], []
    for path in list_files(root, frozenset({".json"})):
        if not (_is_labelme(path) or finder.still(_frame_name(path, root))):  # a frame's own file may be damaged
            continue
        reading.mark_read(path)
        with collecting(reading.problems), well_formed(path, "a LabelMe file"):
            document = read_document(path)
            # A file that was renamed with its frame still has the old name inside.
            image = beside.get(path.with_suffix("")) or _find(path, document.get("imagePath") or path.stem, finder)
            if not image:
                missing.append(path.name)
                continue
            size = document.get("imageHeight"), document.get("imageWidth")
            shapes = [(shape["label"].strip(), _outline(shape)) for shape in document["shapes"]]
            shape = (int(size[0]), int(size[1])) if all(size) else None
            drawings.append(Drawing(Record("", "", image), path, shape, shapes))
    report_missing(root, missing, "Put each frame beside its JSON file, under the same name.", reading)
    records, classes = annotate(drawings, outlined_labels(drawings), root, reading, ordered=True)
    drawn = {drawing.record.image for drawing in drawings}
    homes = {path.parent for path in drawn}
    records += [Record("", "", path) for path in finder.stills if path not in drawn and path.parent in homes]
    records = with_folder_splits(named_by_path(sorted(records, key=lambda record: record.image), root))
    return Catalogue(tuple(records), classes, "LabelMe")


def _find(path: Path, written: str, finder: FrameFinder) -> Path | None:
    stated = Path(os.path.normpath(path.parent / PureWindowsPath(written).as_posix()))
    if stated.suffix.lower() in IMAGE_SUFFIXES and stated.is_file():
        return stated
    name = _frame_name(path, finder.home)
    return finder.still(name) or finder.still(f"{name.rpartition('/')[0]}/{stated.name}")


def _frame_name(path: Path, root: Path) -> str:
    return "/".join(part for part in name_below(path, root).split("/") if part.lower() not in _JSON_FOLDERS)


def _outline(shape: dict[str, Any]) -> Any:
    kind, points = (shape.get("shape_type") or "polygon").strip().lower(), shape["points"]
    if kind == "polygon" and len(points) > 2:
        return {"corners": points}
    if kind == "circle":
        (x, y), radius = points[0], math.dist(*points)
        return {"circle": [x - radius, y - radius, x + radius, y + radius]}
    if kind == "mask":
        return {"png": shape["mask"], "origin": [int(number) for number in points[0]]}
    if kind not in _NO_OUTLINES:
        raise ValueError(f"'{kind}' is no kind of shape")
    return None


LAYOUT = Layout(
    "labelme",
    recognises,
    read,
    order=97,
    exports_every_frame=True,
    passes_over={r"\.(png|jpe?g|bmp|tiff?|webp)$": "in a folder with no LabelMe file; give it with --unlabelled"},
)
