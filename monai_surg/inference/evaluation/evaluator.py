"""Scoring a model on annotated frames, each at its own size."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from monai_surg.data.catalogue import Record
from monai_surg.data.frames import read_frames
from monai_surg.inference.evaluation.scored_classes import Together, outputs_of
from monai_surg.inference.evaluation.scorer import Scorer
from monai_surg.inference.evaluation.scores import Scores
from monai_surg.progress import track
from monai_surg.threads import in_threads

if TYPE_CHECKING:
    from monai_surg.inference.predictor import Prediction, Predictor

T = TypeVar("T")

SCORING_THREADS = 4


def evaluate(predictor: "Predictor", records: Sequence[Record], *, together: Together = ()) -> Scores:
    """Score a model on those of `records` that are annotated for one of its classes.

    Args:
        together: classes whose union is scored as one more row, or several such lists. Cystic duct and cystic
            artery always are, where the model has both.
    """
    scorer = Scorer(outputs_of(predictor.spec), records, together)
    return scorer.collect(
        map_predictions(lambda record, prediction: scorer.score(record, prediction.mask()), predictor, scorer.records)
    )


def map_predictions(
    work: Callable[[Record, "Prediction"], T], predictor: "Predictor", records: Sequence[Record]
) -> Iterator[T]:
    """Yield `work(record, prediction)` for each record. Reading and `work` overlap with the network."""
    predictions = zip(records, predictor.stream(read_ahead(records)), strict=True)
    return track(in_threads(lambda pair: work(*pair), predictions, SCORING_THREADS), "Scoring", len(records))


def read_ahead(records: Sequence[Record]) -> Iterator[np.ndarray]:
    """Yield each record's frame, decoding the next ones in another thread."""
    frames = read_frames(records)
    return in_threads(lambda _: next(frames), records, 1)
