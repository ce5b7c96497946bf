"""A catalogue as a MONAI (Decathlon-style) datalist."""

from pathlib import Path

from monai_surg.data.catalogue import BACKGROUND, Catalogue
from monai_surg.files import write_json

_SECTIONS = {"train": "training", "val": "validation", "test": "test", None: "training"}


def save_datalist(catalogue: Catalogue, path: Path) -> None:
    """Write the catalogue, with absolute paths."""
    sections: dict[str, list[dict[str, object]]] = {}
    for record in catalogue.records:
        item = {"name": record.name, "patient": record.patient, "image": record.image.absolute(), "frame": record.frame}
        if record.mask:
            item["label"] = record.mask.path.absolute()
        sections.setdefault(_SECTIONS[record.split] if record.mask else "unlabelled", []).append(item)
    write_json(path, {"format_version": 1, "labels": dict(enumerate((BACKGROUND, *catalogue.classes))), **sections})
