"""What each mask and each frame holds, read once and then remembered."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from monai_surg.data.catalogue import Annotation, Record
from monai_surg.data.checks.signatures import LENGTH, signatures
from monai_surg.data.frames import is_video, read_frames
from monai_surg.data.hashing import digest, file_digest
from monai_surg.data.masks import count_values, read_mask, values_digest
from monai_surg.data.memory import recall
from monai_surg.errors import UserError
from monai_surg.media.images import image_shape

_ENOUGH = (120, 160)
_MOST_VALUES = 1024  # a photograph in place of a mask has far more, and a few of them tell the story


class MaskSummary(NamedTuple):
    """A mask's (H, W), and the number of pixels of each value."""

    shape: tuple[int, int]
    counts: dict[int, int]


class FrameSummary(NamedTuple):
    """A frame's (H, W), and its `signatures`."""

    shape: tuple[int, int]
    signatures: np.ndarray


def survey_masks(masks: Sequence[Annotation]) -> list[MaskSummary | UserError]:
    """Read every mask."""

    def work(some: Sequence[Annotation]) -> Iterator[bytes]:
        for values in map(read_mask, some):
            yield json.dumps([values.shape, list(count_values(values).items())[:_MOST_VALUES]]).encode()

    def unpack(fact: bytes) -> MaskSummary:
        (height, width), counts = json.loads(fact)
        return MaskSummary((height, width), dict(counts))

    facts = recall(masks, values_digest, work, "Reading masks")
    return [unpack(fact) if isinstance(fact, bytes) else fact for fact in facts]


def survey_frames(records: Sequence[Record]) -> list[FrameSummary | UserError]:
    """Read every frame."""

    def work(some: Sequence[Record]) -> Iterator[bytes]:
        for record, frame in zip(some, read_frames(some, at_least=_ENOUGH), strict=True):
            shape = frame.shape[1:] if is_video(record.image) else image_shape(record.image)
            yield np.array(shape, "<i4").tobytes() + signatures(frame).tobytes()

    def unpack(fact: bytes) -> FrameSummary:
        height, width = np.frombuffer(fact, "<i4", 2).tolist()
        return FrameSummary((height, width), np.frombuffer(fact, np.int8, offset=8).reshape(-1, LENGTH))

    facts = recall(records, lambda record: digest(file_digest(record.image), record.frame), work, "Reading frames")
    return [unpack(fact) if isinstance(fact, bytes) else fact for fact in facts]
