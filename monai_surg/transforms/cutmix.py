"""CutMix: mixing the frames of a batch."""

from typing import Any, Self

import numpy as np
import torch
from monai.config import KeysCollection

from monai_surg.transforms.batch import BatchTransform, Draws, Maps


class RandCutMixd(BatchTransform):
    """Replace a rectangle of each sample, labels included, by the same part of another.

    In a batch, the other lies half a batch away, so labelled frames mix with unlabelled ones. A sample on its own is
    mixed with the one before it, if that had the same shape. The rectangle's sides are 30% to 80% of the frame's.

    Args:
        keys: the maps to mix together. By default, every map in the dictionary.
        probability: that a sample is mixed.
        allow_missing_keys: pass over those of `keys` that are absent.

    Example:
        >>> mix = RandCutMixd("image", probability=1)
        >>> first, second = mix({"image": torch.zeros(3, 20, 30)}), mix({"image": torch.ones(3, 20, 30)})
        >>> second["image"].unique().tolist()
        [0.0, 1.0]
    """

    def __init__(
        self, keys: KeysCollection | None = None, *, probability: float = 0.5, allow_missing_keys: bool = False
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.probability = probability
        self._previous: Maps = {}
        self._alone = False

    def set_random_state(self, seed: int | None = None, state: np.random.RandomState | None = None) -> Self:
        self._previous = {}
        super().set_random_state(seed, state)
        return self

    def __call__(self, data: Any) -> dict[Any, Any]:
        self._alone = all(value.ndim < 4 for value in data.values() if self.is_map(value))
        return super().__call__(data)

    def is_map(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor | np.ndarray) and value.ndim >= 2  # a value for each channel mixes too

    def apply(self, maps: Maps, draws: Draws) -> Maps:
        image = max(maps.values(), key=lambda value: value.shape[3])
        spans = []
        for length in image.shape[2:]:
            extent = draws.uniform(0.3, 0.8, 1)
            start = draws.uniform(0, 1, 1) * (1 - extent)
            position = torch.arange(length, device=image.device) / length
            spans.append((position >= start) & (position < start + extent))
        inside = (spans[0][:, :, None] & spans[1][:, None] & draws.bernoulli(self.probability, 1, 1))[:, None]
        others = {key: value.roll(len(image) // 2, 0) for key, value in maps.items()}
        if self._alone:
            alike = all(key in self._previous and self._previous[key].shape == v.shape for key, v in maps.items())
            others, self._previous = self._previous if alike else others, others
        return {key: torch.where(inside, others[key], value) for key, value in maps.items()}
