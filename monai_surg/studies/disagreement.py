"""Finding the frames on which models disagree most."""

from collections.abc import Sequence
from functools import reduce

import cv2
import numpy as np

from monai_surg.data.catalogue import Record, class_key
from monai_surg.data.splits import in_turns
from monai_surg.inference.evaluation.evaluator import read_ahead
from monai_surg.inference.evaluation.scored_classes import in_common, outputs_of, scored_classes
from monai_surg.inference.evaluation.scorer import Scorer
from monai_surg.inference.predictor import Prediction, Predictor
from monai_surg.metrics.overlap import pixel_counts
from monai_surg.progress import track
from monai_surg.threads import in_threads


class Panel:
    """Several models, seen only through the classes that they share, so that nothing else tells them apart."""

    def __init__(self, predictors: Sequence[Predictor], only: str | None = None) -> None:
        self.predictors = predictors
        own = [scored_classes(outputs_of(predictor.spec)) for predictor in predictors]
        shared = in_common(({name: scored.parts for name, scored in classes.items()} for classes in own), only)
        self.outputs = {names[0]: own[0][names[0]].parts for names in shared}
        self._values = [[list(classes[names[index]].values) for names in shared] for index, classes in enumerate(own)]

    def mask(self, model: int, prediction: Prediction) -> np.ndarray:
        """The (H, W) mask with i + 1 for the i-th shared class."""
        table = np.zeros(256, np.uint8)
        for shared, values in enumerate(self._values[model], 1):
            table[values] = shared
        return cv2.LUT(prediction.mask(), table)

    def heat(self, model: int, prediction: Prediction) -> np.ndarray:
        """The (shared classes, h, w) probabilities."""
        return np.stack([prediction.scores[values].sum(0) for values in self._values[model]])

    def most_disputed(self, records: Sequence[Record], count: int) -> list[Record]:
        """Take each patient's most disputed frame, then each one's second, and so on.

        Where every frame has a mask for the shared classes, that is the widest range of the models' IoU, as in Owen
        et al. Otherwise it is the largest share of pixels on which the models differ.
        """
        wanted = {class_key(part) for parts in self.outputs.values() for part in parts}
        annotated = all(record.mask and wanted <= set(map(class_key, record.mask.covers)) for record in records)
        scorer = Scorer(self.outputs, records) if annotated else None

        def measure(record: Record, frame: np.ndarray) -> tuple[float, float] | None:
            masks = [self.mask(model, predictor(frame)) for model, predictor in enumerate(self.predictors)]
            differs = reduce(np.logical_or, (mask != masks[0] for mask in masks[1:]))
            differing = np.count_nonzero(differs) / differs.size
            return (_iou_range(scorer, record, masks) if scorer else 0, differing) if differing else None

        frames, workers = zip(records, read_ahead(records), strict=True), min(p.workers for p in self.predictors)
        measured = track(in_threads(lambda pair: measure(*pair), frames, workers), "Comparing", len(records))
        dispute = {record.name: found for record, found in zip(records, measured, strict=True) if found}
        ordered = sorted((r for r in records if r.name in dispute), key=lambda r: dispute[r.name], reverse=True)
        return in_turns(ordered)[:count]


def _iou_range(scorer: Scorer, record: Record, masks: Sequence[np.ndarray]) -> float:
    truth, annotated = scorer.truth(record, masks[0].shape)
    ious = [
        [pixel_counts(scorer.classes[name].select(mask) & annotated, np.logical_or.reduce(parts)).iou for mask in masks]
        for name, parts in truth.items()
    ]
    return float(np.ptp(np.nan_to_num(ious).mean(0)))
