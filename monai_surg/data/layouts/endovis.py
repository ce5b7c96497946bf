"""EndoVis 2018's robotic scene segmentation: `seq_N/left_frames/` and `seq_N/labels/`, in colour."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from monai_surg.data.catalogue import BACKGROUND, Catalogue, Record, classes_of
from monai_surg.data.patients.names import split_named
from monai_surg.data.reading.class_lists import colour_value, parse_class_list
from monai_surg.data.reading.layout import Layout, Reading, folders, named
from monai_surg.data.reading.pairing import by_name, pair, with_values
from monai_surg.data.tables import read_document
from monai_surg.media.images import IMAGE_SUFFIXES, list_files

_COLOURS = {
    BACKGROUND: (0, 0, 0),
    "instrument-shaft": (0, 255, 0),
    "instrument-clasper": (0, 255, 255),
    "instrument-wrist": (125, 255, 12),
    "kidney-parenchyma": (255, 55, 0),
    "covered-kidney": (24, 55, 125),
    "thread": (187, 155, 25),
    "clamps": (0, 255, 125),
    "suturing-needle": (255, 255, 125),
    "suction-instrument": (123, 15, 175),
    "small-intestine": (124, 155, 5),
    "ultrasound-probe": (12, 255, 141),
}


def _sequences(folder: Path, depth: int = 3) -> Iterator[Path]:
    if (folder / "left_frames").is_dir():
        yield folder
    elif depth:
        for below in folders(folder):
            if depth == 3 or re.search(r"seq|release|miccai|train|test|val", below.name, re.IGNORECASE):
                yield from _sequences(below, depth - 1)


def recognises(root: Path) -> bool:
    return any((sequence / "labels").is_dir() for sequence in _sequences(root))


def read(root: Path, reading: Reading) -> Catalogue:
    records: list[Record] = []
    for sequence in _sequences(root):
        above = sequence.relative_to(root).parts
        prefix, title = "".join(f"{part}/" for part in above), sequence.resolve().name
        images, masks = (
            by_name(list_files(sequence / name, IMAGE_SUFFIXES), sequence / name, reading, prefix)
            for name in ("left_frames", "labels")
        )
        reading.mark_read(*masks.values())
        for repaired in (sequence.parent / "repairs").glob(f"{title}_frame*.png"):
            masks[prefix + repaired.stem.removeprefix(f"{title}_")] = repaired
            reading.notes.append(f"{repaired.parent}: its masks are read in place of those that they repair.")
        # The published test set numbers its own four operations from 1 again.
        is_test = any("test" in re.findall("[a-z]+", part.lower()) and not split_named(part) for part in above)
        patient = f"test_{title}" if is_test else title
        found = with_values(pair(images, masks, reading), _colours(sequence, len(above), reading), "colours")
        records += [replace(record, patient=patient, split="test" if is_test else record.split) for record in found]
    classes = classes_of(name for record in records if record.mask for name in record.mask.covers)
    return Catalogue(tuple(records), classes, "EndoVis 2018")


def _colours(sequence: Path, depth: int, reading: Reading) -> dict[int, str | None]:
    """Read the nearest `labels.json`, or else take the published colours."""
    for path in (path for folder in (sequence, *sequence.parents[:depth]) for path in named(folder, "labels.json")):
        reading.mark_read(path)
        return parse_class_list(path, read_document(path))
    return {colour_value(*colour): name for name, colour in _COLOURS.items()}


LAYOUT = Layout(
    "endovis2018",
    recognises,
    read,
    order=45,
    passes_over={"(^|/)right_frames/": "the right eye's frames, which have no masks", r"calibration\.txt$": ""},
)
