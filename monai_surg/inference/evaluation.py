"""Scoring a model on annotated frames, each at its own size."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from monai_surg.data.catalogue import Record
from monai_surg.data.frames import read_frames
from monai_surg.inference.scorer import Row, Scorer
from monai_surg.inference.scores import Scores
from monai_surg.inference.spec import ModelSpec
from monai_surg.progress import track

if TYPE_CHECKING:
    from monai_surg.inference.predictor import Prediction, Predictor

T = TypeVar("T")

_AHEAD = 8
_SCORING_THREADS = 4


def evaluate(
    predictor: "Predictor", records: Sequence[Record], *, together: Sequence[str] | Sequence[Sequence[str]] = ()
) -> Scores:
    """Score a model on those of `records` that are annotated for one of its classes.

    Args:
        together: classes whose union is scored as one more row, or several such lists. Cystic duct and cystic
            artery always are, where the model has both.
    """
    scorer = scorer_for(predictor.spec, records, together)

    def score(record: Record, prediction: "Prediction") -> list[Row]:
        return scorer.score(record, prediction.mask())

    return scorer.collect(map_predictions(score, predictor, scorer.records))


def scorer_for(
    spec: ModelSpec, records: Sequence[Record], together: Sequence[str] | Sequence[Sequence[str]] = ()
) -> Scorer:
    """Return the scorer of a model's masks."""
    return Scorer({name: spec.parts_of(name) for name in spec.classes}, records, together)


def map_predictions(
    work: Callable[[Record, "Prediction"], T], predictor: "Predictor", records: Sequence[Record]
) -> Iterator[T]:
    """Yield `work(record, prediction)` for each record. Reading and `work` overlap with the network."""
    frames = read_frames(records)
    read_ahead = in_threads((partial(next, frames) for _ in records), threads=1)
    jobs = (partial(work, *pair) for pair in zip(records, predictor.stream(read_ahead), strict=True))
    return track(in_threads(jobs), "Scoring", len(records))


def in_threads(jobs: Iterable[Callable[[], T]], threads: int = _SCORING_THREADS) -> Iterator[T]:
    """Yield the results of `jobs` in order, running a bounded number of them ahead."""
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[T]] = deque()
        for job in jobs:
            running.append(pool.submit(job))
            if len(running) > _AHEAD:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
