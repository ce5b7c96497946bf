"""Scoring a model on annotated frames, each at its own size."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from monai_surg.data.catalogue import Record
from monai_surg.data.frames import read_views
from monai_surg.errors import UserError
from monai_surg.inference.evaluation.scorer import Row, Scorer, Together, outputs_of
from monai_surg.inference.evaluation.scores import Scores
from monai_surg.media.field_of_view import FieldOfView
from monai_surg.metrics.boundary import TOLERANCE
from monai_surg.metrics.overlap import MARGIN, Counts, at_height, outside_band, pixel_counts
from monai_surg.progress import track
from monai_surg.threads import in_threads

if TYPE_CHECKING:
    from monai_surg.inference.predictor import Prediction, Predictor


SCORING_THREADS = 4
# From the middle outwards, so that a tie goes to the threshold nearest 0.5.
_THRESHOLDS = (0.5, 0.4, 0.6, 0.3, 0.7, 0.25, 0.2, 0.8, 0.15, 0.1, 0.9, 0.05, 0.02, 0.01)


def evaluate(
    predictor: Predictor, records: Sequence[Record], *, together: Together = (), tolerance: float = TOLERANCE
) -> Scores:
    """Score a model on those of `records` that are annotated for one of its classes.

    Args:
        predictor: the model.
        records: the frames. All are scored, whether or not the model trained on their patients.
        together: classes whose union is scored as one more row, or several such lists. Cystic duct and cystic
            artery always are, where the model has both.
        tolerance: that of NSD, in pixels at a frame height of 480.
    """
    scorer = Scorer(outputs_of(predictor.spec), records, together, tolerance)
    withheld = []

    def score(record: Record, prediction: Prediction) -> list[Row]:
        withheld.append(prediction.withheld)
        return scorer.score(record, prediction.mask())

    scores = scorer.collect(map_predictions(score, predictor, scorer.records))
    note = f"Frames that looked dark, inside a trocar or unlike surgery were scored as empty masks: {sum(withheld)}."
    return replace(scores, notes=(note,)) if any(withheld) else scores


def best_thresholds(predictor: Predictor, records: Sequence[Record]) -> dict[str, float]:
    """Return the thresholds that give the highest pooled "iou" and "iou_band", from one pass of the network."""
    if len(predictor.spec.classes) != 1:
        raise UserError("Only a model of one class has a threshold to tune. Train it on one class.")
    scorer = Scorer(outputs_of(predictor.spec), records)

    def count(record: Record, prediction: Prediction) -> list[list[Counts]]:
        structures, annotated = scorer.truth(record, prediction.mask())
        truth = np.logical_or.reduce(structures[predictor.spec.classes[0]])
        banded = outside_band(annotated, truth, at_height(MARGIN, len(truth)))
        masks = (replace(prediction, spec=replace(prediction.spec, threshold=t)).mask() > 0 for t in _THRESHOLDS)
        return [[pixel_counts(mask & counted, truth) for counted in (annotated, banded)] for mask in masks]

    totals = np.sum(list(map_predictions(count, predictor, scorer.records)), axis=0)
    iou = totals[..., 0] / np.maximum(totals.sum(-1), 1)
    return {name: _THRESHOLDS[best] for name, best in zip(("iou", "iou_band"), iou.argmax(0), strict=True)}


def map_predictions[T](
    work: Callable[[Record, Prediction], T], predictor: Predictor, records: Sequence[Record]
) -> Iterator[T]:
    """Yield `work(record, prediction)` for each record. Reading and `work` overlap with the network."""
    predictions = zip(records, predictor.stream(read_ahead(records)), strict=True)
    return track(in_threads(lambda pair: work(*pair), predictions, SCORING_THREADS), "Scoring", len(records))


def read_ahead(records: Sequence[Record]) -> Iterator[tuple[np.ndarray, FieldOfView]]:
    """Yield each record's frame and field of view, decoding the next ones in another thread."""
    frames = read_views(records)
    return in_threads(lambda _: next(frames), records, 1)
