"""The one path from pixels to probabilities and masks at the frame's own size."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import cv2
import numpy as np

from monai_surg.inference.runtimes import Runtime, scores_and_features
from monai_surg.inference.spec import ModelSpec
from monai_surg.media.field_of_view import Box, FieldOfView
from monai_surg.media.framing import Framed, frame_for_network
from monai_surg.media.screening import Mark, screen


@dataclass(frozen=True)
class Prediction:
    """A model's probabilities for one frame, kept at the network's size and enlarged when asked for.

    Args:
        scores: the network's (classes + 1, h, w) probabilities over the field's box. The background comes first.
        field: the frame's field of view. All that lies outside it is background.
        spec: the model's classes, and its rules for making a mask.
        mark: what kind of frame this is. A model that has not learnt its frames marks only dark ones.
        withheld: whether the whole frame is background, for the reason in `mark`.
    """

    scores: np.ndarray
    field: FieldOfView
    spec: ModelSpec
    mark: Mark | None = None
    withheld: bool = False

    @property
    def box(self) -> Box:
        """The part of the frame that `scores` cover."""
        return self.field.box

    @property
    def shape(self) -> tuple[int, int]:
        """The frame's (H, W)."""
        return self.field.shape

    def probability(self, value: int) -> np.ndarray:
        """The (H, W) float32 probability of one mask value."""
        full = np.full(self.shape, value == 0, np.float32)
        if not self.withheld:
            np.copyto(self.box.crop(full), _enlarge(self.scores[value], self.box), where=self.field.box_mask())
        return full

    @cached_property
    def labels(self) -> np.ndarray:
        """`mask()`, computed once for all who read it."""
        return self.mask()

    def mask(self) -> np.ndarray:
        """The (H, W) uint8 mask: 0 for the background and i + 1 for `spec.classes[i]`."""
        full = np.zeros(self.shape, np.uint8)
        if self.withheld:
            return full
        if len(self.scores) == 2:
            labels = (_enlarge(self.scores[1], self.box) > self.spec.threshold).view(np.uint8)
        else:
            labels = _argmax(self.scores, self.box)
        if self.field.circle:
            labels *= self.field.box_mask()
        self.box.crop(full)[:] = fill_holes(labels) if self.spec.fill_holes else labels
        return full


class Predictor:
    """Crop (3, H, W) RGB uint8 frames of any size to their field of view, run a network on them, and mark them.

    Args:
        runtime: maps a batch of network inputs to probabilities, and to features if it can.
        spec: the network's input size and classes.
        batch_size: how many frames `stream` gives the runtime at once.
        workers: how many threads should call it at once to keep the runtime busy.
        withhold: whether to predict nothing on frames that are dark, inside a trocar or not surgery.
    """

    def __init__(
        self, runtime: Runtime, spec: ModelSpec, *, batch_size: int = 4, workers: int = 1, withhold: bool = True
    ) -> None:
        self.workers = workers
        self.runtime = runtime
        self.spec = spec
        self.batch_size = batch_size
        self.withhold = withhold

    def __call__(self, frame: np.ndarray, field: FieldOfView | None = None) -> Prediction:
        """Predict a frame. Without `field`, the field of view is found in this frame alone."""
        return self.run([self.prepare(frame, field)])[0]

    def stream(self, frames: Iterable[np.ndarray | tuple[np.ndarray, FieldOfView]]) -> Iterator[Prediction]:
        """Yield a prediction for each frame, or frame and field, running the network a batch at a time."""
        prepared = (self.prepare(*item) if isinstance(item, tuple) else self.prepare(item) for item in frames)
        while batch := list(islice(prepared, self.batch_size)):
            yield from self.run(batch)

    def prepare(self, frame: np.ndarray, field: FieldOfView | None = None) -> Framed:
        """Make a frame into the network's input."""
        return frame_for_network(frame, self.spec.size, field)

    def run(self, batch: Sequence[Framed]) -> list[Prediction]:
        """Run the network on prepared frames."""
        outputs = scores_and_features(self.runtime, np.stack([framed.pixels for framed in batch]))
        return [self.prediction(*frame) for frame in zip(batch, *outputs, strict=True)]

    def prediction(self, framed: Framed, scores: np.ndarray, features: np.ndarray) -> Prediction:
        """Make the network's outputs for one frame into its marked prediction."""
        mark = self.judge(framed.pixels, features)
        return Prediction(scores, framed.field, self.spec, mark, self.withhold and mark is not None and mark.withheld)

    def judge(self, pixels: np.ndarray, features: np.ndarray) -> Mark | None:
        """Mark one (3, h, w) network input, given the network's (D,) features of it."""
        if self.spec.familiarity:
            return self.spec.familiarity.judge(pixels, features)
        return Mark.DARK if screen(pixels) is Mark.DARK else None


def fill_holes(labels: np.ndarray) -> np.ndarray:
    """Give each patch of background that one class encloses to that class, in an (H, W) uint8 map."""
    filled = labels.copy()
    for value in range(1, int(labels.max()) + 1):
        reached = np.pad((labels == value).view(np.uint8), 1)
        cv2.floodFill(reached, None, (0, 0), (1,))
        filled[(reached[1:-1, 1:-1] == 0) & (labels == 0)] = value
    return filled


def _enlarge(scores: np.ndarray, box: Box) -> np.ndarray:
    return cv2.resize(scores, box.shape[::-1], interpolation=cv2.INTER_LINEAR)


def _argmax(scores: np.ndarray, box: Box) -> np.ndarray:
    labels = np.zeros(box.shape, np.uint8)
    best = _enlarge(scores[0], box)
    for value in range(1, len(scores)):
        if scores[value].max() >= 1 / len(scores):  # a class below that is never the most probable
            enlarged = _enlarge(scores[value], box)
            np.maximum(labels, (enlarged > best).view(np.uint8) * np.uint8(value), out=labels)
            np.maximum(best, enlarged, out=best)
    return labels
