"""Batches that depend on nothing but the seed and the step, and the one loader that every device uses."""

import itertools
import logging
import math
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import closing, nullcontext
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from monai_surg import distributed
from monai_surg.data.catalogue import Record
from monai_surg.data.targets import unpack_target
from monai_surg.threads import READERS, in_threads

logger = logging.getLogger(__name__)

_SHARE_OF_A_GPU = 0.25  # of its free memory, for the frames that are held there
_BYTES_ON_A_CPU = 500e6
_SMALLEST_POOL = 256  # frames: fewer might all turn out not to be surgery


class Frames(Protocol):
    """What batches are drawn from: `CachedFrames`, or frames with pseudo-labels."""

    data: list[Record]

    def read(self, index: int) -> dict[str, np.ndarray]: ...

    def fill(self, deadline: float = ..., most: float = ...) -> None: ...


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


class _Pick(NamedTuple):
    source: int
    frame: int
    seed: int


class StepBatches:
    """The batch of each step, on the device: labelled frames first, then unlabelled ones.

    A batch holds "image" and, for the frames that have one, "label" as uint8, "covered" if masks are partial, and the
    "seeds" of the frames' augmentation. Under `torchrun` each process gets its share of the same global batch.

    Threads read ahead, so there is no worker process for a signal to kill and no shared memory to run out of. A frame
    stays on the device after its first use, while there is room, and a label is expanded only once it is there.

    Args:
        labelled: frames with labels.
        unlabelled: frames without, or with pseudo-labels.
        batch_size: the frames in a step, over all processes.
        unlabelled_share: the part of `batch_size` that is unlabelled, when there are unlabelled frames.
        on_top: whether the unlabelled frames come on top of `batch_size` labelled ones instead.
        unlabelled_per_step: if given, `batch_size` labelled frames come with this many unlabelled ones on average, so
            1/8 is one in every eighth step. Every process gets the same ones.
        balance: 0 draws every frame equally often, and 1 every patient.
        seed: decides every draw.

    Attributes:
        unlabelled_used: the names of the frames without a mask that have been in a batch.
    """

    def __init__(
        self,
        labelled: Frames,
        unlabelled: Frames | None = None,
        *,
        batch_size: int,
        unlabelled_share: float = 0.5,
        on_top: bool = False,
        unlabelled_per_step: float | None = None,
        balance: float = 0,
        seed: int = 0,
    ) -> None:
        self._shared_pool = unlabelled_per_step is not None
        extra = round(batch_size * unlabelled_share) if unlabelled and unlabelled.data and not self._shared_pool else 0
        own = batch_size if on_top else max(batch_size - extra, 1)
        processes = distributed.world_size()
        if own % processes or extra % processes:
            own, extra = (count + -count % processes for count in (own, extra))
            logger.info(f"To divide among the processes, a batch is {own} labelled and {extra} unlabelled frames.")
        self.frames_per_process = (own + extra) // processes
        self.sources: list[tuple[Frames, float]] = [(labelled, own)]
        if unlabelled and unlabelled.data and (rate := unlabelled_per_step or extra):
            self.sources.append((unlabelled, rate))
        self.balance = balance
        self.seed = seed
        self.unlabelled_used: set[str] = set()
        self._held: dict[tuple[int, int], dict[str, Tensor]] = {}
        self._room: float | None = None

    def fill(self, deadline: float, steps: float = math.inf, *, unlabelled: bool = True) -> None:
        """Cache the labelled frames and, if asked, as many unlabelled ones as `deadline` allows and `steps` can use.

        That is at least one for each step, so that a run that draws them seldom does not draw neighbours.
        """
        for frames, per_step in self.sources[: 1 + unlabelled]:
            frames.fill(deadline, max(steps * max(per_step, 1), _SMALLEST_POOL))

    def from_step(self, step: int, device: torch.device, *, unlabelled: bool = True) -> Generator[dict[str, Any]]:
        """Yield the batches from `step` on, with or without their unlabelled frames."""
        cuda = device.type == "cuda"
        if self._room is None:
            self._room = _SHARE_OF_A_GPU * torch.cuda.mem_get_info(device)[0] if cuda else _BYTES_ON_A_CPU
        sources = [(frames, count) for frames, count in self.sources[: 1 + unlabelled] if frames.data]
        orders = [Order(self._weights(frames.data), (self.seed, source)) for source, (frames, _) in enumerate(sources)]

        def positions(source: int, step: int) -> Sequence[int]:
            due = range(math.ceil(step * sources[source][1]), math.ceil((step + 1) * sources[source][1]))
            return due if source and self._shared_pool else distributed.partition(due)

        def seed_of(source: int, position: int) -> int:
            return int(np.random.SeedSequence([self.seed, source, position, 1]).generate_state(1)[0])

        def draw(step: int) -> list[_Pick]:
            return [
                _Pick(source, orders[source][at], seed_of(source, at))
                for source in range(len(sources))
                for at in positions(source, step)
            ]

        def read(picks: list[_Pick]) -> list[tuple[_Pick, dict[str, Tensor]]]:
            with torch.cuda.device(device) if cuda else nullcontext():  # or pinning would open the first card
                return [(pick, self._held.get(pick[:2]) or self._read(pick, pin=cuda)) for pick in picks]

        with closing(in_threads(read, map(draw, itertools.count(step)), READERS if cuda else 1)) as ahead:
            for pairs in ahead:
                batch = _collate([self._on_device(pick, item, device) for pick, item in pairs])
                yield batch | {"seeds": [pick.seed for pick, _ in pairs]}

    def release(self) -> None:
        """Free the frames that are held on the device."""
        self._held, self._room = {}, None

    def _read(self, pick: _Pick, *, pin: bool) -> dict[str, Tensor]:
        arrays = self.sources[pick.source][0].read(pick.frame)
        tensors = {key: torch.from_numpy(array.copy()) for key, array in arrays.items()}
        return {key: tensor.pin_memory() for key, tensor in tensors.items()} if pin else tensors

    def _on_device(self, pick: _Pick, item: dict[str, Tensor], device: torch.device) -> dict[str, Tensor]:
        if pick[:2] in self._held:
            return self._held[pick[:2]]
        if (record := self.sources[pick.source][0].data[pick.frame]).mask is None:
            self.unlabelled_used.add(record.name)
        item = {key: tensor.to(device, non_blocking=True) for key, tensor in item.items()}
        if self._room and (size := sum(tensor.nbytes for tensor in item.values())) < self._room:
            self._held[pick[:2]], self._room = item, self._room - size
        return item

    def _weights(self, records: Sequence[Record]) -> np.ndarray:
        frames = Counter(record.patient for record in records)
        return np.array([frames[record.patient] for record in records], float) ** -self.balance


def _collate(items: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    items = [unpack_target(item) for item in items]
    if "covered" in items[0]:  # a teacher speaks of every class
        items = [{"covered": torch.ones_like(items[0]["covered"]), **item} for item in items]
    return {key: torch.stack([item[key] for item in items if key in item]) for key in items[0]}
