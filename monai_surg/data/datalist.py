"""A catalogue as a MONAI (Decathlon-style) datalist, and back without loss."""

from pathlib import Path
from typing import Any

from monai_surg.data.catalogue import Annotation, Catalogue, Record
from monai_surg.data.masks import KINDS
from monai_surg.errors import UserError
from monai_surg.files import write_json
from monai_surg.media.crop import Crop

RESTORED = "saved datalist"
_VERSION = 1
_SECTIONS = {"train": "training", "val": "validation", "test": "test", None: "training"}


def save_datalist(catalogue: Catalogue, path: Path) -> None:
    """Write the catalogue, with absolute paths. Frames without masks go in a section of their own."""
    sections: dict[str, list[dict[str, Any]]] = {name: [] for name in (*_SECTIONS.values(), "unlabelled")}
    meanings: dict[tuple[Any, ...], int] = {}
    for order, record in enumerate(catalogue.records):
        item = {key: getattr(record, key) for key in ("name", "patient", "frame", "split", "source")}
        item |= {"image": record.image.absolute(), "order": order, "crop": record.crop and str(record.crop)}
        if mask := record.mask:
            item["label"] = mask.path.absolute()
            item["meaning"] = meanings.setdefault((mask.kind, tuple(mask.values.items()), mask.covers), len(meanings))
            item["detail"] = None if mask.detail == "null" else mask.detail
        sections[_SECTIONS[record.split] if mask else "unlabelled"].append(
            {k: v for k, v in item.items() if v is not None}
        )
    header = {
        "format_version": _VERSION,
        "labels": dict(next(iter(meanings))[1]) if len(meanings) == 1 else None,
        "classes": catalogue.classes,
        "meanings": [{"kind": kind, "values": dict(values), "covers": covers} for kind, values, covers in meanings],
    }
    write_json(path, header | sections)


def restore_datalist(path: Path, document: dict[str, Any]) -> Catalogue:
    """Rebuild the catalogue that `save_datalist` wrote. Paths that are relative start at the file's folder."""
    if document["format_version"] != _VERSION:
        raise UserError(f"{path} has format {document['format_version']}, and this is {_VERSION}. Upgrade monai-surg.")
    meanings = [
        ({int(value): name for value, name in meaning["values"].items()}, tuple(meaning["covers"]), meaning["kind"])
        for meaning in document["meanings"]
    ]
    if not all(kind in KINDS for *_, kind in meanings):
        raise UserError(f"{path} has a kind of mask that is none of {', '.join(KINDS)}. Upgrade monai-surg.")
    items = [item for section in {*_SECTIONS.values(), "unlabelled"} for item in document.get(section, ())]
    labelled = {item["name"] for item in items if "label" in item}
    records = []
    for item in sorted(items, key=lambda item: item["order"]):
        mask = None
        if "label" in item:
            values, covers, kind = meanings[item["meaning"]]
            mask = Annotation(path.parent / item["label"], values, covers, kind, item.get("detail", "null"))
        elif item["name"] in labelled:  # a run's fixed pool repeats its labelled frames
            continue
        image = path.parent / item["image"]
        crop = Crop.parse(item["crop"]) if "crop" in item else None
        records.append(
            Record(
                item["name"], item["patient"], image, item.get("frame"), mask, item.get("split"), item["source"], crop
            )
        )
    return Catalogue(tuple(records), tuple(document["classes"]), RESTORED)
