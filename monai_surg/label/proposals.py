"""A model's masks for the studies' frames."""

import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np

from monai_surg.errors import UserError
from monai_surg.inference.predictor import Predictor
from monai_surg.media.images import read_image

_REMEMBERED = 8
_HEAD_START = 0.01  # seconds, in which the frame's id reaches the client undisturbed


class Proposals:
    """Works out a frame's mask while the client is still opening the frame, since it will ask for the mask next."""

    def __init__(self, predictor: Predictor) -> None:
        self.classes = predictor.spec.classes
        self.numbered = {name: value for value, name in enumerate(self.classes, 1)}
        self._mask = lru_cache(_REMEMBERED)(lambda frame, _changed: predictor(read_image(frame)).mask())
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None

    def mask(self, frame: Path) -> np.ndarray:
        with self._lock:
            return self._mask(frame, frame.stat().st_ctime_ns)

    def expect(self, frame: Path) -> None:
        """Start on `frame` in the background, unless another is expected straight after it."""

        def prepare() -> None:
            with suppress(UserError, OSError):  # the request for the mask will meet the same error, and report it
                self.mask(frame)

        if self._timer:
            self._timer.cancel()
        self._timer = threading.Timer(_HEAD_START, prepare)
        self._timer.start()
