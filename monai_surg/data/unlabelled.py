"""Raw videos and frames as records without masks."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path

from monai_surg.data.catalogue import Record
from monai_surg.data.frames import sample_frames
from monai_surg.data.patients import Roster, patient_folder
from monai_surg.errors import UserError
from monai_surg.media.images import IMAGE_SUFFIXES, list_files, name_below
from monai_surg.media.video import VIDEO_SUFFIXES

logger = logging.getLogger(__name__)

FRAME_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES


def read_unlabelled(source: Path, *, rate: float = 1.0) -> list[Record]:
    """List the frames in a file or below a folder, taking `rate` frames a second from videos.

    The patient is the first folder below `source` that is not called `videos`, `train` or the like, or else the
    file's own name.
    """
    if not rate > 0:
        raise UserError(f"The rate for unlabelled video is {rate}. Give a number of frames a second above 0.")
    root = source if source.is_dir() else source.parent
    files = [source] if source.is_file() else list_files(source, FRAME_SUFFIXES)
    if not files:
        problem = "holds no videos or frames" if source.exists() else "does not exist"
        raise UserError(f"{source} {problem}. Give a folder of videos or frames as the unlabelled data.")
    records, taken = [], set()
    for path in files:
        name = name_below(path, root)
        patient = patient_folder(name) or name.rpartition("/")[2]
        if name in taken:  # the same stem with another suffix
            name = path.relative_to(root).as_posix()
        taken.add(name)
        indices = sample_frames(path, rate)
        if indices is None:
            records.append(Record(name, patient, path))
        else:
            records += [Record(f"{name}/{index:06d}", patient, path, index) for index in indices]
    return records


def without_patients(records: Sequence[Record], patients: Collection[str]) -> list[Record]:
    """Leave out the records that are named after one of `patients`, such as `video17_part2.mp4`, and say so."""
    roster = Roster(patients)
    named = [roster.named_in(record.name, record.patient) for record in records]
    if left_out := set().union(*named):
        logger.warning(
            f"Left out of the unlabelled data, as named after held-out patients: {', '.join(sorted(left_out))}."
        )
    return [record for record, found in zip(records, named, strict=True) if not found]
