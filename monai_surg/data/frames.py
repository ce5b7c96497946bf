"""The pixels of records, whether they are stills or frames of a video."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np

from monai_surg.data.catalogue import Record
from monai_surg.data.images import read_image
from monai_surg.data.video import read_video_frames


def read_frames(records: Iterable[Record]) -> Iterator[np.ndarray]:
    """Yield each record's (3, H, W) RGB frame. Ascending frames of one video share a pass through it."""
    for path, group in groupby(records, key=lambda record: record.image):
        indices = [record.frame for record in group]
        numbers = [index for index in indices if index is not None]
        if not numbers:
            yield from (read_image(path) for _ in indices)
        elif numbers == sorted(set(numbers)):
            yield from read_video_frames(path, numbers)
        else:
            for number in numbers:
                yield from read_video_frames(path, [number])


def read_frame(record: Record) -> np.ndarray:
    """Return one record's (3, H, W) RGB frame."""
    return next(read_frames([record]))
