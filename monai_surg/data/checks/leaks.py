"""Finding a held-out patient's frames, under any name or encoding, among those that a model learns from."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeGuard

import numpy as np

from monai_surg.data.catalogue import BACKGROUND, Record
from monai_surg.data.checks.signatures import LENGTH, coarse
from monai_surg.data.frames import STACK_FPS, frame_count, is_video
from monai_surg.data.intervals import Intervals
from monai_surg.data.patients.splits import evenly
from monai_surg.data.survey import FrameSummary, MaskSummary, quick_sample, survey_frames, survey_masks
from monai_surg.errors import UserError
from monai_surg.media.video import frame_times

_SAME = 0.92  # re-encoded and rescaled frames score above 0.98, and frames of different patients below 0.6
_NEAR = 0.6  # of coarse signatures; frames half a second apart mostly score above 0.8, and other patients' 0.5
_FAINT = 0.45  # with a fast camera; it earns a closer look only as the best of its video so far
_TABLES, _BITS = 48, 20  # a pair at 0.97 shares no bucket three times in 100,000
_TRIED_A_BUCKET = 8
_BATCH = 256
_VIDEO_FRAMES = 128
_MOST_COARSE = 32_768
_BEST_LOOKED_AT = 6  # so the closer looks grow with the logarithm of a video's length
_SECONDS_AROUND = 1.0
_ROLES = {"val": "validation", "test": "test"}


class Leak(NamedTuple):
    """A frame that a model would learn from, and the held-out frame that shows the same picture."""

    copy: Record
    original: Record

    def message(self, more: int = 0) -> str:
        """Name both frames and the ways out. `more` counts the further copies between the same two patients."""
        copy, original = self
        others = f", and so do {more} more of '{copy.patient}'" if more else ""
        times = ""
        if is_video(copy.image) and is_video(original.image) and not (copy.mask or original.mask):
            second = int(frame_times(copy.image)[copy.frame or 0])
            times = f" If it is a title or a test picture, list its seconds (here {second}) in a table for --exclude."
        return (
            f"Leak: {copy.where} shows the same picture as {original.where} of "
            f"{_ROLES.get(original.split or '', 'held-out')} patient '{original.patient}'{others}. Remove the file, or "
            f"give it to '{original.patient}' in patients.csv (a table with the columns file and patient).{times}"
        )


class HeldOutFrames:
    """An index of validation and test frames. The time of a look-up is bounded, however many there are.

    Signatures are hashed by the sides of random planes that they lie on, and only those that share a bucket with
    the query are compared with it. Only some frames of a video are read, so around those that come nearest to a
    frame of the other side, every frame is compared.

    Args:
        records: the held-out frames. Every labelled one is indexed, and a sample of the rest.
        everything: index them all.
        excluded: times in the videos that are not used, and so not looked at.

    Attributes:
        records: those that were indexed.
        summaries: of each of them.
    """

    def __init__(
        self, records: Iterable[Record], *, everything: bool = False, excluded: Intervals | None = None
    ) -> None:
        self.records = list(records) if everything else quick_sample(list(records), video_frames=_VIDEO_FRAMES)
        self.summaries = survey_frames(self.records)
        self._excluded = excluded or Intervals(())
        pairs = zip(self.records, self.summaries, strict=True)
        found = [(record, summary.signatures) for record, summary in pairs if is_distinctive(summary, record)]
        self._owners = [record for record, some in found for _ in some]
        self._signatures = np.concatenate([np.empty((0, LENGTH), np.int8), *(some for _, some in found)])
        self._planes = np.random.default_rng(0).standard_normal((LENGTH, _TABLES * _BITS), np.float32)
        parts = np.array_split(self._signatures, len(self._signatures) // 1024 + 1)
        buckets = np.concatenate([self._buckets(part) for part in parts]).ravel()
        order = np.argsort(buckets)
        self._sorted, self._members = buckets[order], order // _TABLES
        self._coarse: dict[bool, tuple[list[int], np.ndarray]] = {}
        self._looked_at: dict[Path | str, list[float]] = defaultdict(list)

    def find(self, record: Record, signatures: np.ndarray) -> Leak | None:
        """Return the leak that a frame with these signatures is, or that lies within a second of it in a video."""
        return next(self.find_all([(record, signatures)]), None)

    def find_all(self, frames: Sequence[tuple[Record, np.ndarray]]) -> Iterator[Leak]:
        """Like `find` for many frames, which is several times faster."""
        for start in range(0, len(frames) if self._owners else 0, _BATCH):
            some = frames[start : start + _BATCH]
            originals = self._originals([signatures for _, signatures in some])
            for number, (record, signatures) in enumerate(some):
                if number in originals:
                    yield Leak(record, originals[number])
                elif len(signatures) and (leak := self._look_closer(record, signatures)):
                    yield leak

    def _originals(self, frames: Sequence[np.ndarray]) -> dict[int, Record]:
        """The held-out record of each frame that is a copy, by its place in `frames`."""
        queries = np.concatenate([self._signatures[:0], *frames])
        buckets = self._buckets(queries).ravel()
        order = np.argsort(buckets)  # sorted look-ups stay in the processor's cache
        starts = self._sorted.searchsorted(buckets[order])
        hits = self._sorted.take(starts, mode="clip") == buckets[order]
        places, asked = starts[hits, None] + np.arange(_TRIED_A_BUCKET), order[hits]
        kept, steps = np.nonzero(self._sorted.take(places, mode="clip") == buckets[asked, None])
        pairs = np.unique(
            asked[kept] // _TABLES * len(self._owners) + self._members.take(places[kept, steps], mode="clip")
        )
        rows, members = np.divmod(pairs, len(self._owners))
        similarity = np.einsum("ij,ij->i", _unit(queries)[rows], _unit(self._signatures[members]))
        frame_of = np.repeat(np.arange(len(frames)), [len(signatures) for signatures in frames])
        same = sorted(np.flatnonzero(similarity >= _SAME), key=similarity.__getitem__)
        return {int(frame_of[rows[pair]]): self._owners[members[pair]] for pair in same}

    def _look_closer(self, record: Record, signatures: np.ndarray) -> Leak | None:
        from_video = record.frame is not None
        if from_video not in self._coarse:
            rows = [row for row, owner in enumerate(self._owners) if from_video or owner.frame is not None]
            rows = [rows[index] for index in evenly(len(rows), _MOST_COARSE)]
            self._coarse[from_video] = rows, coarse(self._signatures[rows])
        rows, vectors = self._coarse[from_video]
        if not rows:
            return None
        scores = (coarse(signatures) @ vectors.T).max(0)
        score, best = float(scores.max()), self._looked_at[record.image if from_video else record.patient]
        among_the_best = score >= _NEAR and (len(best) < _BEST_LOOKED_AT or score > best[0])
        if not among_the_best and score <= max([_FAINT, *best]):
            return None
        best[:] = sorted([*best, score])[-_BEST_LOOKED_AT:]
        if from_video:
            around = self._around(record)
            originals = self._originals([theirs for _, theirs in around])
            return next((Leak(around[number][0], original) for number, original in reversed(originals.items())), None)
        around = self._around(self._owners[rows[scores.argmax()]])
        same = (neighbour for neighbour, theirs in around if (_unit(theirs) @ _unit(signatures).T).max() >= _SAME)
        return next((Leak(record, neighbour) for neighbour in same), None)

    def _around(self, record: Record) -> list[tuple[Record, np.ndarray]]:
        """The frames of a video or a stack that are near in time to this one, with their signatures."""
        if is_video(record.image):
            times = frame_times(record.image)
        else:
            times = np.arange(frame_count(record.image) or 1) / STACK_FPS
        near = np.flatnonzero(abs(times - times[record.frame or 0]) < _SECONDS_AROUND).tolist()
        frames = self._excluded.outside([replace(record, frame=n, mask=None) for n in near if n != record.frame])
        pairs = zip(frames, survey_frames(frames), strict=True)
        return [(frame, summary.signatures) for frame, summary in pairs if is_distinctive(summary, frame)]

    def _buckets(self, some: np.ndarray) -> np.ndarray:
        sides = (some.astype(np.float32) @ self._planes > 0).astype(np.float32)
        codes = (sides.reshape(-1, _BITS) @ (1 << np.arange(_BITS)).astype(np.float32)).astype(np.int32)
        return codes.reshape(-1, _TABLES) + (np.arange(_TABLES, dtype=np.int32) << _BITS)


def is_distinctive(summary: FrameSummary | UserError, record: Record) -> TypeGuard[FrameSummary]:
    """Whether a frame can only be one patient's. Blanks and colour bars are anyone's, unless anatomy is outlined."""
    if isinstance(summary, UserError) or not len(summary.signatures):
        return False
    if not (summary.flat and (mask := record.mask)):
        return not summary.flat
    (outlined,) = survey_masks([mask])
    return isinstance(outlined, MaskSummary) and any(mask.values.get(value) != BACKGROUND for value in outlined.counts)


def _unit(signatures: np.ndarray) -> np.ndarray:
    rows = signatures.astype(np.float32)
    return rows / np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
