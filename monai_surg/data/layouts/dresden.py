"""The Dresden Surgical Anatomy Dataset: `<organ>/<surgery>/imageNN.png` and `maskNN.png`, and `multilabel/`."""

import json
import re
from collections import defaultdict
from pathlib import Path

from monai_surg.data.catalogue import BACKGROUND, Annotation, Catalogue, Record, classes_of
from monai_surg.data.reading.class_lists import meaning
from monai_surg.data.reading.layout import Layout, Reading, entries, folders
from monai_surg.data.reading.pairing import by_name

_SPLITS = dict.fromkeys((3, 21, 26), "val") | dict.fromkeys((2, 7, 11, 13, 14, 18, 20, 32), "test")
_MASK = re.compile(r"mask(\d+)(?:_(.+))?")


def recognises(root: Path) -> bool:
    return any(
        any(folder.glob("mask[0-9]*.png")) and any(folder.glob("image[0-9]*.png")) for folder in _surgeries(root)
    )


def read(root: Path, reading: Reading) -> Catalogue:
    records = []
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
                records.append(Record(name, folder.name, image, mask=_annotation(layers[stem]), split=split))
    return Catalogue(tuple(records), classes_of(classes), "Dresden")


def _surgeries(root: Path) -> list[Path]:
    """The numbered folders of every organ, or of the one organ that `root` is."""
    return [folder for organ in (root, *folders(root)) for folder in folders(organ) if folder.name.isdecimal()]


def _annotation(layers: list[tuple[Path, str | None]]) -> Annotation | None:
    if not layers:
        return None
    values = {0: BACKGROUND, **{value: name for value, (_, name) in enumerate(layers, 1)}}
    detail = json.dumps([(path.name, value) for value, (path, _) in enumerate(layers, 1)])
    return Annotation(layers[0][0], values, classes_of(values.values()), "layers", detail)


LAYOUT = Layout("dresden", recognises, read, order=40)
