"""A Supervisely project: `meta.json`, and `img/` and `ann/` in each of its data sets."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from monai_surg.data.catalogue import BACKGROUND, Annotation, Catalogue, classes_of
from monai_surg.data.reading.class_lists import meaning
from monai_surg.data.reading.exports import note_boxes
from monai_surg.data.reading.layout import Layout, Reading, folders
from monai_surg.data.reading.pairing import Files, by_name, pair
from monai_surg.data.shapes import DRAWN_BACKGROUND, is_outline
from monai_surg.data.tables import read_document, well_formed
from monai_surg.errors import UserError, collecting
from monai_surg.media.images import IGNORE, IMAGE_SUFFIXES, list_files
from monai_surg.media.limits import require_few_classes

_MASKS = ("bitmap", "polygon", "alpha_mask", "any")


def recognises(root: Path) -> bool:
    return (root / "meta.json").is_file() and any(_sets(root))


def read(root: Path, reading: Reading) -> Catalogue:
    listed = read_document(root / "meta.json")["classes"]
    titles = [item["title"] for item in listed if item.get("shape", "any") in _MASKS]
    require_few_classes(root / "meta.json", len(titles))
    numbers = {title: DRAWN_BACKGROUND if meaning(title) == BACKGROUND else n for n, title in enumerate(titles, 1)}
    values = {0: BACKGROUND, **{number: meaning(title) for title, number in numbers.items()}, IGNORE: None}
    classes, detail = classes_of(values.values()), json.dumps(numbers)

    images: Files = {}
    annotations: Files = {}
    for folder in _sets(root):
        prefix = f"{folder.relative_to(root).as_posix()}/"
        images |= by_name(list_files(folder / "img", IMAGE_SUFFIXES), folder / "img", reading, prefix)
        annotations |= by_name(list_files(folder / "ann", frozenset({".json"})), folder / "ann", reading, prefix)
    found = pair(images, annotations, reading)
    records = []
    boxed = 0
    reading.mark_read(root / "meta.json")
    for record in found:
        mask = None
        if record.mask:
            with collecting(reading.problems), well_formed(record.mask.path, "a Supervisely annotation"):
                covers = _covers(record.mask.path, {item["title"] for item in listed}, classes)
                boxed += covers != classes
                mask = Annotation(record.mask.path, values, covers, "supervisely", detail) if covers else None
        records.append(replace(record, mask=mask))
    if boxed:
        note_boxes(root, boxed, reading)
    return Catalogue(tuple(records), classes, "Supervisely")


def _sets(folder: Path) -> Iterator[Path]:
    for below in folders(folder):
        if (below / "ann").is_dir() and (below / "img").is_dir():
            yield below
        yield from _sets(below / "datasets")


def _covers(path: Path, titles: set[str], classes: tuple[str, ...]) -> tuple[str, ...]:
    """The classes without a mere box, point or line in this frame. A frame that has only those covers none."""
    objects = read_document(path)["objects"]
    for item in objects:
        if item["classTitle"] not in titles:
            raise UserError(f"{path} has the class '{item['classTitle']}', which meta.json lacks. Add it there.")
    boxed = {meaning(item["classTitle"]) for item in objects if not is_outline(item)}
    if objects and not any(map(is_outline, objects)):
        return ()
    return tuple(name for name in classes if name not in boxed)


LAYOUT = Layout(
    "supervisely",
    recognises,
    read,
    order=20,
    exports_every_frame=True,
    passes_over={"(^|/)(key_id_map.json$|meta/|img_info/)": "", "(^|/)masks_\\w+/": "other renderings of the masks"},
)
