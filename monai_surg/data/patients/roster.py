"""The one place that decides whose each file is, for checking, training, scoring, studies and labelling."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from monai_surg.data.catalogue import Catalogue, Record
from monai_surg.data.frames import frame_count, is_video
from monai_surg.data.options import ReadOptions, how_to_set
from monai_surg.data.patients.guesses import (
    FOLDER,
    STATED,
    TABLE,
    VIDEO,
    Guess,
    add_doubts,
    dicom_patient,
    guess_from_paths,
    guess_from_pattern,
    path_name,
)
from monai_surg.data.patients.names import NameIndex, original_name, patient_key
from monai_surg.data.patients.table import PatientTable, find_tables, is_named_for_patients, split_in, write_draft
from monai_surg.data.tables import NoHeaderError, Row
from monai_surg.errors import UserError, refuse, some_of
from monai_surg.media.images import name_below

logger = logging.getLogger(__name__)

_PREFIX_PATTERN = re.compile(r"^([^_]+)_")
_MOST_QUESTIONS = 5


class Roster:
    """Gives files their patients, and remembers how.

    The strongest evidence counts: the user's table, then `patient_pattern`, then what the annotations state, and last
    the path. Where a weaker kind leaves room for one person under two names, `questions` asks the user.

    Args:
        options: of which `patients`, `patient_pattern` and `same_names` matter.

    Attributes:
        problems: mistakes in a table or a pattern.
        notes: what was inferred or passed over.
    """

    def __init__(self, options: ReadOptions | None = None) -> None:
        self._options = options or ReadOptions()
        self.problems: list[str] = []
        self.notes: list[str] = []
        self._roots: list[Path] = []
        self._tables: list[PatientTable] = []
        self._guesses: dict[Path, Guess] = {}
        self._raw: dict[Path, Guess] = {}
        self._hint = ""
        if given := self._options.patients:
            if not given.is_file():
                raise UserError(f"{given} does not exist. Give the table of files and patients as a CSV file.")
            try:
                self._tables.append(PatientTable(given))
            except NoHeaderError as error:
                raise UserError(f"{error}. Add one above the first row.") from error
        self._given = list(self._tables)

    def identify(
        self,
        records: Sequence[Record],
        root: Path,
        *,
        listed: bool = False,
        alone: bool = True,
        known: Iterable[str] = (),
    ) -> tuple[list[Record], dict[str, str]]:
        """Return one data set's records with their patients, and the splits that its table gives to patients.

        Args:
            records: those that have a patient have it from the annotations.
            root: the data set's folder, where its tables lie.
            listed: whether the user wrote the records' patients, in a list of frames.
            alone: whether this is the only data set. Among several, a pattern applies to those that it fits at all.
            known: patients from elsewhere. Those of earlier data sets are known anyway.
        """
        if self._options.same_names != "different_patients":
            known = {*known, *(guess.patient for guess in self._guesses.values())} - {""}
        files = list({record.image: record for record in reversed(records)}.values())[::-1]
        guesses = guess_from_paths(files, known)
        for record, guess in zip(files, guesses, strict=True):
            if listed and record.patient:
                guess.patient, guess.inner, guess.written = record.patient, "", ""
        guesses = self._apply_pattern(files, guesses, alone)
        add_doubts(files, guesses, set(known))
        tables = self._given or find_tables(root, files, self.problems, self.notes, only_named=listed)
        rows = self._apply_tables(tables, files, guesses, root, alone)
        self._tables += [table for table in tables if table not in self._tables]
        self._roots.append(root)
        self._guesses |= (by_file := {record.image: guess for record, guess in zip(files, guesses, strict=True)})
        self._review(files, guesses, root)

        found, splits = [], {name: split for table in tables for name, split in table.held_out().items()}
        for record in records:
            guess, row = by_file[record.image], rows.get(record.image)
            patient = record.patient if listed and guess.source == STATED else guess.patient
            if split := row and split_in(row):
                splits[patient] = split
            found.append(replace(record, patient=patient, split=split or record.split))
        return found, splits

    def identify_raw(self, raw: Sequence[Record], root: Path, catalogue: Catalogue) -> list[Record]:
        """Give unlabelled files their patients. Of several whom a name fits, a held-out one is taken.

        Args:
            raw: the records of the files below `root`.
            root: the folder of unlabelled data, which may have a table of its own.
            catalogue: the known patients. The names of their folders and videos stand for them too.
        """
        files = list({record.image: record for record in raw}.values())
        tables = [*find_tables(root, files, self.problems, self.notes, only_named=True), *self._tables]
        held_out = catalogue.held_out_patients()
        patients = {*catalogue.written_splits, *(record.patient for record in catalogue.records)}
        index = NameIndex([*((patient, patient) for patient in patients), *_path_names(catalogue.records)])
        spellings = {patient_key(name.rpartition("/")[2]): name for name in (*sorted(patients), *sorted(held_out))}
        spellings |= {patient_key(name): name for name in patients if "/" in name}
        by_id = defaultdict(set)
        for file, patient in {record.image: record.patient for record in catalogue.records}.items():
            by_id[dicom_patient(file)].add(patient)
        pattern = self._options.patient_pattern
        for record, guess in zip(files, guess_from_paths(files), strict=True):
            guess.patient = guess.patient or guess.inner or record.image.stem
            named = index.named_in(record.name)
            above = record.name.rsplit("/", 1 if record.frame is None else 2)[0] * (record.image.parent != root)
            if number := dicom_patient(record.image):
                named |= by_id[number]
            if pattern and (key := patient_key(guess_from_pattern(pattern, record, "").patient)) in spellings:
                named.add(spellings[key])
            row = next(filter(None, (table.row_of(record.image, root) for table in tables)), None)
            if row and "/" not in row["file"].replace("\\", "/") and index.named_in(f"{above}/0"):
                row = None  # `video1.mp4` in a patient's own folder is not the data set's file of that name
            # A row that only repeats the path, as in a draft that was accepted, says no more than the path does.
            if row and (not named or patient_key(row["patient"]) != patient_key(guess.patient)):
                guess = Guess(spellings.get(patient_key(row["patient"]), row["patient"]), TABLE)
            elif named:
                guess = Guess(min(named & held_out or named), "a patient's name" + " or DICOM ID" * bool(number))
            if row and split_in(row) in ("val", "test") and guess.patient not in held_out:
                self.problems.append(f"{row.where} holds out '{row['patient']}'. List them in the data's split too.")
            self._raw[record.image] = self._guesses.get(record.image, guess)
        return [replace(record, patient=self._raw[record.image].patient) for record in raw]

    def questions(self, records: Sequence[Record]) -> list[str]:
        """Return what the user has to settle, each with the way to do so. A draft table is written if there is any."""
        doubtful = defaultdict(list)
        for file, guess in self._guesses.items():
            if guess.doubt:
                doubtful[guess.doubt].append(file)
        if not doubtful:
            return []
        draft = self.write_table(records)
        if self._tables:
            fix = f"Copy the rows with a question from {draft} into {self._tables[0].path}, and correct their patients"
        elif len(self._roots) > 1:
            fix = f"Correct the patients in a copy of {draft}, and give that as {how_to_set('patients', 'FILE')}"
        else:
            fix = f"Copy {draft} to {self._roots[0] / 'patients.csv'}, and correct its column 'patient'"
        return [
            f"{doubt} ({some_of(files, 1)}), and a split must go by patient. {fix}{self._hint}."
            for doubt, files in list(doubtful.items())[:_MOST_QUESTIONS]
        ]

    @property
    def tables(self) -> list[Path]:
        """The tables of patients that were read with the data. They may name unlabelled files too."""
        return [table.path for table in self._tables]

    def sources(self, records: Iterable[Record]) -> dict[str, list[str]]:
        """Return, for each patient, where their name was found."""
        found = defaultdict(set)
        for record in records:
            if (guess := self._guesses.get(record.image)) and guess.patient:
                found[record.patient].add(guess.source + ", in doubt" * bool(guess.doubt))
        return {patient: sorted(sources) for patient, sources in found.items()}

    def write_table(self, records: Iterable[Record]) -> Path:
        """Draft the table of these records' files and patients. A folder of one patient's stills takes one row."""
        frames = Counter(record.image for record in records)
        folders, known = defaultdict(list), self._guesses | self._raw
        for file in filter(known.__contains__, frames):
            folders[file.parent].append(file)
        nested = {above for folder in folders for above in folder.parents}
        rows: dict[str, tuple[object, ...]] = {}
        for folder, files in sorted(folders.items()):
            first, shown = known[files[0]], self._shown(folder)
            whole = shown and folder not in nested and first.source in (FOLDER, STATED, TABLE) and not first.doubt
            guesses = map(known.__getitem__, files)
            if whole and all(g.patient == first.patient and not g.doubt for g in guesses) and not is_video(files[0]):
                rows.setdefault(shown, (first.patient, sum(map(frames.__getitem__, files)), first.source, ""))
                continue
            for file in sorted(files):
                guess = known[file]
                rows.setdefault(shown + file.name, (guess.patient, frames[file], guess.source, guess.doubt))
        return write_draft((name, *row) for name, row in rows.items())

    def _shown(self, folder: Path) -> str:
        """A folder as the table names it: from the one data set's top, or else from where it and they all part."""
        folder, *roots = (Path(os.path.abspath(path)) for path in (folder, *self._roots))  # noqa: PTH100 (keeps links)
        return "".join(f"{part}/" for part in folder.relative_to(os.path.commonpath([folder, *roots])).parts)

    def _apply_pattern(self, files: Sequence[Record], guesses: list[Guess], alone: bool) -> list[Guess]:
        if not (pattern := self._options.patient_pattern):
            return guesses
        found = [guess_from_pattern(pattern, file, guess.inner) for file, guess in zip(files, guesses, strict=True)]
        if not alone and not any(guess.patient for guess in found):
            return guesses
        for guess in found:
            if not guess.patient:
                guess.doubt = f"patient_pattern '{pattern.pattern}' does not fit every name"
        return found

    def _apply_tables(
        self, tables: Sequence[PatientTable], files: Sequence[Record], guesses: Sequence[Guess], root: Path, alone: bool
    ) -> dict[Path, Row]:
        """Overrule the guesses. A file that no row names follows the listed files that were guessed to be its own."""
        rows: dict[Path, Row] = {}
        guessed = {patient_key(guess.patient) for guess in guesses}
        for table in tables:
            found = {record.image: row for record in files if (row := table.row_of(record.image, root))}
            given = table in self._given
            if files and not found and (alone or not given) and not table.lists_other_files(root, guessed):
                (self.problems if given or is_named_for_patients(table.path) else self.notes).append(
                    f"{table.path} names none of the files, such as {files[0].image}. Give each file's path from "
                    f"{root} (like ../videos/a.mp4 for an unlabelled one), or move the table out of the data."
                )
            if found and table.unused_columns:
                self.notes.append(f"{table.path}: passed over the column(s) {some_of(table.unused_columns, 6)}.")
            for file, row in found.items():
                if patient_key((first := rows.setdefault(file, row))["patient"]) != patient_key(row["patient"]):
                    self.problems.append(f"{first.where} and {row.where} give {file.name} two patients. Keep one.")
        corrected = defaultdict(set)
        unlisted = []
        for record, guess in zip(files, guesses, strict=True):
            if row := rows.get(record.image):
                misfiled = record.frame is None and patient_key(row["patient"]) in guessed
                if not misfiled:  # one still that belongs to another patient says nothing of the rest
                    corrected[guess.patient].add(row["patient"])
                guess.patient, guess.source, guess.doubt = row["patient"], TABLE, ""
            elif rows and guess.patient and not guess.doubt:
                unlisted.append((record, guess))
        for _, guess in unlisted:
            first_name, *others = sorted(corrected.get(guess.patient, [guess.patient]))
            if others:
                guess.doubt = f"The table parts '{guess.patient}' into several patients, and lacks some of its files"
            guess.patient = first_name
        if unlisted:
            names = some_of([record.image.name for record, _ in unlisted])
            self.notes.append(f"{root}: the table of patients lacks {names}, so their paths name the patient.")
        return rows

    def _review(self, files: Sequence[Record], guesses: Sequence[Guess], root: Path) -> None:
        """Keep augmented copies together, note which names were joined, and see whether a pattern would help."""
        originals: dict[tuple[Path, str], str] = {}
        joined = defaultdict(set)
        for record, guess in zip(files, guesses, strict=True):
            if (name := original_name(record.image.stem)) != record.image.stem:
                first = originals.setdefault((record.image.parent, name), guess.patient)
                if patient_key(first) != patient_key(guess.patient) and not guess.doubt and guess.source != TABLE:
                    guess.doubt = f"Copies of {name} have different patients"
                elif first and guess.patient and patient_key(first) != patient_key(guess.patient):
                    self.problems.append(f"The table gives copies of {name} different patients. Give them one.")
            if guess.source in (FOLDER, VIDEO, STATED) and not guess.doubt and guess.written:
                joined[guess.patient].add(guess.written)
        shown = [f"{some_of(sorted(names))} as '{patient}'" for patient, names in joined.items() if len(names) > 1]
        if shown:
            self.notes.append(f"{root}: counted as one patient: {some_of(shown)}.")
        if any(guess.doubt for guess in guesses) and not (self._options.patient_pattern or self._tables):
            tried = [guess_from_pattern(_PREFIX_PATTERN, record, "") for record in files]
            add_doubts(files, tried)
            agrees = all(a.patient == b.patient and not a.doubt for a, b in zip(tried, guesses, strict=True))
            if agrees and len({guess.patient for guess in tried}) > 1 and all(guess.patient for guess in tried):
                option = how_to_set("patient_pattern", repr(_PREFIX_PATTERN.pattern))
                self._hint = f". Or set {option}, which reads '{tried[0].patient}' here"


def patients_of(
    files: Sequence[Path], root: Path, *, known: Iterable[str] = (), splits: dict[str, str] | None = None
) -> dict[Path, str]:
    """Return the patient of each video or still below `root`, by the rules and the table that a data set follows.

    Args:
        files: the videos and stills.
        root: the folder that they were found in, which may hold `patients.csv`.
        known: the patients that there are already.
        splits: receives the splits that the table gives to patients.
    """
    known = list(known)
    records = [
        Record(f"{name_below(file, root)}/0", "", file, 0) if _moves(file) else Record(name_below(file, root), "", file)
        for file in files
    ]
    roster = Roster()
    records, written = roster.identify(records, root, known=known)
    if splits is not None:
        splits |= written
    refuse([*roster.problems, *roster.questions(records)])
    for note in roster.notes:
        logger.warning(note)
    spellings = {patient_key(name): name for name in known}
    return {record.image: spellings.setdefault(patient_key(record.patient), record.patient) for record in records}


def _moves(file: Path) -> bool:
    with suppress(UserError):  # whoever reads the file reports it
        return is_video(file) or frame_count(file) is not None
    return True


def _path_names(records: Iterable[Record]) -> Iterator[tuple[str, str]]:
    """Yield each name of a folder or a video that only one patient's files carry, with that patient."""
    owners = defaultdict(set)
    for record in {record.image: record for record in records}.values():
        owners[path_name(record)].add(record.patient)
    return ((name, min(patients)) for name, patients in owners.items() if name and len(patients) == 1)
