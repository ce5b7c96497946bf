"""Mixing the frames of a batch."""

import torch
from torch import Tensor

from monai_surg.transforms.batch import BatchTransform, Draws


class RandCutMixd(BatchTransform):
    """With `probability`, replace a rectangle of each sample, labels included, by the same part of another.

    The other lies half a batch away, so labelled frames mix with unlabelled ones. The rectangle's sides are 30% to
    80% of the frame's.
    """

    MAPS = (*BatchTransform.MAPS, "covered")

    def __init__(self, *, probability: float = 0.5) -> None:
        self.probability = probability

    def apply(self, maps: dict[str, Tensor], draws: Draws) -> dict[str, Tensor]:
        image = maps["image"]
        spans = []
        for length in image.shape[2:]:
            extent = draws.uniform(0.3, 0.8, 1)
            start = draws.uniform(0, 1, 1) * (1 - extent)
            position = torch.arange(length, device=image.device) / length
            spans.append((position >= start) & (position < start + extent))
        inside = (spans[0][:, :, None] & spans[1][:, None] & draws.chance(self.probability, 1, 1))[:, None]
        return {key: torch.where(inside, value.roll(len(image) // 2, 0), value) for key, value in maps.items()}
