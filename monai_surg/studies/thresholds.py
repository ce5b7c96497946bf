"""Choosing a one-class model's threshold."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from monai_surg.data.catalogue import Record
from monai_surg.errors import UserError
from monai_surg.inference.evaluation.evaluator import map_predictions
from monai_surg.inference.evaluation.scored_classes import outputs_of
from monai_surg.inference.evaluation.scorer import Scorer
from monai_surg.inference.predictor import Prediction, Predictor
from monai_surg.metrics.overlap import MARGIN, Counts, at_height, outside_band, pixel_counts

# From the middle outwards, so that a tie goes to the threshold nearest 0.5.
_THRESHOLDS = (0.5, 0.4, 0.6, 0.3, 0.7, 0.25, 0.2, 0.8, 0.15, 0.1, 0.9, 0.05, 0.02, 0.01)


def best_thresholds(predictor: Predictor, records: Sequence[Record]) -> dict[str, float]:
    """Return the thresholds that give the highest pooled "iou" and "iou_band", from one pass of the network."""
    if len(predictor.spec.classes) != 1:
        raise UserError("Only a model of one class has a threshold to tune. Train it on one class.")
    scorer = Scorer(outputs_of(predictor.spec), records)

    def count(record: Record, prediction: Prediction) -> list[list[Counts]]:
        structures, annotated = scorer.truth(record, prediction.shape)
        truth = np.logical_or.reduce(structures[predictor.spec.classes[0]])
        banded = outside_band(annotated, truth, at_height(MARGIN, len(truth)))
        masks = (replace(prediction, spec=replace(prediction.spec, threshold=t)).mask() > 0 for t in _THRESHOLDS)
        return [[pixel_counts(mask & counted, truth) for counted in (annotated, banded)] for mask in masks]

    totals = np.sum(list(map_predictions(count, predictor, scorer.records)), axis=0)
    iou = totals[..., 0] / np.maximum(totals.sum(-1), 1)
    return {name: _THRESHOLDS[best] for name, best in zip(("iou", "iou_band"), iou.argmax(0), strict=True)}
