"""What a network is trained towards.

A target is (classes + 1, H, W), background first. Its channels sum to 1, or to 0 where nothing is known, so that
resizing and warping it carries its validity along.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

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


def pack_target(target: np.ndarray) -> dict[str, np.ndarray]:
    """Store a (K, h, w) uint8 target exactly, in little more than one byte a pixel.

    Returns:
        "winner", (1, h, w): the class of each pixel that has one class alone, and `IGNORE` at the others.
        "mixed", (K, 1, n): the values of those others, row by row. They are mostly the edges between classes.
    """
    pure = (target.max(0) == 255) & (target.sum(0, dtype=np.int32) == 255)
    winner = np.where(pure, target.argmax(0), IGNORE).astype(np.uint8)
    return {"winner": winner[None], "mixed": target[:, ~pure][:, None]}


def unpack_target(item: dict[str, Tensor]) -> dict[str, Tensor]:
    """Replace a packed target by "label", on its device.

    It also needs "mixed_at", the flat positions of the mixed pixels. A GPU could not find them without a wait.
    """
    if "winner" not in item:
        return item
    item = dict(item)
    winner, mixed, positions = item.pop("winner"), item.pop("mixed"), item.pop("mixed_at")
    classes = torch.arange(len(mixed), dtype=torch.uint8, device=winner.device)
    label = winner.new_empty(len(mixed), *winner.shape[1:])
    torch.eq(winner, classes[:, None, None], out=label).neg_()  # -1 is 255. Bytes are ten times as fast as booleans
    label.flatten(1).index_copy_(1, positions, mixed[:, 0])
    return item | {"label": label}
