"""A ranking of the studies that is kept up to date in the background, so that asking for a frame is quick."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import TYPE_CHECKING

from monai_surg.data.splits import in_turns, shuffled
from monai_surg.errors import explain
from monai_surg.label.frame_scores import FrameScores
from monai_surg.label.ranking import Ranking
from monai_surg.label.split import placed_records
from monai_surg.label.strategy import Strategy
from monai_surg.label.studies import Studies

if TYPE_CHECKING:
    from monai_surg.inference.predictor import Predictor

logger = logging.getLogger(__name__)

_FIRST_BATCH = 32


class NextFrame:
    """Hands out unlabelled frames. One that was handed out comes again only when all the others have been."""

    def __init__(self, studies: Studies) -> None:
        self._studies = studies
        self._ranking = Ranking([])
        self._offered: set[str] = set()
        self._labelled: dict[str, str] = {}
        self._frames: dict[str, str] = {}
        self._lock = threading.RLock()
        self._ready = threading.Event()
        self._scorer = ThreadPoolExecutor(1)
        self._round = 0

    def use(self, predictor: "Predictor | None", model: str) -> None:
        """Rank by this model from now on."""
        self._scores = FrameScores(self._studies.folder, predictor, model)
        self._rescore()

    @property
    def ranked(self) -> int:
        """How many frames the present ranking chooses from."""
        return len(self._ranking)

    def take(self, strategy: Strategy) -> str | None:
        """Return the next frame's id, or None when all are labelled."""
        if self._studies.frames.names() is not self._frames:
            self._ready.clear()
            self._rescore()
        self._ready.wait()
        with self._lock:
            labelled = self._studies.labels().names()
            if labelled is not self._labelled:
                self._ranking.mark(self._labelled.keys() - labelled.keys(), taken=False)
                self._ranking.mark(labelled.keys() - self._labelled.keys())
                self._offered -= labelled.keys()
                self._labelled = labelled
            frame = next(self._ranking.take(strategy), None)
            if frame is None:
                self._ranking.mark(self._offered, taken=False)
                self._offered.clear()
                frame = next(self._ranking.take(strategy), None)
            if frame is None:
                return None
            self._offered.add(frame.record.name)
            return frame.record.name

    def close(self) -> None:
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
                    self._publish(Ranking(scores.keep(records)), this_round)
            self._publish(Ranking(scores.keep(records)), this_round)
        except Exception as error:
            logger.error(f"Error: the frames cannot be ranked ({explain(error) or repr(error)})")
            self._ready.set()

    def _publish(self, ranking: Ranking, this_round: int) -> None:
        with self._lock:
            if self._round == this_round:
                ranking.mark(chain(self._labelled, self._offered))
                self._ranking = ranking
                self._ready.set()
