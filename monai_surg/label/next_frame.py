"""Choosing the frame to label next."""

import logging
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from monai_surg.data.patients.splits import in_turns, shuffled
from monai_surg.errors import explain
from monai_surg.label.frame_scores import Coverage, FrameScores, Scored
from monai_surg.label.split import placed_records
from monai_surg.label.store import Store
from monai_surg.label.strategy import Strategy

if TYPE_CHECKING:
    from monai_surg.inference.predictor import Predictor

logger = logging.getLogger(__name__)

_FIRST_BATCH = 32


class _Patient:
    """One patient's frames. The best one is worked out again only after one of them is taken."""

    def __init__(self, frames: list[Scored], typical_uncertainty: float) -> None:
        self.frames = frames
        self.taken = np.zeros(len(frames), bool)
        self.count = 0
        self._coverage = Coverage(np.stack([frame.look for frame in frames]))
        self._best: dict[Strategy, tuple[float, int]] = {}
        # Held-out frames that a model had chosen would be a biased test of that model.
        informed = typical_uncertainty > 0 and frames[0].record.split in (None, "train")
        self._doubt = np.array([f.uncertainty for f in frames], np.float32) / typical_uncertainty if informed else None

    def mark(self, index: int, taken: bool) -> None:
        self.count += int(taken) - int(self.taken[index])
        self.taken[index] = taken
        self._best.clear()

    def best(self, strategy: Strategy) -> tuple[float, int]:
        if strategy not in self._best:
            if strategy == Strategy.UNCERTAINTY and self._doubt is not None:
                gains = self._doubt.copy()
            else:
                gains = self._coverage.gains(self.taken, self._doubt if strategy == Strategy.MIXED else None)
            gains[self.taken] = -np.inf
            self._best[strategy] = float(gains.max()), int(gains.argmax())
        return self._best[strategy]


class FrameOrder:
    """Hands out frames, most useful first. Every strategy but `random` serves the patients with fewest frames first.

    Args:
        frames: those to choose from.
        taken: the names of the frames that are labelled already.
        seed: for the `random` strategy.
    """

    def __init__(self, frames: Sequence[Scored], taken: Iterable[str] = (), seed: int | None = None) -> None:
        groups = defaultdict(list)
        for frame in frames:
            groups[frame.record.patient].append(frame)
        typical = sum(frame.uncertainty for frame in frames) / max(len(frames), 1)
        self._patients = [_Patient(groups[name], typical) for name in sorted(groups)]
        self._places = {f.record.name: (p, index) for p in self._patients for index, f in enumerate(p.frames)}
        self._random = np.random.default_rng(seed)
        self.mark(taken)

    def __len__(self) -> int:
        return len(self._places)

    def mark(self, names: Iterable[str], taken: bool = True) -> None:
        """Say that frames are labelled or being labelled, or that they no longer are."""
        for patient, index in filter(None, map(self._places.get, names)):
            patient.mark(index, taken)

    def take(self, strategy: Strategy) -> Iterator[Scored]:
        """Yield the frames that are left, taking each on the assumption that those before it get labelled."""
        while open_ := [patient for patient in self._patients if patient.count < len(patient.frames)]:
            if strategy == Strategy.RANDOM:
                left = np.array([len(patient.frames) - patient.count for patient in open_])
                patient = open_[self._random.choice(len(open_), p=left / left.sum())]
                index = int(self._random.choice(np.flatnonzero(~patient.taken)))
            else:
                fewest = min(patient.count for patient in open_)
                patient = max((p for p in open_ if p.count == fewest), key=lambda p: p.best(strategy)[0])
                index = patient.best(strategy)[1]
            patient.mark(index, True)
            yield patient.frames[index]


class NextFrame:
    """Hands out unlabelled frames, which it ranks in the background.

    One that was handed out comes again only when all the others have been, and one that was skipped never does.

    Args:
        studies: the frames and labels.
    """

    def __init__(self, studies: Store) -> None:
        self._studies = studies
        self._ranking = FrameOrder([])
        self._offered: set[str] = set()
        self._done: set[str] = set()
        self._frames: dict[str, str] = {}
        self._lock = threading.RLock()
        self._ready = threading.Event()
        self._scorer = ThreadPoolExecutor(1)
        self._round = 0

    def use(self, predictor: Predictor | None, model: str) -> None:
        """Rank by this model from now on."""
        self._scores = FrameScores(self._studies.folder, predictor, model)
        self._rescore()

    @property
    def ranked(self) -> int:
        """How many frames the present ranking chooses from."""
        return len(self._ranking)

    def take(self, strategy: Strategy, *, again: bool = True) -> str | None:
        """Return the next frame's id, or None when all are labelled or, without `again`, have been handed out."""
        if self._studies.frames.names() is not self._frames:
            self._ready.clear()
            self._rescore()
        self._ready.wait()
        with self._lock:
            done = self._studies.labels().names().keys() | self._studies.skipped.read().keys()
            self._ranking.mark(self._done - done, taken=False)
            self._ranking.mark(done - self._done)
            self._offered -= done
            self._done = done
            frame = next(self._ranking.take(strategy), None)
            if frame is None and again:
                self._ranking.mark(self._offered, taken=False)
                self._offered.clear()
                frame = next(self._ranking.take(strategy), None)
            if frame is None:
                return None
            self._offered.add(frame.record.name)
            return frame.record.name

    def close(self) -> None:
        """Stop ranking."""
        self._round += 1
        self._scorer.shutdown(cancel_futures=True)

    def _rescore(self) -> None:
        with self._lock:
            self._round += 1
            self._frames = self._studies.frames.names()
            self._scorer.submit(self._score, self._scores, self._round)

    def _score(self, scores: FrameScores, this_round: int) -> None:
        """Score labelled frames first and then each patient's in turn, ranking again whenever the count has doubled."""
        try:
            records = placed_records(self._studies)
            missing = {record.name: record for record in scores.missing(records)}
            turns = in_turns(missing[name] for name in shuffled(missing, 0))
            labelled = self._studies.labels().names().keys() & missing.keys()
            queue = sorted(turns, key=lambda record: record.name not in labelled)
            batch = _FIRST_BATCH
            for count, _ in enumerate(scores.compute(queue), 1 - len(labelled)):
                if self._round != this_round:
                    return
                if count == batch:
                    batch *= 2
                    self._publish(FrameOrder(scores.keep(records)), this_round)
            self._publish(FrameOrder(scores.keep(records)), this_round)
        except Exception as error:
            logger.error(f"Error: the frames cannot be ranked ({explain(error) or repr(error)})")
            self._ready.set()

    def _publish(self, ranking: FrameOrder, this_round: int) -> None:
        with self._lock:
            if self._round == this_round:
                ranking.mark(chain(self._done, self._offered))
                self._ranking = ranking
                self._ready.set()
