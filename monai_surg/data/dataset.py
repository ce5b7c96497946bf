"""Records as network-sized arrays, decoded once."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import closing

import numpy as np
import torch
from torch.utils.data import Dataset

from monai_surg import distributed
from monai_surg.data.cache import FrameCache
from monai_surg.data.catalogue import Record
from monai_surg.data.frames import read_view, read_views, readers_for
from monai_surg.data.hashing import digest, file_digest
from monai_surg.data.masks import mask_digest, read_labels
from monai_surg.data.patients.splits import spread_runs
from monai_surg.data.targets import Target, pack_target, unpack_target
from monai_surg.media.field_of_view import FieldOfView
from monai_surg.media.framing import frame_for_network, resize
from monai_surg.media.images import IGNORE
from monai_surg.media.screening import Mark, screen, screen_frame
from monai_surg.progress import Progress
from monai_surg.threads import in_threads

logger = logging.getLogger(__name__)

_FRAMING = 2  # part of the cache keys: raise it when frames are cropped in another way


class CachedFrames(Dataset):
    """Items of "image", (3, h, w) uint8, and with a `target` also "label", (K, h, w) uint8.

    Where some frames are annotated for only some classes, every item has "covered", (K, 1, 1) booleans.

    Entries are read from disk when asked for, so memory does not grow with the data. One that another run has
    evicted is decoded again.

    Args:
        data: the records.
        size: the (h, w) to which each is resized.
        cache: where they are kept.
        target: makes a label from a record's mask.
        guard: called with each record and its image while the cache is filled, to refuse it by raising.

    Attributes:
        admit: if set, says which of some consecutive images are surgery. `fill` leaves out the others.
    """

    def __init__(
        self,
        data: Sequence[Record],
        *,
        size: Sequence[int],
        cache: FrameCache,
        target: Target | None = None,
        guard: Callable[[Record, np.ndarray], None] | None = None,
    ) -> None:
        self.data = list(data)
        self.size = (size[0], size[1])
        self.cache = cache
        self.target = target
        self.guard = guard
        self.admit: Callable[[Sequence[np.ndarray]], Sequence[bool]] | None = None
        self._keys: dict[str, dict[str, str]] = {}
        self._filled = False
        self._partial = target and any(r.mask and not set(target.classes) <= set(r.mask.covers) for r in data)

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        item = unpack_target({key: torch.from_numpy(array.copy()) for key, array in self.read(index).items()})
        return {key: tensor.numpy() for key, tensor in item.items()}

    def read(self, index: int) -> dict[str, np.ndarray]:
        """The item with its label still packed, for `unpack_target`."""
        record = self.data[index]
        item = self._item(record)
        if "winner" in item:
            item["mixed_at"] = np.flatnonzero(item["winner"] == IGNORE)
        if self._partial and self.target and record.mask and len(item["mixed"]) > 2:
            covered = [True, *(name in record.mask.covers for name in self.target.classes)]
            item["covered"] = np.array(covered)[:, None, None]
        return item

    def image(self, record: Record) -> np.ndarray:
        """A record's (3, h, w) uint8 network input."""
        return self._item(record)["image"]

    def keys(self, record: Record) -> dict[str, str]:
        """The cache keys of a record's entries."""
        if record.name not in self._keys:
            keys = {"image": digest(file_digest(record.image), record.frame, self.size, _FRAMING, record.crop)}
            if self.target and record.mask:
                label = digest(keys["image"], mask_digest(record.mask), self.target)
                keys |= {part: digest(label, part) for part in ("winner", "mixed")}
            self._keys[record.name] = keys
        return self._keys[record.name]

    def fill(self, deadline: float = math.inf, most: float = math.inf) -> None:
        """Decode what is missing. Unlabelled frames past `deadline`, the size limit or about `most` are dropped.

        What is kept is spread evenly over the videos, and over the length of each.
        """
        if self._filled:
            return
        optional = self.target is None
        room = self.cache.limit * 0.8 / (3 * math.prod(self.size) * distributed.world_size())
        runs = spread_runs(self.data, most if optional else math.inf)[distributed.rank() :: distributed.world_size()]
        kept: dict[str, bool] = {}  # whether each frame that there was time for is admitted
        decoded = in_threads(self.decode_missing, runs, readers_for(self.data))
        with Progress("Caching frames") as progress, closing(decoded):
            for done, run in enumerate(decoded, 1):
                if optional and kept and (time.time() > deadline or len(kept) + len(run) > room):
                    break
                images = [self.image(record) for record in run] if self.guard or self.admit else []
                if self.guard:
                    for record, image in zip(run, images, strict=True):
                        self.guard(record, image)
                admitted = self.admit(images) if self.admit else [True] * len(run)
                kept.update(zip((record.name for record in run), admitted, strict=True))
                progress.update(done / len(runs))
        kept = {name: admitted for part in distributed.all_gather(kept) for name, admitted in part.items()}
        if len(kept) < len(self.data):
            logger.warning(
                f"Left out {len(self.data) - len(kept)} of {len(self.data)} unlabelled frames, evenly, to keep within "
                "the budget and cache_gigabytes. A later run goes on from what is cached."
            )
        if refused := [record.where for record in self.data if kept.get(record.name) is False]:
            logger.info(
                f"Left out {len(refused)} of {len(self.data)} unlabelled frames that are dark, inside a trocar or not "
                f"surgery, such as {refused[0]}."
            )
        self.data, self.admit = [record for record in self.data if kept.get(record.name)], None
        self._filled = True

    def decode_missing(self, records: Sequence[Record]) -> Sequence[Record]:
        """Cache those of `records` that are not cached, in one pass over each video, and return them all."""
        missing = [record for record in records if not all(map(self.cache.touch, self.keys(record).values()))]
        for record, view in zip(missing, read_views(missing), strict=True):
            self._store(record, *view)
        return records

    def _item(self, record: Record) -> dict[str, np.ndarray]:
        keys = self.keys(record)
        item = {name: array for name, key in keys.items() if (array := self.cache.get(key)) is not None}
        return item if len(item) == len(keys) else self._store(record, *read_view(record))

    def _store(self, record: Record, frame: np.ndarray, field: FieldOfView) -> dict[str, np.ndarray]:
        item = {"image": frame_for_network(frame, self.size, field).pixels}
        if self.target and record.mask:
            label = field.box.crop(self.target(read_labels(record.mask, self.target.classes, field.shape)))
            if screen(item["image"]) is Mark.DARK:  # it teaches nothing
                label = np.zeros_like(label)
            item |= pack_target(np.concatenate([resize(plane[None], self.size) for plane in label]))
        for name, key in self.keys(record).items():
            self.cache.put(key, item[name], compress=name == "winner")
        return item


def input_size(records: Sequence[Record], *, height: int, width: int | None = None, multiple: int = 16) -> list[int]:
    """Return [height, width]. A width that is not given keeps the usual aspect ratio of the field of view."""
    if width is None:
        views = read_views(records[:: max(len(records) // 16, 1)])
        boxes = [field.box for frame, field in views if screen_frame(frame, field) is not Mark.DARK]
        aspect = np.median([box.shape[1] / box.shape[0] for box in boxes] or [16 / 9])
        width = max(round(height * aspect / multiple), 2) * multiple
    return [height, width]
