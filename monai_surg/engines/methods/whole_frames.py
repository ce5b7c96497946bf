"""The end of a run that has learnt from windows."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from monai_surg.engines.trainer import Batch, Forward, Objective, restore_state, state_of, uses_unlabelled
from monai_surg.transforms.batch import first_samples


class EndOnWholeFrames:
    """Use `windows`, and for the last `share` of the budget `whole`, on half of each batch's labelled frames.

    Windows teach what a thin structure looks like, but hide the surroundings that say where it can be. Whole frames
    teach those, and in time lose the rarest class again. The EMA teacher spans both phases and keeps most of each.

    Args:
        windows: the method that learns from windows.
        whole: the method for the end.
        share: the part of the budget that the end takes.
    """

    def __init__(self, *, windows: Objective, whole: Objective, share: float) -> None:
        self.windows = windows
        self.whole = whole
        self.share = share

    def uses_unlabelled(self, step: int, progress: float) -> bool:
        return progress < 1 - self.share and uses_unlabelled(self.windows, step, progress)

    def __call__(self, batch: Batch, student: nn.Module, forward: Forward, progress: float) -> dict[str, Tensor]:
        if progress < 1 - self.share:
            return self.windows(batch, student, forward, progress)
        return self.whole(first_samples(batch, (len(batch["label"]) + 1) // 2), student, forward, progress)

    def state_dict(self) -> dict[str, Any]:
        return {"windows": state_of(self.windows), "whole": state_of(self.whole)}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        restore_state(self.windows, saved["windows"])
        restore_state(self.whole, saved["whole"])
