"""Raw videos and frames as records without masks."""

from collections.abc import Collection, Sequence
from pathlib import Path

from monai_surg.data.catalogue import Catalogue, Record
from monai_surg.data.frames import sample_frames
from monai_surg.data.patients.roster import Roster
from monai_surg.data.reading.unread import frames_passed_over, unread_beside
from monai_surg.errors import UserError, refuse, some_of
from monai_surg.media.images import IMAGE_SUFFIXES, list_files, name_below
from monai_surg.media.video import VIDEO_SUFFIXES

FRAME_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES


def read_unlabelled(
    source: Path, *, rate: float = 1.0, catalogue: Catalogue | None = None, notes: list[str] | None = None
) -> list[Record]:
    """List the frames in a file or below a folder.

    Args:
        source: the file or the folder.
        rate: the frames a second to take from videos.
        catalogue: annotated data. A file that is named after one of its patients, or given to one by its table,
            is theirs.
        notes: takes a count of the files and frames that are passed over.
    """
    if not rate > 0:
        raise UserError(f"The rate for unlabelled video is {rate}. Give a number of frames a second above 0.")
    root = source if source.is_dir() else source.parent
    files = [source] if source.is_file() else list_files(source, FRAME_SUFFIXES)
    unread = unread_beside(source, files)
    if not files:
        problem = "holds no videos or frames" if source.exists() else "does not exist"
        raise UserError(
            " ".join([f"{source} {problem}. Give a folder of videos or frames as the unlabelled data.", *unread])
        )
    catalogue = catalogue or Catalogue((), (), "")
    records, taken = [], set()
    for path in files:
        name = name_below(path, root)
        if name in taken:  # the same stem with another suffix
            name = path.relative_to(root).as_posix()
        taken.add(name)
        indices = sample_frames(path, rate)
        if indices is None:
            records.append(Record(name, "", path, crop=catalogue.crop))
        else:
            records += [Record(f"{name}/{index:06d}", "", path, index, crop=catalogue.crop) for index in indices]
    if notes is not None:
        notes += unread + frames_passed_over(records)
    roster = catalogue.roster or Roster()
    before = len(roster.problems)
    records = roster.identify_raw(records, root, catalogue)
    refuse(roster.problems[before:])
    return records


def without_patients(records: Sequence[Record], patients: Collection[str]) -> tuple[list[Record], list[str]]:
    """Return the records of everybody else, and a note of the files that were left out, if any were."""
    left_out = {record.image: record.patient for record in records if record.patient in patients}
    by_patient = {patient: file for file, patient in reversed(left_out.items())}
    shown = some_of([f"{file.name} of '{patient}'" for patient, file in sorted(by_patient.items())], 10)
    note = f"Left out of the unlabelled data, as held-out patients': {len(left_out)} file(s), such as {shown}."
    return [record for record in records if record.image not in left_out], [note] * bool(left_out)
