"""Weak-to-strong consistency: a teacher labels a plain view, and the student learns it from a harsh one."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from monai_surg.engines.methods.supervised import labelled_logits
from monai_surg.engines.trainer import Batch, Forward


class WeakToStrong:
    """Give unlabelled frames the teacher's confident classes, then train on all frames alike.

    An unlabelled frame costs more than a labelled one and teaches less, so none is used while the labelled frames
    still have something new to show: that is, before `start` of the budget and before step `first_step`.

    Args:
        teacher: labels the unlabelled frames. `EmaTeacher` keeps it up to date.
        loss: takes logits and a target.
        weak: the geometry, which teacher and student share.
        strong: what is then done to the student's view alone. It may mix frames.
        confidence: pixels where the teacher is less sure count in no loss.
        start: the share of the budget before which unlabelled frames are not used.
        first_step: the step before which they are not.
    """

    def __init__(
        self,
        *,
        teacher: nn.Module,
        loss: nn.Module,
        weak: Callable[[Batch], Batch],
        strong: Callable[[Batch], Batch],
        confidence: float = 0.9,
        start: float = 0.2,
        first_step: int = 0,
    ) -> None:
        self.teacher = teacher
        self.loss = loss
        self.weak = weak
        self.strong = strong
        self.confidence = confidence
        self.start = start
        self.first_step = first_step

    def uses_unlabelled(self, step: int, progress: float) -> bool:
        return progress >= self.start and step >= self.first_step

    def __call__(self, batch: Batch, student: nn.Module, forward: Forward, progress: float) -> dict[str, Tensor]:
        labelled = len(batch["label"])
        unlabelled = len(batch["image"]) - labelled
        label = batch["label"]
        anything = label.new_full((unlabelled, *label.shape[1:]), 1 / label.shape[1])  # its sum tracks the padding
        batch = self.weak(batch | {"label": torch.cat([label, anything])})
        reported = {}
        if unlabelled:
            with torch.no_grad():
                confidence, winner = forward(self.teacher, batch["image"][labelled:]).softmax(1).max(1, keepdim=True)
                pseudo = batch["label"][labelled:]
                valid = pseudo.sum(1, keepdim=True) * (confidence >= self.confidence)
                pseudo.zero_().scatter_(1, winner, valid)
            reported["confident"] = valid.mean()
        batch = self.strong(batch)
        return {"loss": self.loss(labelled_logits(forward(student, batch["image"]), batch), batch["label"]), **reported}
