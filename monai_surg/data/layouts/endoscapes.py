"""Endoscapes as published: `{train,val,test}_seg/<video>_<frame>.jpg`, `semseg/` and `seg_label_map.txt`."""

from dataclasses import replace
from pathlib import Path

from monai_surg.data.catalogue import Catalogue, classes_of
from monai_surg.data.reading.class_lists import value_table
from monai_surg.data.reading.documents import read_lines
from monai_surg.data.reading.layout import Layout, Reading, locate
from monai_surg.data.reading.pairing import Files, by_name, pair, with_values
from monai_surg.errors import some_of
from monai_surg.media.images import IGNORE, IMAGE_SUFFIXES, list_files

_STRAY_TOOL = 7  # one published mask marks a tool with this value
_LONGEST_LINK = 260
_SPLITS = ("train", "val", "test")


def recognises(root: Path) -> bool:
    return (root / "seg_label_map.txt").is_file() and (root / "semseg").is_dir()


def read(root: Path, reading: Reading) -> Catalogue:
    listing = root / "seg_label_map.txt"
    names = read_lines(listing)
    values = value_table(listing, list(enumerate(names)))
    values |= {IGNORE: None} | ({_STRAY_TOOL: "tool"} if len(names) == _STRAY_TOOL and "tool" in names else {})

    def files(folder: str) -> Files:
        return by_name(list_files(root / folder, IMAGE_SUFFIXES), root / folder, reading)

    masks = files("semseg")
    reading.mark_read(listing, *masks.values())
    images: Files = {}
    paired: Files = {}
    for split in _SPLITS:
        chosen = files(f"{split}_seg")
        reading.mark_read(*chosen.values())
        others = {stem: path for stem, path in files(split).items() if stem not in chosen}
        for folder, some in ((f"{split}_seg", chosen), (split, others)):
            images |= {f"{folder}/{stem}": _follow(path, root, split, reading) for stem, path in some.items()}
            paired |= {f"{folder}/{stem}": masks[stem] for stem in some if stem in masks}
        reading.problems += [
            f"{path} has no mask in {root / 'semseg'}. Unpack the data set again, or remove the frame."
            for stem, path in chosen.items()
            if stem not in masks
        ]
    present = set(map(_patient, images))
    used = set(paired.values())
    orphans = {stem: path for stem, path in masks.items() if path not in used}
    paired |= {stem: path for stem, path in orphans.items() if _patient(stem) in present}
    if absent := sorted(set(map(_patient, orphans)) - present):
        reading.notes.append(f"{root / 'semseg'}: passed over the masks of videos with no frames: {some_of(absent)}.")
    records = [
        replace(record, patient=_patient(record.name), split=record.name.partition("/")[0].removesuffix("_seg"))
        for record in with_values(pair(images, paired, reading), values)
    ]
    return Catalogue(tuple(records), classes_of(values.values()), "Endoscapes")


def _patient(name: str) -> str:
    return name.rpartition("/")[2].partition("_")[0]


def _follow(path: Path, root: Path, split: str, reading: Reading) -> Path:
    """Unzipped on Windows, a symbolic link is a tiny text file that holds its target."""
    if _is_frame(path):
        return path
    written = [locate(path.read_text().strip().strip("\0"), [path.parent])] if path.is_file() else []
    for target in (*written, root / split / path.name, root / "all" / path.name):
        if _is_frame(target):
            return target
    reading.problems.append(f"{path} is a link to a frame that is not there. Unpack {split}/ and all/ as well.")
    return path


def _is_frame(path: Path) -> bool:
    return path.is_file() and not (path.stat().st_size <= _LONGEST_LINK and path.read_bytes().isascii())


LAYOUT = Layout(
    "endoscapes",
    recognises,
    read,
    order=10,
    passes_over={"^(all|train|val|test)/": "copies of frames, or boxes", "^insseg/": "the same masks, by instance"},
)
