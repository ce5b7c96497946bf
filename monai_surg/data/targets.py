"""What a network is trained towards.

A target is (classes + 1, H, W), background first. Its channels sum to 1, or to 0 where nothing is known, so that
resizing and warping it carries its validity along.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from monai_surg.errors import UserError
from monai_surg.media.images import IGNORE
from monai_surg.metrics.overlap import at_height
from monai_surg.transforms.relaxation import dilate, relax


class Target(Protocol):
    """Makes a uint8 target, with 255 for 1, from an (H, W) label map of `classes`. Its `repr` keys the cache."""

    @property
    def classes(self) -> Sequence[str]: ...

    def __call__(self, labels: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class OneHot:
    """One channel for each class."""

    classes: Sequence[str]

    def __call__(self, labels: np.ndarray) -> np.ndarray:
        values = np.arange(len(self.classes) + 1, dtype=np.uint8)[:, None, None]
        return (labels == values).view(np.uint8) * np.uint8(255)


@dataclass(frozen=True)
class Heatmap:
    """(1 - h, h) for all of `classes` together, with `t` and `d` given at a frame height of 480.

    Attributes:
        kind: "relaxed" as Owen et al. define it, "hard" for the masks as drawn, or "dilated" by `t` alone.
    """

    classes: Sequence[str]
    kind: str = "relaxed"
    t: float = 15
    d: float = 10

    def __post_init__(self) -> None:
        if self.kind not in ("relaxed", "hard", "dilated"):
            raise UserError(f"labels is '{self.kind}'. Set it to relaxed, hard or dilated.")

    def __call__(self, labels: np.ndarray) -> np.ndarray:
        scale = at_height(1, labels.shape[0])
        side = 2 * int(self.t * scale / 2) + 1
        known = labels != IGNORE
        if self.kind == "relaxed":
            heat = relax(labels, range(1, len(self.classes) + 1), t=side, d=self.d * scale)
        else:
            heat = dilate(known & (labels > 0), side if self.kind == "dilated" else 1)
        level = np.rint(heat * np.float32(255)).astype(np.uint8)
        return np.stack([255 - level, level]) * known
