"""Reading the frames of records, whether they are stills or part of a video or a stack."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from monai_surg.data.catalogue import Record
from monai_surg.errors import UserError
from monai_surg.media.dicom_video import is_dicom_video
from monai_surg.media.field_of_view import FieldOfView, find_field, track_video
from monai_surg.media.images import image_shape, read_image, stack_length, suffix_of
from monai_surg.media.medical import MEDICAL_SUFFIXES
from monai_surg.media.video import VIDEO_SUFFIXES, frame_times, read_video_frames, sample_indices
from monai_surg.threads import READERS

STACK_FPS = 25  # stacks seldom state a rate that can be trusted


def is_video(path: Path) -> bool:
    """Whether a file is read through PyAV: a video, or DICOM with one inside."""
    return suffix_of(path) in VIDEO_SUFFIXES or is_dicom_video(path)


def readers_for(records: Iterable[Record]) -> int:
    """How many threads should read different patients at once. A stack is loaded whole, and only two are kept."""
    paths = (path for record in records for path in (record.image, record.mask and record.mask.path) if path)
    return 1 if any(suffix_of(path) in MEDICAL_SUFFIXES and not is_video(path) for path in set(paths)) else READERS


def frame_count(path: Path) -> int | None:
    """Return the number of frames in a video or a stack, or None for a still."""
    if is_video(path):
        return len(frame_times(path))
    return frames if (frames := stack_length(path)) > 1 else None


def sample_frames(path: Path, rate: float) -> list[int] | None:
    """Return the indices of `rate` frames a second of a video or a stack, or None for a still."""
    if is_video(path):
        return sample_indices(path, rate)
    count = frame_count(path)
    return list(range(0, count, max(round(STACK_FPS / rate), 1))) if count else None


def frame_shape(record: Record) -> tuple[int, int]:
    """Return a record's (H, W)."""
    if not is_video(record.image):
        return image_shape(record.image)
    _, height, width = read_frame(record).shape
    return height, width


def read_frames(records: Iterable[Record], *, at_least: tuple[int, int] | None = None) -> Iterator[np.ndarray]:
    """Yield each record's (3, H, W) RGB frame. Ascending frames of one video share a pass through it.

    With `at_least`, a JPEG may come at a reduced size that is no smaller than this (H, W).
    """
    for path, group in groupby(records, key=lambda record: record.image):
        if not is_video(path):
            yield from (read_image(path, record.frame, at_least=at_least) for record in group)
            continue
        numbers = [record.frame or 0 for record in group]
        for run in [numbers] if numbers == sorted(set(numbers)) else [[number] for number in numbers]:
            yield from read_video_frames(path, run)


def read_frame(record: Record) -> np.ndarray:
    """Return one record's (3, H, W) RGB frame."""
    return next(read_frames([record]))


def field_of(record: Record, frame: np.ndarray) -> FieldOfView:
    """Return the field of view of a record's frame. It does not depend on which other records are read."""
    try:
        if record.crop or not is_video(record.image):
            return find_field(frame, record.crop)
    except UserError as error:
        raise UserError(f"{record.where}: {error}") from error
    return track_video(record.image, record.frame or 0)(frame)


def read_views(records: Sequence[Record]) -> Iterator[tuple[np.ndarray, FieldOfView]]:
    """Yield each record's frame with its field of view."""
    for record, frame in zip(records, read_frames(records), strict=True):
        yield frame, field_of(record, frame)


def read_view(record: Record) -> tuple[np.ndarray, FieldOfView]:
    """Return one record's frame with its field of view."""
    return next(read_views([record]))
