"""The table of files and patients, which `check` drafts, the user corrects and every command reads."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from monai_surg.data.catalogue import Record
from monai_surg.data.frames import is_video
from monai_surg.data.hashing import digest
from monai_surg.data.patients.names import file_prefix, original_name, patient_key, split_named
from monai_surg.data.tables import NoHeaderError, Row, as_text, from_text, read_table, read_text
from monai_surg.errors import UserError
from monai_surg.files import atomic, cache_folder
from monai_surg.media.images import IMAGE_SUFFIXES, is_hidden, suffix_of

HEADINGS = ("file", "patient", "frames", "inferred from", "question")
SPLIT_HEADINGS = ("set", "subset", "partition")


def _headings(words: str, endings: str) -> tuple[str, ...]:
    return tuple(f"{word} {ending}" for word in words.split() for ending in ("", *endings.split()))


PATIENT_HEADINGS = _headings("patient pat pt subject person mrn pid", "id no nr num number name code")
CASE_HEADINGS = _headings("case surgery operation op", "id no nr num number name code")
_FILE_HEADINGS = _headings("file image images img path", "name path file")
_VIDEO_HEADINGS = _headings("video recording clip folder task sequence", "name path file filename")
# Where a table has several such columns, the most exact pair counts.
_PAIRS = (
    (_FILE_HEADINGS, PATIENT_HEADINGS),
    ((*_VIDEO_HEADINGS, "video id"), PATIENT_HEADINGS),
    (_FILE_HEADINGS, (*CASE_HEADINGS, "video id")),
    (_VIDEO_HEADINGS, CASE_HEADINGS),
    (CASE_HEADINGS, PATIENT_HEADINGS),
)
_SPLIT_COLUMNS = {
    "patient": PATIENT_HEADINGS + CASE_HEADINGS,
    "split": SPLIT_HEADINGS,
    "file": _FILE_HEADINGS,
    "video": _VIDEO_HEADINGS,
}
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")


class PatientTable:
    """Rows that each give a file, or all the files in a folder, a patient and perhaps a split.

    A row names the end of a path, in any case, with either slash, and with or without the suffix. The row that names
    a file most exactly counts.

    Args:
        path: a CSV file.

    Raises:
        NoHeaderError: if it has no column of files or none of patients.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        rows = _read(path)
        self.unused_columns = [name for row in rows[:1] for name in row.others if name.casefold() not in HEADINGS]
        self._rows: dict[str, Row] = {}
        self._stills: set[str] = set()
        self._folders: dict[Path, Row | None] = {}
        for row in rows:
            if row["patient"] and row["file"]:
                self._add(row)

    def has_rows(self) -> bool:
        return bool(self._rows)

    def held_out(self) -> dict[str, str]:
        """The validation and test patients, with their splits. Some may have only unlabelled files."""
        return {row["patient"]: split for row in self._rows.values() if (split := split_in(row)) and split != "train"}

    def lists_other_files(self, root: Path, patients: Collection[str]) -> bool:
        """Whether it is empty, or is about files beside the data in `root` or of the patients with these keys."""
        return not self._rows or any(
            patient_key(row["patient"]) in patients
            or any(os.path.exists(folder / row["file"]) for folder in (root, root / ".."))  # noqa: PTH110 (never raises)
            for row in self._rows.values()
        )

    def _add(self, row: Row) -> None:
        row.update(file=from_text(row["file"]), patient=from_text(row["patient"]))
        name = re.sub(r"^(\.\.?/)+", "", _plain(row["file"])).rstrip("/")
        if (suffix := suffix_of(Path(name))) in IMAGE_SUFFIXES:
            self._stills.add(name := name.removesuffix(suffix))
        elif is_video(Path(name)):
            name = name.removesuffix(suffix)
        first = self._rows.setdefault(name, row)
        if patient_key(first["patient"]) != patient_key(row["patient"]):
            raise UserError(f"{row.where} gives {row['file']} another patient than '{first['patient']}'. Keep one.")

    def row_of(self, file: Path, root: Path) -> Row | None:
        """Return the row for a file of the data set in `root`."""
        whole = _plain(file.absolute().as_posix()).removesuffix(suffix_of(file))
        stem = whole.rpartition("/")[2]
        for name in dict.fromkeys((whole, original_name(whole))):
            for tail in _tails(name):
                # A row `3` is more likely the folder of video 3 than every frame called 3.png.
                if tail in self._rows and ("/" in tail or tail in self._stills or is_video(file)):
                    return self._rows[tail]
        by_name = (self._rows.get(name) for name in (stem, original_name(stem), file_prefix(original_name(stem))))
        return self._folder_row(file.parent, root) or next(filter(None, by_name), None)

    def _folder_row(self, folder: Path, root: Path) -> Row | None:
        if folder not in self._folders:
            tails = _tails(_plain(folder.absolute().as_posix()))
            row = next((self._rows[tail] for tail in tails if tail in self._rows and tail not in self._stills), None)
            above = folder != root and folder.parent != folder
            self._folders[folder] = row or (self._folder_row(folder.parent, root) if above else None)
        return self._folders[folder]


def find_tables(
    root: Path, files: Sequence[Record], problems: list[str], notes: list[str], *, only_named: bool
) -> list[PatientTable]:
    """Read the tables of patients in a folder, and add a problem or a note for each other table there.

    Args:
        root: the folder.
        files: a record of each file that a table might name.
        problems: gains each table that is meant to name these files' patients, but cannot be read.
        notes: gains the others.
        only_named: whether to read only those that are called `patients.csv` or the like.
    """
    tables = []
    for path in sorted(root.iterdir()) if root.is_dir() else ():
        suffix, meant = path.suffix.lower(), is_named_for_patients(path)
        if is_hidden(path.name) or path.name.startswith(("_", "~$")) or split_table(path):
            continue
        if suffix in _WORKBOOKS and not path.with_suffix(".csv").exists():
            (problems if meant else notes).append(
                f"{path} is a workbook, which is not read. If it names the files' patients, save it as "
                f"{path.stem}.csv (CSV UTF-8){', and otherwise move it away' * meant}."
            )
        elif (suffix in (".csv", ".tsv") and (meant or not only_named)) or (suffix == ".txt" and meant):
            try:
                tables.append(PatientTable(path))
                if not tables[-1].has_rows():
                    notes.append(f"{path} gives no file a patient.")
            except NoHeaderError as error:
                if meant and _mentions(path, files):
                    problems.append(
                        f"{error}. Head them so (or patient and split, for a split), or move the table out of the data."
                    )
                elif not re.search("class|label", path.stem, re.IGNORECASE):
                    notes.append(f"{error}, so it is not read as a table of patients.")
    return tables


def is_named_for_patients(table: Path) -> bool:
    """Whether a table's name says that it assigns files to patients or splits."""
    return bool(re.search(r"patient|roster|mapping|split", table.stem, re.IGNORECASE))


def split_table(path: Path) -> list[Row]:
    """Return the rows of a CSV file that gives patients, and not files, their splits. Any other file has none."""
    if re.search(r"(split|patient).*\.[ct]sv$", path.name, re.IGNORECASE):
        with suppress(NoHeaderError):
            rows = read_table(path, _SPLIT_COLUMNS, optional=("file", "video"), may_be_empty=("patient", "split"))
            return [] if any(row["file"] or row["video"] for row in rows) else [row for row in rows if row["patient"]]
    return []


def split_in(row: Row) -> str | None:
    """Return a row's split, if it has one."""
    if row["split"] and not split_named(row["split"]):
        raise UserError(f"{row.where}: '{row['split']}' is not a split. Write train, val or test.")
    return split_named(row["split"])


def write_draft(rows: Iterable[Sequence[object]]) -> Path:
    """Write rows with the `HEADINGS` to the private cache, under a name of their own, so that no edit is lost."""
    text = io.StringIO()
    csv.writer(text).writerows([HEADINGS, *(map(as_text, row) for row in rows)])
    path = cache_folder("checks") / f"patients-{digest(text.getvalue())[:12]}.csv"
    if not path.exists():
        with atomic(path, durable=False) as scratch:
            scratch.write_bytes(text.getvalue().encode("utf-8-sig", "replace"))  # Excel needs the mark
    return path


def _mentions(table: Path, files: Sequence[Record]) -> bool:
    cells = set(re.split(r'[,;\t|\r\n"/\\]+\s*', read_text(table).casefold()))
    names = ((record.image.name, record.image.stem, record.image.parent.name) for record in files)
    return any(name.casefold() in cells for some in names for name in some)


def _read(path: Path) -> list[Row]:
    for files, patients in _PAIRS:
        with suppress(NoHeaderError):
            columns = {"file": files, "patient": patients, "split": SPLIT_HEADINGS}
            return read_table(path, columns, optional=("split",), may_be_empty=("file", "patient"))
    raise NoHeaderError(f"{path} has no header with the columns file and patient")


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").casefold()


def _tails(path: str) -> Iterator[str]:
    """Yield `a/b/c`, `b/c` and `c`."""
    while path:
        yield path
        path = path.partition("/")[2]
