"""Random dictionary transforms that work on a whole batch at once, on the device that holds it."""

import copy
from abc import abstractmethod
from collections.abc import Hashable, Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform, Randomizable
from torch import Tensor

Maps = dict[Hashable, Tensor]


class Draws:
    """A stream of random numbers for each sample, so that what happens to a sample depends on its seed alone.

    Args:
        seeds: one for each sample.
        device: where the numbers are put.
    """

    def __init__(self, seeds: Iterable[int], device: torch.device | str = "cpu") -> None:
        self.streams = [np.random.default_rng(seed) for seed in seeds]
        self.device = device

    def __getitem__(self, samples: slice) -> Draws:
        part = copy.copy(self)
        part.streams = self.streams[samples]
        return part

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        """Return (N, *shape) float32 values."""
        values = np.stack([stream.random(shape, np.float32) for stream in self.streams])
        return torch.from_numpy(low + (high - low) * values).to(self.device, non_blocking=True)

    def symmetric(self, extent: float, *shape: int) -> Tensor:
        """Return (N, *shape) values between -`extent` and `extent`."""
        return self.uniform(-extent, extent, *shape)

    def bernoulli(self, probability: float, *shape: int) -> Tensor:
        """Return (N, *shape) booleans."""
        return self.uniform(0, 1, *shape) < probability

    def integers(self, high: int) -> list[int]:
        """Return a whole number below `high` for each sample. They stay on the host, where they can index a list."""
        return [int(stream.integers(high)) for stream in self.streams]

    def normal(self, *shape: int) -> Tensor:
        """Return (N, *shape) standard normal values, drawn on the device, for fields as large as an image."""
        generators = [torch.Generator(self.device).manual_seed(int(s.integers(2**62))) for s in self.streams]
        return torch.stack([torch.randn(shape, generator=generator, device=self.device) for generator in generators])


@cache
def constant(values: tuple[float, ...], device: torch.device) -> Tensor:
    """A float32 vector that is copied to the device once. A copy in each step would wait for a GPU."""
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=torch.float32, device=device)


def first_samples(batch: dict[str, Any], count: int) -> dict[str, Any]:
    """A batch cut to its first `count` samples, with their draws."""
    return batch | {key: value[:count] for key, value in batch.items() if isinstance(value, Tensor | Draws)}


class BatchTransform(Randomizable, MapTransform):
    """A random dictionary transform of one sample, (C, H, W), or of a batch, (N, C, H, W). A subclass has `apply`.

    Its randomness comes from `data["draws"]` when that is given, as our trainer gives it, and otherwise from MONAI's
    random state. A `MetaTensor` keeps its metadata as it is, so the transform cannot be inverted.

    Args:
        keys: the maps to transform, all in the same way. By default, every map in the dictionary.
        allow_missing_keys: pass over those of `keys` that are absent.
    """

    def __init__(self, keys: KeysCollection | None = None, allow_missing_keys: bool = False) -> None:
        MapTransform.__init__(self, keys or "image", allow_missing_keys)
        self.every_map = keys is None

    def __call__(self, data: Mapping[Any, Any]) -> dict[Any, Any]:
        keys = [k for k, v in data.items() if self.is_map(v)] if self.every_map else self.key_iterator(data)
        given = {key: torch.as_tensor(data[key]).as_subclass(Tensor) for key in keys}
        for key in (key for key, value in given.items() if value.ndim not in (3, 4)):
            raise ValueError(f"'{key}' is {tuple(given[key].shape)}, not (C, H, W) or (N, C, H, W). Add the channel.")
        maps = {key: value if value.ndim == 4 else value[None] for key, value in given.items()}
        if not maps:
            return dict(data)
        result = dict(data)
        for key, value in self.apply(maps, self.draws_for(data, next(iter(maps.values())))).items():
            value = value if given[key].ndim == 4 else value[0]
            result[key] = MetaTensor(value).copy_meta_from(data[key]) if isinstance(data[key], MetaTensor) else value
        return result

    def is_map(self, value: Any) -> bool:
        """Whether a value is transformed when there are no `keys`. One value for each channel is not a map."""
        return isinstance(value, Tensor | np.ndarray) and value.ndim >= 2 and tuple(value.shape[-2:]) != (1, 1)

    def draws_for(self, data: Mapping[Any, Any], batch: Tensor) -> Draws:
        """The draws that came with `data`, or else new ones for each sample of `batch`."""
        return data.get("draws") or Draws(self.R.randint(2**31, size=len(batch)), batch.device)

    @abstractmethod
    def apply(self, maps: Maps, draws: Draws) -> Maps:
        """Return the (N, C, H, W) maps that change."""
