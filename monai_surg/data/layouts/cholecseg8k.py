"""CholecSeg8k as published: `videoNN/videoNN_<start>/frame_<n>_endo.png` and its watershed mask."""

import re
from dataclasses import replace
from pathlib import Path

from monai_surg.data.catalogue import BACKGROUND, Catalogue, classes_of
from monai_surg.data.reading.layout import Layout, Reading
from monai_surg.data.reading.pairing import by_name, pair, with_values
from monai_surg.media.images import list_files

_MASK = "_watershed_mask"  # `_endo_mask.png` is the annotator's strokes alone
_VALUES = {
    50: BACKGROUND,
    11: "abdominal_wall",
    21: "liver",
    13: "gastrointestinal_tract",
    12: "fat",
    31: "grasper",
    23: "connective_tissue",
    24: "blood",
    25: "cystic_duct",
    32: "l_hook_electrocautery",
    22: "gallbladder",
    33: "hepatic_vein",
    5: "liver_ligament",
    0: None,
    255: None,
}


def recognises(root: Path) -> bool:
    return any(any(root.glob(f"{above}frame_*_endo{_MASK}.png")) for above in ("", "video*/", "video*/video*/"))


def read(root: Path, reading: Reading) -> Catalogue:
    files = by_name(list_files(root, frozenset({".png"})), root, reading)
    images = {name: path for name, path in files.items() if name.endswith("_endo")}
    masks = {name.removesuffix(_MASK): path for name, path in files.items() if name.endswith(_MASK)}
    records = [
        replace(record, patient=_patient(record.image)) for record in with_values(pair(images, masks, reading), _VALUES)
    ]
    return Catalogue(tuple(records), classes_of(_VALUES.values()), "CholecSeg8k")


def _patient(image: Path) -> str:
    found = re.match(r"video\d+", image.absolute().parent.name)
    return found[0] if found else ""


LAYOUT = Layout(
    "cholecseg8k",
    recognises,
    read,
    order=10,
    passes_over={r"_endo(_color)?_mask\.png$": "the watershed masks are read in their place"},
)
