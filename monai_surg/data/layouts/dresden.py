"""The Dresden Surgical Anatomy Dataset: `<organ>/<surgery>/imageNN.png` and `maskNN.png`, and `multilabel/`."""

import json
import os
import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from monai_surg.data.catalogue import BACKGROUND, Annotation, Catalogue, Record, classes_of
from monai_surg.data.reading.class_lists import meaning
from monai_surg.data.reading.layout import Layout, Reading, entries, folders
from monai_surg.data.reading.pairing import by_name
from monai_surg.data.survey import FrameSummary, survey_frames

_SPLITS = dict.fromkeys((3, 21, 26), "val") | dict.fromkeys((2, 7, 11, 13, 14, 18, 20, 32), "test")
_MASK = re.compile(r"mask(\d+)(?:_(.+))?")


def recognises(root: Path) -> bool:
    return any(
        any(folder.glob("mask[0-9]*.png")) and any(folder.glob("image[0-9]*.png")) for folder in _surgeries(root)
    )


def read(root: Path, reading: Reading) -> Catalogue:
    records, masks = [], {}
    classes: dict[str | None, None] = {}
    for folder in _surgeries(root):
        files = by_name((path for path in entries(folder) if path.suffix.lower() == ".png"), folder, reading)
        organ = root.resolve().name if folder.parent == root else folder.parent.name
        layers = defaultdict(list)
        for stem, path in files.items():
            if (found := _MASK.fullmatch(stem)) and f"image{found[1]}" not in files:
                reading.problems.append(f"{path} has no image{found[1]}.png. Add the image, or remove the mask.")
            elif found:
                layers[f"image{found[1]}"].append((path, meaning(found[2] or organ)))
        for stem, image in files.items():
            if stem.startswith("image"):
                classes |= dict.fromkeys(name for _, name in layers[stem])
                name = (folder.relative_to(root) / stem).as_posix()
                split = _SPLITS.get(int(folder.name), "train")
                records.append(Record(name, folder.name, image, split=split))
                masks[name] = layers[stem]
    frames = []
    for first, *copies in _same_frames(records):
        joined = list(masks[first.name])
        for copy in copies:
            joined += [(path, name) for path, name in masks[copy.name] if name not in (known for _, known in joined)]
        frames.append(replace(first, mask=_annotation(joined)))
    if repeats := len(records) - len(frames):
        reading.notes.append(
            f"{root}: {repeats} frame(s) repeat one of another folder, and count once, with all masks."
        )
    return Catalogue(tuple(frames), classes_of(classes), "Dresden")


def _same_frames(records: list[Record]) -> list[list[Record]]:
    """Group a surgery's frames that are one picture under several organs. That in `multilabel/` comes first."""
    organs = Counter(patient for patient, _ in {(record.patient, record.image.parent) for record in records})
    read = [record for record in records if organs[record.patient] > 1]
    pictures = {
        record.name: summary.signatures.tobytes()
        for record, summary in zip(read, survey_frames(read), strict=True)
        if isinstance(summary, FrameSummary)
    }
    groups: dict[object, list[Record]] = defaultdict(list)
    for record in records:
        key = (record.patient, pictures.get(record.name) or record.name)
        beside = any(other.image.parent == record.image.parent for other in groups.get(key, ()))
        groups[record.name if beside else key].append(record)
    return [sorted(group, key=lambda record: not record.name.startswith("multilabel/")) for group in groups.values()]


def _surgeries(root: Path) -> list[Path]:
    """The numbered folders of every organ, or of the one organ that `root` is."""
    return [folder for organ in (root, *folders(root)) for folder in folders(organ) if folder.name.isdecimal()]


def _annotation(layers: list[tuple[Path, str | None]]) -> Annotation | None:
    if not layers:
        return None
    values = {0: BACKGROUND, **{value: name for value, (_, name) in enumerate(layers, 1)}}
    names = [os.path.relpath(path, layers[0][0].parent) for path, _ in layers]
    detail = json.dumps([(Path(name).as_posix(), value) for value, name in enumerate(names, 1)])
    return Annotation(layers[0][0], values, classes_of(values.values()), "layers", detail)


LAYOUT = Layout("dresden", recognises, read, order=40)
