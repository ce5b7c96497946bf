"""Frames paired with a teacher's soft labels."""

import math
from pathlib import Path

import numpy as np

from monai_surg.data.cache import ArrayStore
from monai_surg.data.catalogue import Record
from monai_surg.data.dataset import CachedFrames
from monai_surg.data.hashing import digest
from monai_surg.errors import UserError
from monai_surg.media.framing import resize


class PseudoLabelledFrames:
    """`frames` with the labels that a `PseudoLabeller` keeps in `folder`.

    A label is stored as its foreground probabilities in 8 bits, compressed, under a key made of the frame and the
    teacher. So a label from another teacher is never read.

    Args:
        frames: the unlabelled frames.
        folder: where the labels are kept.
    """

    def __init__(self, frames: CachedFrames, *, folder: str | Path) -> None:
        if not frames.data:
            raise UserError(
                "Self-training needs unlabelled frames, and there are none. "
                "Set unlabelled_dir to a folder of videos, or set method to supervised."
            )
        self.frames = frames
        self.data = frames.data
        self.store = ArrayStore(Path(folder))
        self.teacher = ""
        self._indices: list[int] = []

    def fill(self, deadline: float = math.inf, most: float = math.inf) -> None:
        self.frames.fill(deadline, most)
        if not self.frames.data:
            raise UserError("None of the unlabelled frames shows surgery. Set unlabelled_dir to videos that do.")

    def key(self, record: Record) -> str:
        return digest(self.teacher, self.frames.keys(record)["image"])

    def save(self, record: Record, probabilities: np.ndarray) -> None:
        """Store (K, h, w) probabilities, background first."""
        levels = (probabilities[1:] * 255 + 0.5).astype(np.uint8)
        if levels.shape[1:] != self.frames.size:
            levels = resize(levels, self.frames.size)
        self.store.put(self.key(record), levels, compress=True)

    def use(self, names: set[str]) -> None:
        """Serve the frames with these names, which have labels."""
        self._indices = [index for index, record in enumerate(self.frames.data) if record.name in names]
        self.data = [self.frames.data[index] for index in self._indices]

    def read(self, index: int) -> dict[str, np.ndarray]:
        levels = self.store.get(self.key(self.data[index]))
        if levels is None:
            raise UserError(f"A pseudo-label in {self.store.folder} is missing or damaged. Resume to rebuild it.")
        background = (255 - levels.sum(0, keepdims=True, dtype=np.int32)).clip(min=0).astype(np.uint8)
        return {"image": self.frames.read(self._indices[index])["image"], "label": np.concatenate([background, levels])}
