"""The served model's answers for the studies' frames, numbered as the studies number their classes."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from monai_surg.data.catalogue import class_key
from monai_surg.inference.predictor import Prediction, Predictor
from monai_surg.label.clicks import Clicker
from monai_surg.label.embeddings import Still

_REMEMBERED = 8
_LEAST_PROBABILITY = 1e-4
_LARGEST_LOGIT = 7


class Proposals:
    """One model's predictions, of which the last few are remembered.

    Args:
        predictor: the model.
        name: what the page calls it.

    Attributes:
        numbered: the value of each of its classes in its own masks.
    """

    def __init__(self, predictor: Predictor, name: str) -> None:
        self.name = name
        self.numbered = {name: value for value, name in enumerate(predictor.spec.classes, 1)}
        self._predict = lru_cache(_REMEMBERED)(lambda picture: predictor(picture.frame, picture.field))
        self._outline = lru_cache(2 * _REMEMBERED)(self._make_outline)

    def prediction(self, picture: Still) -> Prediction:
        """The model's answer, as `predict` gives it."""
        with picture.lock:
            return self._predict(picture)

    def known(self, classes: Mapping[str, int]) -> dict[str, int]:
        """Those of the studies' `classes` that the model finds."""
        return {name: value for name, value in classes.items() if self._own(name)}

    def logits(self, picture: Still, name: str) -> np.ndarray | None:
        """A class's log-odds against its strongest rival, over the field's box, or None if the model lacks it."""
        if not (own := self._own(name)):
            return None
        logs = np.log(self.prediction(picture).scores + np.float32(_LEAST_PROBABILITY))
        return (logs[own] - np.delete(logs, own, 0).max(0)).clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)

    def outline(self, picture: Still, classes: Mapping[str, int], clicker: Clicker | None) -> np.ndarray:
        """The (H, W) proposal in the values of `classes`. A `clicker` moves its edges to those that SAM sees."""
        with picture.lock:
            return self._outline(picture, tuple(classes.items()), clicker).copy()

    def _make_outline(
        self, picture: Still, classes: tuple[tuple[str, int], ...], clicker: Clicker | None
    ) -> np.ndarray:
        logits = {value: found for name, value in classes if (found := self.logits(picture, name)) is not None}
        values = np.zeros(len(self.numbered) + 1, np.uint8)
        for name, value in self.known(dict(classes)).items():
            values[self._own(name)] = value
        # A model of a few labels finds much unfamiliar, and those are the frames that it most needs to have corrected.
        labels = values[replace(self.prediction(picture), withheld=False).labels]
        return clicker.snap(picture, labels, logits) if clicker else labels

    def _own(self, name: str) -> int:
        return next((value for own, value in self.numbered.items() if class_key(own) == class_key(name)), 0)
