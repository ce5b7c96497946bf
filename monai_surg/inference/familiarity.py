"""What a run's training frames look like to its network."""

from dataclasses import dataclass

import numpy as np

from monai_surg.media.screening import Mark, screen


@dataclass(frozen=True)
class Familiarity:
    """What the training frames look like."""

    def judge(self, pixels: np.ndarray, features: np.ndarray) -> Mark | None:
        """Mark one (3, h, w) network input, given the network's (D,) features of it."""
        return screen(pixels)
