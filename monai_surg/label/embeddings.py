"""SAM's embeddings of frames: made in the background, and kept in memory and on disk."""

import dataclasses
import hashlib
import logging
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from monai_surg.data.hashing import digest
from monai_surg.errors import UserError, explain
from monai_surg.files import atomic, cache_entries, cache_folder
from monai_surg.media.field_of_view import FieldOfView, find_field
from monai_surg.media.images import read_image

if TYPE_CHECKING:
    from monai_surg.label.sam import Embedding, Sam

logger = logging.getLogger(__name__)

_IN_MEMORY = 8
_BYTES_ON_DISK = 2 << 30  # about 250 frames
_SECONDS_TO_LOAD = 20
_NICENESS = 5  # below the clicks, and above training


@dataclasses.dataclass(frozen=True, eq=False)
class Still:
    """A frame that is being labelled.

    Args:
        frame: its (3, H, W) pixels.
        field: the part of it that the camera filled.
        lock: held while a proposal for it is worked out, so that no two threads do the same work.
    """

    frame: np.ndarray
    field: FieldOfView
    lock: threading.RLock = dataclasses.field(default_factory=threading.RLock)

    @cached_property
    def key(self) -> str:
        """A hash of the pixels."""
        return digest(
            self.field.box,
            self.frame.shape,
            hashlib.sha256(self.frame.transpose(1, 2, 0).tobytes()).hexdigest(),
        )


def read_still(path: Path) -> Still:
    """Read a frame. The last few are remembered until their files change."""
    return _read_still(path, path.stat().st_ctime_ns)


@lru_cache(maxsize=_IN_MEMORY)
def _read_still(path: Path, _changed: int) -> Still:
    frame = read_image(path)
    return Still(frame, find_field(frame))


class Embeddings:
    """Loads SAM in the background, and gives each picture's embedding.

    Args:
        name: the model, as for `Sam`.
        device: where it runs.

    Attributes:
        problem: why SAM could not be loaded, or "".
    """

    def __init__(self, name: str | None = None, device: str = "auto") -> None:
        self.problem = ""
        self._recent: dict[str, Embedding] = {}
        self._busy = threading.Lock()
        self._sam: Future[Sam] = Future()
        self._ahead = ThreadPoolExecutor(1, initializer=_yield_to_clicks)
        self._loader = threading.Thread(target=self._load, args=(name, device), daemon=True)
        self._loader.start()

    @property
    def ready(self) -> bool:
        """Whether SAM is loaded."""
        return self._sam.done() and not self.problem

    def sam(self) -> Sam:
        """Return SAM once it is loaded, or raise the `problem`."""
        return self._sam.result()

    def get(self, picture: Still) -> Embedding:
        """Return the embedding of the box of a picture's field of view, and make it first if need be."""
        sam = self.sam()
        if (embedding := self._recent.get(picture.key)) is None:
            path = cache_folder("embeddings") / f"{digest(sam.key, picture.key)}.pt"
            if (embedding := _read(sam, path)) is None:
                with self._busy:
                    if (embedding := self._recent.get(picture.key)) is None:
                        embedding = sam.encode(picture.field.box.crop(picture.frame))
                        self._remember(picture, embedding)
                        _write(path, embedding)
        self._remember(picture, embedding)
        return embedding

    def ahead(self, work: Callable[[], Any]) -> None:
        """Do `work` in the background, after any that came before, and once SAM has loaded or failed to."""

        def quietly() -> None:
            self._sam.exception()
            with suppress(UserError, OSError):  # the request that needs it will meet the same error, and report it
                work()

        self._ahead.submit(quietly)

    def close(self) -> None:
        """Drop the work that has not started."""
        self._ahead.shutdown(wait=False, cancel_futures=True)
        self._sam.cancel()
        self._loader.join(_SECONDS_TO_LOAD)  # Python aborts if it exits under torch; a download it can leave

    def _remember(self, picture: Still, embedding: Embedding) -> None:
        others = [item for item in list(self._recent.items()) if item[0] != picture.key]
        self._recent = dict([*others[1 - _IN_MEMORY :], (picture.key, embedding)])

    def _load(self, name: str | None, device: str) -> None:
        try:
            from monai_surg.label.sam import Sam

            sam = Sam(name, device)
            if not self._sam.cancelled():
                self._sam.set_result(sam)
        except Exception as error:
            self.problem = f"{explain(error) or repr(error)} Until then, the brush and the polygon work."
            logger.warning(self.problem)
            if not self._sam.cancelled():
                self._sam.set_exception(UserError(self.problem))


def _yield_to_clicks() -> None:
    if sys.platform == "linux":  # where a priority belongs to one thread, and to those that it starts
        os.nice(max(_NICENESS - os.nice(0), 0))


def _read(sam: Sam, path: Path) -> Embedding | None:
    import torch

    with suppress(Exception):  # a damaged pickle can raise almost anything
        embedding = sam.place(torch.load(path, map_location="cpu", weights_only=True))
        path.touch()
        return embedding
    return None


def _write(path: Path, embedding: Embedding) -> None:
    import torch

    with suppress(OSError, RuntimeError):  # a full cache costs only time
        with atomic(path, durable=False) as scratch:
            torch.save(embedding, scratch)
        newest_first = sorted(cache_entries(path.parents[1], "embeddings"), key=lambda entry: -entry.stat().st_mtime)
        for old in newest_first[_BYTES_ON_DISK // path.stat().st_size :]:
            old.unlink()
