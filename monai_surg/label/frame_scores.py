"""Each frame's appearance and a model's uncertainty about it, remembered between runs."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from zipfile import BadZipFile

import numpy as np

from monai_surg.data.catalogue import Record
from monai_surg.data.frames import read_frames
from monai_surg.data.hashing import digest
from monai_surg.errors import UserError
from monai_surg.files import atomic, cache_folder
from monai_surg.label.appearance import describe, lit_view

if TYPE_CHECKING:
    from monai_surg.inference.predictor import Predictor

logger = logging.getLogger(__name__)

_FORMAT_VERSION = 1


class Scored(NamedTuple):
    """A frame that can be ranked. Without a model, `uncertainty` is 0."""

    record: Record
    look: np.ndarray
    uncertainty: float


def uncertainty(probabilities: np.ndarray) -> float:
    """The mean entropy of (classes, h, w) probabilities: 0 when certain, and 1 when every class is as likely."""
    entropy = -(probabilities * np.log(probabilities.clip(1e-12))).sum(0).mean()
    return float(entropy / np.log(len(probabilities)))


class FrameScores:
    """The scores of one data set's frames under one model, kept in the cache.

    Args:
        source: the data set.
        model: changes whenever `predictor`'s answers would.
    """

    def __init__(self, source: Path, predictor: "Predictor | None" = None, model: str = "") -> None:
        self._path = cache_folder("rankings") / f"{digest(_FORMAT_VERSION, str(source.resolve()))}.npz"
        self._predictor, self._model = predictor, model
        self._known: dict[str, tuple[np.ndarray, float] | None] = {}
        with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), np.load(self._path) as saved:
            values = zip(saved["looks"], saved["uncertainty"].tolist(), strict=True)
            self._known.update(zip(saved["keys"].tolist(), values, strict=True))

    def missing(self, records: Sequence[Record]) -> list[Record]:
        """Those of `records` that have yet to be scored."""
        return [record for record in records if self._key(record) not in self._known]

    def compute(self, records: Sequence[Record]) -> Iterator[Record]:
        """Score `records`, yielding each when it is done. A black or unreadable frame gets no score."""
        frames = read_frames(records)
        for index, record in enumerate(records):
            key = self._key(record)
            try:
                self._known[key] = self._score(next(frames))
            except UserError as error:
                logger.warning(f"Passed over: {error}")
                self._known[key], frames = None, read_frames(records[index + 1 :])
            yield record

    def keep(self, records: Sequence[Record]) -> list[Scored]:
        """Return the scores that `records` have so far, and remember those and no others."""
        keyed = [(self._key(record), record) for record in records]
        scored = {key: Scored(record, *value) for key, record in keyed if (value := self._known.get(key))}
        if scored:
            _, looks, uncertainties = zip(*scored.values(), strict=True)
            with suppress(OSError), atomic(self._path, durable=False) as scratch:  # a full cache costs only time
                np.savez(scratch, keys=list(scored), looks=np.stack(looks), uncertainty=uncertainties)
        return list(scored.values())

    def _key(self, record: Record) -> str:
        with suppress(OSError):
            status = record.image.stat()
            return digest(self._model, record.name, status.st_size, status.st_ctime_ns)
        return ""

    def _score(self, frame: np.ndarray) -> tuple[np.ndarray, float] | None:
        view = lit_view(frame)
        if view is None:
            return None
        return describe(view), uncertainty(self._predictor(frame).scores) if self._predictor else 0.0
