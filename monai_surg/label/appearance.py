"""What a frame looks like, in few enough numbers to compare thousands."""

import cv2
import numpy as np

from monai_surg.data.splits import evenly
from monai_surg.media.framing import lit_box

_GRID = (12, 8)
_VIEW = (320, 180)
_HALF_ALIKE = 25.0  # the RMS difference of a cell, in 8-bit Lab, at which similarity is one half


def lit_view(frame: np.ndarray) -> np.ndarray | None:
    """The lit part of a (3, H, W) frame as a small (h, w, 3) picture, or None for a black frame."""
    box = lit_box(frame)
    if box is None:
        return None
    return cv2.resize(box.crop(frame).transpose(1, 2, 0), _VIEW, interpolation=cv2.INTER_AREA)


def describe(view: np.ndarray) -> np.ndarray:
    """The Lab colours of a coarse grid over a `lit_view`, as a uint8 vector."""
    return cv2.cvtColor(cv2.resize(view, _GRID, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2LAB).ravel()


def similarity(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Compare (N, D) descriptions with (M, D): (N, M) values, from 1 for equal frames down towards 0."""
    a, b = (looks.astype(np.float32) - 128 for looks in (first, second))
    squares = (a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T
    return 1 / (1 + squares.clip(0) / np.float32(a.shape[1] / 3 * _HALF_ALIKE**2))


class Coverage:
    """How well some chosen frames stand for all frames: greedy facility location.

    A frame's gain is how much more alike the frames would be to their nearest chosen one, on average, if it were
    chosen too. So a frame from the middle of a scene that nothing stands for gains most, and an outlier gains little.
    The average is over an even sample, which keeps time and memory linear in the number of frames.
    """

    def __init__(self, looks: np.ndarray, sample: int = 128) -> None:
        self._sample = evenly(len(looks), sample)
        self._alike = similarity(looks, looks[self._sample])

    def gains(self, chosen: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Each frame's gain, given the (N,) bool `chosen`. `weights` says how much each frame counts."""
        covered = self._alike[chosen].max(0, initial=0)
        counts = np.ones(len(covered), np.float32) if weights is None else weights[self._sample]
        return (np.maximum(self._alike, covered) @ counts - covered @ counts) / len(covered)
