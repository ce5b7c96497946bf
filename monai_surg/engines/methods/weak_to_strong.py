"""Weak-to-strong consistency: a teacher labels whole, plain frames, and the student learns them from harsh windows."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from monai_surg.engines.methods.supervised import Supervised
from monai_surg.engines.trainer import Batch, Forward
from monai_surg.handlers.ema import frozen_copy
from monai_surg.transforms.batch import constant, first_samples


class WeakToStrong:
    """Have a teacher label each unlabelled frame whole, and fill half of every batch from the latest of those.

    The teacher sees the surroundings and its second view, so it knows more than a student on a window does. Each of
    its labels is drawn many times, so a few unlabelled frames in a step are enough, or one in every few steps.

    Nothing is labelled while the labelled frames still have something new to show: that is, before `start` of the
    budget and before step `first_step`.

    Args:
        teacher: labels the unlabelled frames. `EmaTeacher` keeps it up to date.
        loss: takes logits and a target.
        weak: the geometry of the student's view.
        strong: what is then done to that view. It may mix frames.
        confidence: pixels where the teacher is less sure count in no loss.
        temperature: divides the teacher's logits. Below 1, it sharpens the labels.
        class_weights: how far training favours each class, background first. The teacher's probabilities are divided
            by them, or the favour would grow each time that it is handed on.
        memory: how many of the teacher's frames are kept.
        rounds: how often the teacher's weights are taken. A teacher that follows each step learns back its own
            errors, and a thin class then spreads. With 0 it does follow.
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
        confidence: float = 0,
        temperature: float = 1,
        class_weights: Sequence[float] = (1,),
        memory: int = 64,
        rounds: int = 0,
        start: float = 0.2,
        first_step: int = 0,
    ) -> None:
        self.teacher = teacher
        self.loss = loss
        self.confidence = confidence
        self.temperature = temperature
        self.class_weights = tuple(class_weights)
        self.rounds = rounds
        self.start = start
        self.first_step = first_step
        self._learn = Supervised(loss=loss, augmentation=lambda batch: strong(weak(batch)))
        self._memory: deque[tuple[Tensor, Tensor]] = deque(maxlen=memory)
        self._labeller, self._round = teacher, -1

    def uses_unlabelled(self, step: int, progress: float) -> bool:
        return progress >= self.start and step >= self.first_step

    def __call__(self, batch: Batch, student: nn.Module, forward: Forward, progress: float) -> dict[str, Tensor]:
        labelled = len(batch["label"])
        if len(unlabelled := batch["image"][labelled:]):
            self._remember(unlabelled, forward, progress)
        return self._learn(self._half_remembered(first_samples(batch, labelled)), student, forward, progress)

    def _remember(self, images: Tensor, forward: Forward, progress: float) -> None:
        if self.rounds and (due := int((progress - self.start) / (1 - self.start) * self.rounds)) > self._round:
            self._labeller, self._round = frozen_copy(self.teacher), due
        with torch.no_grad():
            logits = forward(self._labeller, images) - constant(self.class_weights, images.device).log()[:, None, None]
        labels = (logits / self.temperature).softmax(1) * (logits.softmax(1).amax(1, keepdim=True) >= self.confidence)
        self._memory.extend(zip(*((255 * maps).round_().byte() for maps in (images, labels)), strict=True))

    def _half_remembered(self, batch: Batch) -> Batch:
        """Put remembered frames in the place of the batch's last half. An odd frame out is one in every other step."""
        size = len(batch["label"])
        kept = (size + batch.get("step", 0) % 2) // 2
        if not self._memory or kept == size:
            return batch
        draws = batch.get("draws")
        picks = draws[kept:].integers(len(self._memory)) if draws else torch.randint(len(self._memory), [size - kept])
        batch = dict(batch)
        for index, key in enumerate(("image", "label")):
            batch[key] = torch.cat([batch[key][:kept], torch.stack([self._memory[at][index] for at in picks]) / 255])
        if "covered" in batch:  # a teacher speaks of every class
            batch["covered"] = torch.cat([batch["covered"][:kept], torch.ones_like(batch["covered"][kept:])])
        return batch

    def state_dict(self) -> dict[str, Any]:
        held = self._labeller.state_dict() if self._labeller is not self.teacher else None
        return {"memory": list(self._memory), "round": self._round, "labeller": held}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        device = next(self.teacher.parameters()).device
        self._memory.extend((image.to(device), label.to(device)) for image, label in saved["memory"])
        if saved["labeller"]:
            self._labeller, self._round = frozen_copy(self.teacher), saved["round"]
            self._labeller.load_state_dict(saved["labeller"])
