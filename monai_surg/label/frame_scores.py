"""Each frame's appearance and a model's uncertainty about it, cached between runs."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from zipfile import BadZipFile

import cv2
import numpy as np

from monai_surg.data.catalogue import Record
from monai_surg.data.frames import field_of, read_frames
from monai_surg.data.hashing import digest
from monai_surg.data.patients.splits import evenly
from monai_surg.errors import UserError
from monai_surg.files import atomic, cache_folder
from monai_surg.media.field_of_view import FieldOfView
from monai_surg.media.screening import Mark, screen_frame, thumbnail

if TYPE_CHECKING:
    from monai_surg.inference.predictor import Predictor

logger = logging.getLogger(__name__)

_GRID = (12, 8)
_VIEW = (320, 180)
_HALF_ALIKE = 25.0  # the RMS difference of a cell, in 8-bit Lab, at which similarity is one half
_FORMAT_VERSION = 2
_DIM, _LEAST_TISSUE = 50, 0.4  # a level of red, and a share of the field of view
_MOSTLY = 0.9


def small_view(frame: np.ndarray, field: FieldOfView) -> np.ndarray:
    """The box of a (3, H, W) frame's field of view as a small (h, w, 3) picture."""
    return cv2.resize(field.box.crop(frame).transpose(1, 2, 0), _VIEW, interpolation=cv2.INTER_AREA)


def is_doubtful(frame: np.ndarray, field: FieldOfView) -> bool:
    """Whether a (3, H, W) frame is a poor one to label: not surgery, or mostly shadow, trocar or instrument."""
    red, green, blue = thumbnail(field.box.crop(frame)).transpose(2, 0, 1).astype(np.float32)
    tissue = (red > _DIM) & (red > 1.15 * np.minimum(green, blue))
    return bool(tissue[field.box_mask(tissue.shape)].mean() < _LEAST_TISSUE) or screen_frame(frame, field) is not None


def describe(view: np.ndarray) -> np.ndarray:
    """The Lab colours of a coarse grid over a `small_view`, as a uint8 vector."""
    return cv2.cvtColor(cv2.resize(view, _GRID, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2LAB).ravel()


def similarity(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Compare (N, D) descriptions with (M, D): (N, M) values, from 1 for equal frames down towards 0."""
    a, b = (looks.astype(np.float32) - 128 for looks in (first, second))
    squares = (a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T
    return 1 / (1 + squares.clip(0) / np.float32(a.shape[1] / 3 * _HALF_ALIKE**2))


class Coverage:
    """How well some chosen frames stand for all frames: greedy facility location.

    A frame's gain is how much more alike the frames would be to their nearest chosen one, on average, if it were
    chosen too. So a frame from the middle of a scene that nothing stands for gains most, and an outlier gains little.
    The average is over an even sample, which keeps time and memory linear in the number of frames.
    """

    def __init__(self, looks: np.ndarray, sample: int = 128) -> None:
        self._sample = evenly(len(looks), sample)
        self._alike = similarity(looks, looks[self._sample])

    def gains(self, chosen: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Each frame's gain, given the (N,) bool `chosen`. `weights` says how much each frame counts."""
        covered = self._alike[chosen].max(0, initial=0)
        counts = np.ones(len(covered), np.float32) if weights is None else weights[self._sample]
        return (np.maximum(self._alike, covered) @ counts - covered @ counts) / len(covered)


class Scored(NamedTuple):
    """A frame that can be ranked. Without a model, `uncertainty` is 0. A `doubtful` one shows little tissue."""

    record: Record
    look: np.ndarray
    uncertainty: float
    doubtful: bool = False


def showing_tissue(frames: Sequence[Scored]) -> list[Scored]:
    """Leave out the doubtful frames, unless nearly all are: the test goes by colour, and theirs is then another."""
    kept = [frame for frame in frames if not frame.doubtful]
    return kept if len(kept) > (1 - _MOSTLY) * len(frames) else list(frames)


def uncertainty(probabilities: np.ndarray) -> float:
    """The mean entropy of (classes, h, w) probabilities: 0 when certain, and 1 when every class is as likely."""
    entropy = -(probabilities * np.log(probabilities.clip(1e-12))).sum(0).mean()
    return float(entropy / np.log(len(probabilities)))


class FrameScores:
    """The scores of one data set's frames under one model, kept in the cache.

    Args:
        source: the data set.
        predictor: the model, if there is one.
        model: changes whenever `predictor`'s answers would.
    """

    def __init__(self, source: Path, predictor: Predictor | None = None, model: str = "") -> None:
        self._path = cache_folder("rankings") / f"{digest(_FORMAT_VERSION, str(source.resolve()))}.npz"
        self._predictor, self._model = predictor, model
        self._known: dict[str, tuple[np.ndarray, float, bool] | None] = {}
        with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), np.load(self._path) as saved:
            values = zip(saved["looks"], saved["uncertainty"].tolist(), saved["doubtful"].tolist(), strict=True)
            self._known.update(zip(saved["keys"].tolist(), values, strict=True))

    def missing(self, records: Sequence[Record]) -> list[Record]:
        """Those of `records` that have yet to be scored."""
        return [record for record in records if self._key(record) not in self._known]

    def compute(self, records: Sequence[Record]) -> Iterator[Record]:
        """Score `records`, yielding each when it is done. A dark or unreadable frame gets no score."""
        frames = read_frames(records)
        for index, record in enumerate(records):
            key = self._key(record)
            try:
                self._known[key] = self._score(record, next(frames))
            except UserError as error:
                logger.warning(f"Passed over: {error}")
                self._known[key], frames = None, read_frames(records[index + 1 :])
            yield record

    def keep(self, records: Sequence[Record]) -> list[Scored]:
        """Return the scores so far of those `records` that are worth labelling, and remember no other records."""
        keyed = [(self._key(record), record) for record in records]
        scored = {key: Scored(record, *value) for key, record in keyed if (value := self._known.get(key))}
        if scored:
            _, looks, entropy, doubtful = zip(*scored.values(), strict=True)
            with suppress(OSError), atomic(self._path, durable=False) as scratch:  # a full cache costs only time
                np.savez(scratch, keys=list(scored), looks=np.stack(looks), uncertainty=entropy, doubtful=doubtful)
        return showing_tissue(list(scored.values()))

    def _key(self, record: Record) -> str:
        with suppress(OSError):
            status = record.image.stat()
            return digest(self._model, record.name, status.st_size, status.st_ctime_ns)
        return ""

    def _score(self, record: Record, frame: np.ndarray) -> tuple[np.ndarray, float, bool] | None:
        field = field_of(record, frame)
        if screen_frame(frame, field) is Mark.DARK:
            return None
        entropy = uncertainty(self._predictor(frame, field).scores) if self._predictor else 0.0
        return describe(small_view(frame, field)), entropy, is_doubtful(frame, field)
