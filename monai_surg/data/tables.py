"""Reading the tables and JSON that users write, and writing tables that a spreadsheet opens safely."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from monai_surg.errors import UserError
from monai_surg.files import atomic
from monai_surg.media.limits import require_small

if TYPE_CHECKING:
    import pandas as pd

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 30
_FORMULA_STARTS = ("=", "+", "-", "@")


class NoHeaderError(UserError):
    """A table that lacks the wanted columns."""


class Row(dict[str, str]):
    """The stripped cells of one row, by column.

    Attributes:
        where: names the file and the line, for messages.
        others: the headings of the table's columns that were not asked for.
    """

    where: str
    others: Sequence[str] = ()


def read_text(path: Path) -> str:
    """Read a text file that a user wrote."""
    require_small(path)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it again as UTF-8 (in Excel, 'CSV UTF-8').") from error


def read_document(path: Path) -> Any:
    """Read a JSON file that a user wrote, in which a repeated key would otherwise lose a value unnoticed."""

    def as_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result = dict(pairs)
        if len(result) < len(pairs) and (lost := [key for key, value in pairs if result[key] != value]):
            raise UserError(f"{path} has the key '{lost[0]}' twice, with different values. Keep one.")
        return result

    require_small(path)
    try:
        return json.loads(path.read_bytes(), object_pairs_hook=as_dict)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON ({error}). Correct it, and save it as UTF-8.") from error


@contextmanager
def well_formed(path: Path, what: str) -> Iterator[None]:
    """Report a missing key or a value of the wrong type, met while walking through a document, as the file's fault."""
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UserError(f"{path} is not {what} as expected ({cause}). Export it again.") from error


def read_table(
    path: Path,
    columns: Mapping[str, Sequence[str]],
    optional: Collection[str] = (),
    may_be_empty: Collection[str] = (),
    skip: re.Pattern[str] | None = None,
) -> list[Row]:
    """Return the rows of a CSV file, with the wanted `columns`, each given with its other names.

    The separator may be a comma, semicolon, tab or bar. Case, spaces and punctuation in a heading do not matter.
    Titles above the header, empty rows, `#` comments, repeated headers and other columns are passed over.
    A column in `optional` may be absent or have empty cells, which read as "". One in `may_be_empty` must be there.
    A row whose first filled cell matches `skip`, such as a row of totals, is passed over.
    """
    text = read_text(path)
    names = {heading_key(alias): column for column, aliases in columns.items() for alias in (column, *aliases)}
    required = [column for column in columns if column not in optional]
    filled = [column for column in required if column not in may_be_empty]
    for separator in sorted(_SEPARATORS, key=text[:4096].count, reverse=True):
        rows = _split(path, text, separator)
        for _, (line, header) in zip(range(_HEADER_WITHIN), rows, strict=False):
            found = [names.get(heading_key(cell)) for cell in header]
            if set(required) <= set(found):
                exact = {heading_key(cell) for cell in header} & set(columns)  # these outrank their other names
                found = [None if f in exact and heading_key(h) != f else f for h, f in zip(header, found, strict=True)]
                others = [heading for heading, column in zip(header, found, strict=True) if heading and not column]
                for column in columns:
                    if found.count(column) > 1:
                        twins = " and ".join(f"'{h}'" for h, f in zip(header, found, strict=True) if f == column)
                        raise UserError(f"{path}, line {line}: {twins} could each be the {column}. Keep one of them.")
                return [
                    _row(f"{path}, line {line}", cells, found, columns, filled, others)
                    for line, cells in rows
                    if cells != header and not (skip and skip.fullmatch(next(filter(None, cells))))
                ]
    raise NoHeaderError(f"{path} has no header with the columns {', '.join(required)}. Add one above the first row.")


def heading_key(heading: str) -> str:
    """The form in which headings are compared."""
    return re.sub(r"[\W_]+", "", heading.casefold())


def _split(path: Path, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and not (cells[0].startswith("#") and not any(cells[1:])):
                yield reader.line_num, cells
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num} is not CSV ({error}). Check its quotation marks.") from error


def _row(
    where: str,
    cells: list[str],
    found: list[str | None],
    columns: Collection[str],
    required: Sequence[str],
    others: Sequence[str],
) -> Row:
    if any(cells[len(found) :]):
        raise UserError(f"{where} has more cells than the header. Put quotes around a cell that holds the separator.")
    row = Row(dict.fromkeys(columns, ""))
    row.update((column, cell) for column, cell in zip(found, cells, strict=False) if column)
    row.where, row.others = where, others
    for column in required:
        if not row[column]:
            raise UserError(f"{where} has no {column}. Fill it in, or remove the row.")
    return row


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write `csv_bytes` of a table atomically."""
    with atomic(path) as scratch:
        scratch.write_bytes(csv_bytes(table))


def csv_bytes(table: pd.DataFrame) -> bytes:
    """A table as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = table.round(6).map(as_text).rename(columns=as_text)
    return safe.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC).encode()


def from_text(cell: str) -> str:
    """Undo `as_text`."""
    return cell[1:] if cell.startswith("'") and cell[1:].lstrip().startswith(_FORMULA_STARTS) else cell


def as_text(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS) else cell
