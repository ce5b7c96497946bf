"""YOLO segmentation: `images/` and `labels/`, with a text file of polygons for each frame, and `data.yaml`."""

import posixpath
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

from monai_surg.data.catalogue import Catalogue, Record, classes_of
from monai_surg.data.frames import frame_shape
from monai_surg.data.patients.names import split_named
from monai_surg.data.reading.documents import read_lines, read_yaml
from monai_surg.data.reading.exports import Drawing, annotate, named_by_path, outlined_labels
from monai_surg.data.reading.layout import Layout, Reading, entries, folders, named, with_folder_splits
from monai_surg.data.reading.pairing import by_name
from monai_surg.data.tables import read_text, well_formed
from monai_surg.errors import UserError, collecting
from monai_surg.media.images import IMAGE_SUFFIXES, list_files, walk_files

_TEXT = frozenset({".txt"})
_MARGIN = 0.5  # of the frame: augmented polygons overhang it a little


def _homes(root: Path) -> list[tuple[Path, Path]]:
    """Return each folder of frames with its folder of labels: at the top, or in each split's or patient's folder."""
    return [
        (images, labels)
        for home in (root, *folders(root))
        for labels in named(home, "labels")
        for images in named(home, "images")
    ]


def recognises(root: Path) -> bool:
    return any(any(walk_files(labels, _TEXT)) for _, labels in _homes(root))


def read(root: Path, reading: Reading) -> Catalogue:
    settings, root_names, root_listing = _class_names(root, reading)
    records: list[Record] = []
    classes: list[str] = []
    shared = []
    for images, labels in _homes(root):
        _, names, listing = _class_names(images.parent, reading)
        if listing and images.parent != root:  # an export of its own
            drawings = _drawings(images, labels, names, listing, reading)
            found, own = annotate(drawings, outlined_labels(drawings, names.values()), images.parent, reading)
            records, classes = records + found, [*classes, *own]
        else:
            shared += _drawings(images, labels, root_names, root_listing, reading)
    if shared and not root_listing:
        reading.notes.append(
            f"{root} has no data.yaml or classes.txt, so its classes go by number. List their names in one."
        )
    found, own = annotate(shared, outlined_labels(shared, root_names.values()), root, reading)
    records = [replace(r, name=r.name.replace("/images/", "/", 1)) for r in named_by_path(records + found, root)]
    records = _with_splits(with_folder_splits(records), root, settings, reading)
    return Catalogue(tuple(records), classes_of([*own, *classes]), "YOLO")


def _drawings(
    images: Path, labels: Path, names: dict[int, str], listing: Path | None, reading: Reading
) -> list[Drawing]:
    """A frame with no text file is empty, as YOLO has it."""
    frames = by_name(list_files(images, IMAGE_SUFFIXES), images, reading)
    texts = by_name((path for path in list_files(labels, _TEXT) if path.name != "classes.txt"), labels, reading)
    reading.mark_read(*texts.values(), *frames.values())
    reading.problems += [
        f"{path} has no image of the same name. Add the image, or remove the labels."
        for name, path in texts.items()
        if name not in frames
    ]
    drawings = []
    for name, image in frames.items():
        with collecting(reading.problems):
            record = Record("", "", image)
            shape = frame_shape(record)
            shapes = _shapes(texts[name], shape, names, listing) if name in texts else []
            drawings.append(Drawing(record, texts.get(name, image), shape, shapes))
    return drawings


def _class_names(root: Path, reading: Reading) -> tuple[dict[str, Any], dict[int, str], Path | None]:
    """Return the settings in the YAML file, the name of each class's number, and the file that gave the names."""
    found = {path: read_yaml(path) for path in entries(root) if path.suffix.lower() in (".yaml", ".yml")}
    found = {path: settings for path, settings in found.items() if "names" in settings}
    if not found and (bare := named(root, "data.yaml")):
        raise UserError(f"{bare[0]} names no class. Add a line like 'names: [liver, gallbladder]'.")
    for path, settings in found.items():
        reading.mark_read(path)
        names = settings["names"]
        with well_formed(path, "a YOLO data.yaml"):
            pairs = (
                names.items() if isinstance(names, dict) else enumerate(names if isinstance(names, list) else [names])
            )
            table = {int(number): name.strip() for number, name in pairs}
        if "kpt_shape" in settings:
            raise UserError(f"{path} is for YOLO's pose task, which has no masks. Export it for segmentation.")
        if (other := next((p for p in found if found[p]["names"] != names), None)) is not None:
            raise UserError(f"{path} and {other.name} name the classes differently. Move one of them away.")
        return settings, table, path
    for path in (path for home in (root, *named(root, "labels")) for path in named(home, "classes.txt", "obj.names")):
        reading.mark_read(path)
        return {}, dict(enumerate(read_lines(path))), path
    return {}, {}, None


def _shapes(path: Path, shape: tuple[int, int], names: dict[int, str], listing: Path | None) -> list[tuple[str, Any]]:
    """Each line is a class's number, then x and y as fractions of the frame. Four of those are a box."""
    shapes = []
    for line, words in enumerate(map(str.split, read_text(path).splitlines()), 1):
        if not words or words[0].startswith("#"):
            continue
        try:
            number, *points = map(float, words)
            sound = number.is_integer() and number >= 0 and len(points) >= 4 and len(points) % 2 == 0
        except ValueError:
            sound = False
        if not (sound and all(-_MARGIN <= point <= 1 + _MARGIN for point in points)):
            raise UserError(
                f"{path}, line {line} is not a class's number followed by pairs of x and y from 0 to 1. "
                "Write it like '0 0.1 0.2 0.5 0.2 0.5 0.6', with spaces between and no confidence at the end."
            )
        if listing and number not in names:
            raise UserError(f"{path}, line {line} has class {number:g}, which has no name. Add it to {listing}.")
        polygon = [round(point * shape[1 - place % 2], 2) for place, point in enumerate(points)]
        shapes.append((names.get(int(number), f"class_{number:g}"), [polygon] if len(points) > 4 else None))
    return shapes


def _with_splits(records: list[Record], root: Path, settings: dict[str, Any], reading: Reading) -> list[Record]:
    """Follow the folders and lists that `train`, `val` and `test` name. One that `train` names too is for training."""
    splits: dict[str, str] = {}
    for key in sorted(filter(split_named, settings), key=lambda key: split_named(key) != "train"):
        for place in settings[key] if isinstance(settings[key], list) else [settings[key]]:
            if not (isinstance(place, str) and place):
                continue
            listing = root / _relative(place)
            is_list = listing.suffix == ".txt" and listing.is_file()
            reading.mark_read(listing)
            for each in read_lines(listing) if is_list else [place]:
                splits.setdefault(_relative(each), split_named(key) or "")
    if set(splits.values()) <= {"train"}:  # CVAT calls a task that has no split "train"
        return [replace(r, split=None) for r in records] if {r.split for r in records} == {"train"} else records

    def split_of(record: Record) -> str | None:
        below = record.image.relative_to(root)
        return next(
            (splits[key] for path in (below, *below.parents) if (key := path.as_posix()) in splits), record.split
        )

    return [replace(record, split=split_of(record)) for record in records]


def _relative(place: str) -> str:
    """Roboflow starts paths with `../`, and CVAT with `data/`, though both mean the data set's own folder."""
    return posixpath.normpath(PureWindowsPath(place).as_posix()).removeprefix("../").removeprefix("data/")


LAYOUT = Layout(
    "yolo",
    recognises,
    read,
    order=95,
    is_top_folder=lambda folder: bool(named(folder, "data.yaml", "dataset.yaml", "classes.txt")),
    exports_every_frame=True,
    passes_over={r"(\.cache|(^|/)notes\.json)$": ""},
)
