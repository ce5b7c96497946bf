"""Finding a held-out patient's frames, under any name or encoding, among those that a model learns from."""

from collections.abc import Iterable, Sequence

import numpy as np

from monai_surg.data.catalogue import Record
from monai_surg.data.checks.signatures import LENGTH, signatures
from monai_surg.data.frames import is_video
from monai_surg.data.splits import evenly
from monai_surg.data.survey import FrameSummary, survey_frames
from monai_surg.errors import UserError

_SAME = 0.92  # re-encoded and rescaled frames score above 0.98, and frames of different patients below 0.6
_TABLES, _BITS = 48, 20  # a pair at 0.97 shares no bucket three times in 100,000
_TRIED_A_BUCKET = 8
_STILLS, _VIDEO_FRAMES = 1000, 128
_ROLES = {"val": "validation", "test": "test"}


def quick_sample(records: Sequence[Record], *, video_frames: int = 0) -> list[Record]:
    """Return every labelled record, and as many of the others, evenly spread, as can be read in seconds."""
    kept = [record for record in records if record.mask]
    for from_video, most in ((False, _STILLS), (True, video_frames)):
        rest = [record for record in records if not record.mask and is_video(record.image) == from_video]
        kept += [rest[index] for index in evenly(len(rest), most)]
    return kept


class HeldOutFrames:
    """An index of validation and test frames. A look-up takes the same time however many there are.

    Signatures are hashed by the sides of random planes that they lie on, and only those that share a bucket with
    the query are compared with it.

    Args:
        records: every labelled one is indexed, and a sample of the rest, or all of them with `everything`.

    Attributes:
        records: those that were indexed.
        summaries: of each of them.
    """

    def __init__(self, records: Iterable[Record], *, everything: bool = False) -> None:
        self.records = list(records) if everything else quick_sample(list(records), video_frames=_VIDEO_FRAMES)
        self.summaries = survey_frames(self.records)
        found = [
            (i, summary.signatures) for i, summary in enumerate(self.summaries) if isinstance(summary, FrameSummary)
        ]
        self._owners = [i for i, some in found for _ in some]
        self._signatures = np.concatenate([np.empty((0, LENGTH), np.int8), *(some for _, some in found)])
        self._planes = np.random.default_rng(0).standard_normal((LENGTH, _TABLES * _BITS), np.float32)
        parts = np.array_split(self._signatures, len(self._signatures) // 1024 + 1)
        buckets = np.concatenate([self._buckets(part) for part in parts]).ravel()
        order = np.argsort(buckets)
        self._sorted, self._members = buckets[order], order // _TABLES

    def refuse_copy(self, record: Record, pixels: np.ndarray) -> None:
        """Raise if `record`'s (3, h, w) uint8 pixels, whole or cropped and resized, show a held-out frame."""
        if self._owners and (original := self.find(signatures(pixels, variants=False))):
            raise UserError(describe_leak(record, original))

    def find(self, frame_signatures: np.ndarray) -> Record | None:
        """Return the held-out record that a frame with these signatures is a copy of."""
        if not len(frame_signatures):
            return None
        buckets = self._buckets(frame_signatures[:1])[0]
        starts, ends = self._sorted.searchsorted(buckets), self._sorted.searchsorted(buckets, "right")
        places = starts[:, None] + np.arange(_TRIED_A_BUCKET)
        members = self._members[places[places < ends[:, None]]]
        if not len(members):
            return None
        near, query = self._signatures[members].astype(np.float32), frame_signatures[0].astype(np.float32)
        similarity = near @ query / np.sqrt((near * near).sum(1) * (query @ query))
        best = similarity.argmax()
        return self.records[self._owners[members[best]]] if similarity[best] >= _SAME else None

    def _buckets(self, some: np.ndarray) -> np.ndarray:
        sides = (some.astype(np.float32) @ self._planes > 0).reshape(-1, _TABLES, _BITS)
        return (sides @ (1 << np.arange(_BITS)) + (np.arange(_TABLES) << _BITS)).astype(np.int32)


def describe_leak(copy: Record, original: Record, more: int = 0) -> str:
    """The message for a frame that a model would learn from and be scored on."""
    role = _ROLES.get(original.split or "", "held-out")
    others = f", and so do {more} more of '{copy.patient}'" if more else ""
    return (
        f"Leak: {copy.where} shows the same picture as {original.where} of {role} patient "
        f"'{original.patient}'{others}. Remove '{copy.patient}' from the training and unlabelled data, "
        "or file both under one patient."
    )
