"""Batches that depend on nothing but the seed and the step."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from monai_surg import distributed
from monai_surg.data.catalogue import Record

logger = logging.getLogger(__name__)

_LOADER_PROCESSES = 4


class Frames(Protocol):
    """What batches are drawn from: `CachedFrames`, or frames with pseudo-labels."""

    data: list[Record]

    def __getitem__(self, index: int) -> dict[str, np.ndarray]: ...

    def fill(self, deadline: float = ...) -> None: ...


class Order:
    """An endless sequence of indices: one seeded shuffle after another, in which each appears as its weight says."""

    def __init__(self, weights: np.ndarray, seed: Sequence[int]) -> None:
        self._edges = np.cumsum(weights) * (len(weights) / weights.sum())
        self._seed = seed
        self._epoch, self._indices = -1, np.empty(0, int)

    def __getitem__(self, position: int) -> int:
        epoch, offset = divmod(position, len(self._edges))
        if epoch != self._epoch:
            rng = np.random.default_rng([*self._seed, epoch])
            points = rng.permutation(len(self._edges)) + rng.uniform(0.001, 0.999)
            self._epoch, self._indices = epoch, np.searchsorted(self._edges, points)
        return int(self._indices[offset])


class StepBatches(Dataset):
    """The batch of each step: labelled frames first, then unlabelled ones.

    A batch holds "image" and, for the frames that have one, "label" as uint8, "covered" if masks are partial, and a
    "seed" for each frame's augmentation. Under `torchrun` each process gets its share of the same global batch.

    Args:
        unlabelled_share: the part of `batch_size` that is unlabelled, when there are unlabelled frames.
        on_top: whether the unlabelled frames come on top of `batch_size` labelled ones instead.
        balance: 0 draws every frame equally often, and 1 every patient.
    """

    def __init__(
        self,
        labelled: Frames,
        unlabelled: Frames | None = None,
        *,
        batch_size: int,
        unlabelled_share: float = 0.5,
        on_top: bool = False,
        balance: float = 0,
        seed: int = 0,
    ) -> None:
        extra = round(batch_size * unlabelled_share) if unlabelled and unlabelled.data else 0
        own = batch_size if on_top else max(batch_size - extra, 1)
        if own % distributed.world_size() or extra % distributed.world_size():
            own, extra = (count + -count % distributed.world_size() for count in (own, extra))
            logger.info(
                f"So that it divides among the processes, a batch is {own} labelled and {extra} unlabelled frames."
            )
        self.sources = [(labelled, own), *([(unlabelled, extra)] if unlabelled and extra else [])]
        self.balance = balance
        self.seed = seed
        self._orders: list[Order] = []

    def fill(self, deadline: float) -> None:
        """Fill the cache for every source."""
        for frames, _ in self.sources:
            frames.fill(deadline)

    def __getitem__(self, step: int) -> dict[str, torch.Tensor]:
        if not self._orders:
            self._orders = [Order(self._weights(f.data), (self.seed, i)) for i, (f, _) in enumerate(self.sources)]
        items, seeds = [], []
        for source, ((frames, count), order) in enumerate(zip(self.sources, self._orders, strict=True)):
            for position in distributed.partition(range(step * count, (step + 1) * count)):
                items.append(frames[order[position]])
                seeds.append(np.random.SeedSequence([self.seed, source, position, 1]).generate_state(1)[0])
        if "covered" in items[0]:  # a teacher speaks of every class
            items = [{"covered": np.ones_like(items[0]["covered"]), **item} for item in items]
        arrays = {key: np.stack([item[key] for item in items if key in item]) for key in items[0]}
        return {key: torch.from_numpy(array) for key, array in {**arrays, "seed": np.array(seeds, np.int64)}.items()}

    def from_step(self, step: int, device: torch.device) -> Iterator[dict[str, Any]]:
        """Yield the batches from `step` on. For a GPU, other processes read ahead."""
        if device.type == "cpu":
            return map(self.__getitem__, itertools.count(step))
        steps = range(step, 2**62)
        return iter(DataLoader(self, batch_size=None, sampler=steps, num_workers=_LOADER_PROCESSES, pin_memory=True))

    def _weights(self, records: Sequence[Record]) -> np.ndarray:
        frames = Counter(record.patient for record in records)
        return np.array([frames[record.patient] for record in records], float) ** -self.balance
