"""Raw videos and frames as records without masks."""

from pathlib import Path

from monai_surg.data.catalogue import Record
from monai_surg.data.images import IMAGE_SUFFIXES, list_files
from monai_surg.data.video import VIDEO_SUFFIXES, sample_indices
from monai_surg.errors import UserError


def read_unlabelled(source: Path, *, rate: float = 1.0) -> list[Record]:
    """List the frames in a file or below a folder, taking `rate` frames a second from videos.

    The patient is the first folder below `source`, or the file's own name.
    """
    root = source if source.is_dir() else source.parent
    files = [source] if source.is_file() else list_files(source, IMAGE_SUFFIXES | VIDEO_SUFFIXES)
    if not files:
        problem = "holds no videos or frames" if source.exists() else "does not exist"
        raise UserError(f"{source} {problem}. Give a folder of videos or frames as the unlabelled data.")
    records = []
    for path in files:
        name = path.relative_to(root).with_suffix("")
        if path.suffix.lower() in VIDEO_SUFFIXES:
            indices = sample_indices(path, rate)
            records += [Record(f"{name.as_posix()}/{index:06d}", name.parts[0], path, index) for index in indices]
        else:
            records.append(Record(name.as_posix(), name.parts[0], path))
    return records
