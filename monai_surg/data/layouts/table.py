"""A CSV with a row for each frame: `image`, `mask`, `patient`, and optionally `split`, `frame` and `classes`."""

from contextlib import suppress
from pathlib import Path

from monai_surg.data.catalogue import Catalogue
from monai_surg.data.patients.names import split_named
from monai_surg.data.reading.frame_lists import COLUMNS, read_rows
from monai_surg.data.reading.layout import Layout, Reading, entries
from monai_surg.data.reading.mask_values import listed_classes
from monai_surg.data.tables import NoHeaderError, Row, read_table
from monai_surg.errors import UserError
from monai_surg.media.images import IMAGE_SUFFIXES

SUFFIXES = (".csv", ".tsv")


def recognises(root: Path) -> bool:
    if root.is_file():
        return root.suffix.lower() in (*SUFFIXES, ".txt")
    return any(_names_masks(rows) for rows in tables(root, "mask").values())


def read(root: Path, reading: Reading) -> Catalogue:
    found = {root: _rows(root, "mask")} if root.is_file() else tables(root, "mask")
    found = {path: rows for path, rows in found.items() if root.is_file() or _names_masks(rows)}
    reading.mark_read(*found)
    splits = {path: split_named(path.stem) for path in found}
    if len(found) > 1 and not all(splits.values()):
        raise UserError(
            f"{root} has several lists of frames: {', '.join(path.name for path in found)}. Give one as the data."
        )
    for path, rows in found.items():
        for row in rows:
            row["split"] = row["split"] or (splits[path] or "" if len(found) > 1 else "")
    first = next(iter(found))
    return read_rows(
        first, [row for rows in found.values() for row in rows], listed_classes(first.parent), reading, "CSV"
    )


def tables(folder: Path, column: str) -> dict[Path, list[Row]]:
    """Return the rows of each table in a folder that has a column of images and this other one."""
    found = {}
    for path in entries(folder):
        if path.suffix.lower() in SUFFIXES:
            with suppress(NoHeaderError):
                found[path] = _rows(path, column)
    return found


def _rows(path: Path, column: str) -> list[Row]:
    return read_table(path, COLUMNS, optional=set(COLUMNS) - {"image", column}, may_be_empty=(column,))


def _names_masks(rows: list[Row]) -> bool:
    """A column called `label` may as well hold a class for the whole frame."""
    return any(row["mask"].lower().endswith(tuple(IMAGE_SUFFIXES)) for row in rows)


LAYOUT = Layout("csv", recognises, read, order=80, reads_file=True, lists_patients=True, lists_splits=True)
