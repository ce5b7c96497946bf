"""The one path from pixels to probabilities and masks at the frame's own size."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import cv2
import numpy as np

from monai_surg.inference.runtimes import Runtime
from monai_surg.inference.spec import ModelSpec
from monai_surg.media.framing import Box, Framed, frame_for_network


@dataclass(frozen=True)
class Prediction:
    """A model's probabilities for one frame, kept at the network's size and enlarged when asked for.

    Args:
        scores: (classes + 1, h, w) probabilities over `box`, at the network's size. The background comes first.
        box: the lit part of the frame, or None for a black frame. All that lies outside it is background.
        shape: the frame's (H, W).
        spec: the model's classes, and its rules for making a mask.
    """

    scores: np.ndarray
    box: Box | None
    shape: tuple[int, int]
    spec: ModelSpec

    def probability(self, value: int) -> np.ndarray:
        """The (H, W) float32 probability of one mask value."""
        full = np.full(self.shape, value == 0, np.float32)
        if self.box:
            self.box.crop(full)[:] = _enlarge(self.scores[value], self.box)
        return full

    @cached_property
    def labels(self) -> np.ndarray:
        """`mask()`, computed once for all who read it."""
        return self.mask()

    def mask(self) -> np.ndarray:
        """The (H, W) uint8 mask: 0 for the background and i + 1 for `spec.classes[i]`."""
        full = np.zeros(self.shape, np.uint8)
        if self.box is None:
            return full
        if len(self.scores) == 2:
            labels = (_enlarge(self.scores[1], self.box) > self.spec.threshold).view(np.uint8)
        else:
            labels = _argmax(self.scores, self.box)
        self.box.crop(full)[:] = fill_holes(labels) if self.spec.fill_holes else labels
        return full


class Predictor:
    """Crop, resize and run a network on (3, H, W) RGB uint8 frames of any size.

    Args:
        runtime: maps a batch of network inputs to probabilities.
        spec: the network's input size and classes.
        batch_size: how many frames `stream` gives the runtime at once.
        workers: how many threads should call it at once to keep the runtime busy.
    """

    def __init__(self, runtime: Runtime, spec: ModelSpec, *, batch_size: int = 4, workers: int = 1) -> None:
        self.workers = workers
        self.runtime = runtime
        self.spec = spec
        self.batch_size = batch_size

    def __call__(self, frame: np.ndarray) -> Prediction:
        return self.run([self.prepare(frame)])[0]

    def stream(self, frames: Iterable[np.ndarray]) -> Iterator[Prediction]:
        """Yield a prediction for each frame, running the network a batch at a time."""
        prepared = map(self.prepare, frames)
        while batch := list(islice(prepared, self.batch_size)):
            yield from self.run(batch)

    def prepare(self, frame: np.ndarray) -> Framed:
        """Make a frame into the network's input."""
        return frame_for_network(frame, self.spec.size)

    def run(self, batch: Sequence[Framed]) -> list[Prediction]:
        """Run the network on prepared frames."""
        scores = self.runtime(np.stack([framed.pixels for framed in batch]))
        return [Prediction(s, framed.box, framed.shape, self.spec) for s, framed in zip(scores, batch, strict=True)]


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
