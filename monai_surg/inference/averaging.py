"""The runtime of an ensemble."""

from collections.abc import Sequence

import numpy as np
import torch

from monai_surg.inference.runtimes import Runtime, scores_and_features
from monai_surg.networks.ensemble import resized


class Averaged:
    """Give the mean of several runtimes' probabilities, and the first one's features.

    Args:
        runtimes: one for each member.
        sizes: the (H, W) that each takes. Frames arrive at the first one's.
    """

    def __init__(self, runtimes: Sequence[Runtime], sizes: Sequence[tuple[int, int]]) -> None:
        self.runtimes = runtimes
        self.sizes = sizes

    def __call__(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        total, features = scores_and_features(self.runtimes[0], pixels)
        for runtime, size in zip(self.runtimes[1:], self.sizes[1:], strict=True):
            total = total + _at(scores_and_features(runtime, _at(pixels, size))[0], self.sizes[0])
        return total / len(self.runtimes), features


def _at(batch: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return resized(torch.from_numpy(batch), size).numpy()
