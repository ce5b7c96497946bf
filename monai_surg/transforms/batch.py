"""Random transforms that work on a whole batch at once, on the device that holds it."""

import copy
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from monai.transforms import Randomizable, Transform
from torch import Tensor


class Draws:
    """A stream of random numbers for each sample, so that what happens to a sample depends on its seed alone."""

    def __init__(self, seeds: Iterable[int], device: torch.device | str = "cpu") -> None:
        self.streams = [np.random.default_rng(seed) for seed in seeds]
        self.device = device

    def __getitem__(self, samples: slice) -> "Draws":
        part = copy.copy(self)
        part.streams = self.streams[samples]
        return part

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        """Return (N, *shape) float32 values."""
        values = np.stack([stream.random(shape, np.float32) for stream in self.streams])
        return torch.from_numpy(low + (high - low) * values).to(self.device, non_blocking=True)

    def spread(self, extent: float, *shape: int) -> Tensor:
        """Return (N, *shape) values between -`extent` and `extent`."""
        return self.uniform(-extent, extent, *shape)

    def chance(self, probability: float, *shape: int) -> Tensor:
        """Return (N, *shape) booleans."""
        return self.uniform(0, 1, *shape) < probability

    def normal(self, *shape: int) -> Tensor:
        """Return (N, *shape) standard normal values, drawn on the device, for fields as large as an image."""
        generators = [torch.Generator(self.device).manual_seed(int(s.integers(2**62))) for s in self.streams]
        return torch.stack([torch.randn(shape, generator=generator, device=self.device) for generator in generators])


def first_samples(batch: dict[str, Any], count: int) -> dict[str, Any]:
    """A batch cut to its first `count` samples, with their draws."""
    return batch | {key: value[:count] for key, value in batch.items() if isinstance(value, Tensor | Draws)}


class BatchTransform(Randomizable, Transform):
    """A dictionary transform of "image", float in 0..1, and of the maps "label" and "valid" where they are present.

    It takes a batch (N, C, H, W) or one sample (C, H, W). Its randomness comes from `data["draws"]` when that is
    given, as the trainer gives it, and otherwise from MONAI's random state.
    """

    MAPS: tuple[str, ...] = ("image", "label", "valid")

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        single = data["image"].ndim == 3
        maps = {key: torch.as_tensor(data[key]) for key in self.MAPS if key in data}
        if single:
            maps = {key: value[None] for key, value in maps.items()}
        image = maps["image"]
        draws = data.get("draws") or Draws(self.R.randint(2**31, size=len(image)), image.device)
        return {**data, **{key: value[0] if single else value for key, value in self.apply(maps, draws).items()}}

    @abstractmethod
    def apply(self, maps: dict[str, Tensor], draws: Draws) -> dict[str, Tensor]:
        """Return the (N, C, H, W) maps that change."""
