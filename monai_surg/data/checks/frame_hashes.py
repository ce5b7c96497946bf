"""Hashes by which a run knows its frames again without their files. They may be shared with the run.

A frame's hash has 128 bits, from which no picture can be made. Somebody who already has the frame can tell that the
run used it. The hashes are sorted, and carry no patient, name or time.
"""

import base64
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from monai_surg.data.catalogue import Record
from monai_surg.data.checks.signatures import hash_signatures
from monai_surg.data.frames import is_video
from monai_surg.data.hashing import file_digest
from monai_surg.data.patients.splits import evenly
from monai_surg.data.survey import FrameSummary, quick_sample, survey_frames
from monai_surg.errors import UserError

_VERSION = 1
_BYTES = 16
_MOST_FRAMES = 16_384  # for each split, which bounds the metadata's size and the time of a look-up
_MOST_CHANGED_BITS = 14  # a cosine similarity of 0.94; frames of different patients differ in 30 or more


@dataclass(frozen=True)
class FrameHashes:
    """The frames and videos that a run has seen, by split.

    Args:
        frames: a perceptual hash of each frame, which survives re-encoding and rescaling.
        videos: the `file_digest` of each video.
        complete: false if the run also learnt, through an earlier one, from frames of which it has no hashes.
    """

    frames: Mapping[str, Collection[bytes]] = field(default_factory=dict)
    videos: Mapping[str, Collection[str]] = field(default_factory=dict)
    complete: bool = True

    @classmethod
    def of(cls, records: Mapping[str, Sequence[Record]], hashes: Mapping[str, bytes]) -> Self:
        """Gather the records of each split. `hashes` has a hash for the name of each record that was read."""
        frames = {split: {hashes[r.name] for r in some if r.name in hashes} for split, some in records.items()}
        videos = {split: set(map(file_digest, _videos(some))) for split, some in records.items()}
        return cls(frames, videos)

    @classmethod
    def load(cls, stored: Mapping[str, Any] | None) -> Self:
        """Undo `stored`. A run that has none knows no frame."""
        if stored is None:
            return cls(complete=False)
        if stored["format_version"] != _VERSION:
            raise UserError(f"The run's hashes of frames have format {stored['format_version']}. Upgrade monai-surg.")
        packed = {split: base64.b64decode(text) for split, text in stored["frames"].items()}
        frames = {split: {all_[n : n + _BYTES] for n in range(0, len(all_), _BYTES)} for split, all_ in packed.items()}
        return cls(frames, stored["videos"], stored["complete"])

    def stored(self) -> dict[str, Any]:
        """Return what JSON can hold."""
        ordered = {split: sorted(hashes) for split, hashes in self.frames.items()}
        kept = {split: b"".join(some[n] for n in evenly(len(some), _MOST_FRAMES)) for split, some in ordered.items()}
        return {
            "format_version": _VERSION,
            "frames": {split: base64.b64encode(packed).decode() for split, packed in kept.items()},
            "videos": {split: sorted(digests) for split, digests in self.videos.items()},
            "complete": self.complete,
        }

    def after(self, earlier: FrameHashes) -> FrameHashes:
        """Add the training frames of a run that this one started from or was taught by."""
        return FrameHashes(
            {**self.frames, "train": {*self.frames.get("train", ()), *earlier.frames.get("train", ())}},
            {**self.videos, "train": {*self.videos.get("train", ()), *earlier.videos.get("train", ())}},
            self.complete and earlier.complete,
        )

    def find(self, records: Sequence[Record]) -> set[tuple[str, str]]:
        """Return each patient of `records` who shows in the run's frames or videos, with the split where they do."""
        found = set()
        owners = {record.image: record.patient for record in records}
        for split, digests in self.videos.items():
            found |= {(owners[path], split) for path in _videos(records) if digests and file_digest(path) in digests}
        known = {
            split: np.frombuffer(b"".join(some), "<u8").reshape(-1, 2) for split, some in self.frames.items() if some
        }
        read = quick_sample(records) if known else []
        for record, summary in zip(read, survey_frames(read), strict=True):
            if isinstance(summary, FrameSummary) and len(summary.signatures):
                mine = hash_signatures(summary.signatures)
                for split, theirs in known.items():
                    if (record.patient, split) not in found and _fewest_changed_bits(
                        mine, theirs
                    ) <= _MOST_CHANGED_BITS:
                        found.add((record.patient, split))
        return found


def _fewest_changed_bits(mine: np.ndarray, theirs: np.ndarray) -> int:
    halves = [np.bitwise_count(mine[:, half, None] ^ theirs[:, half]) for half in (0, 1)]
    return int((halves[0] + halves[1]).min())


def _videos(records: Iterable[Record]) -> list[Path]:
    return [path for path in {record.image for record in records} if is_video(path) and path.is_file()]
