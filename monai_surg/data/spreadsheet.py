"""Tables that a spreadsheet can open safely."""

import csv
from pathlib import Path

import pandas as pd

from monai_surg.files import atomic

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write a table atomically. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with atomic(path) as scratch:
        safe = table.round(6).map(_as_text).rename(columns=_as_text)
        safe.to_csv(scratch, index=False, quoting=csv.QUOTE_NONNUMERIC, encoding="utf-8")


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS) else cell
