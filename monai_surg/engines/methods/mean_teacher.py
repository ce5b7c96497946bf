"""The mean teacher with affine noise, of Fu et al."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from monai_surg.engines.methods.supervised import labelled_logits
from monai_surg.engines.trainer import Batch, Forward
from monai_surg.handlers.schedule import gaussian_ramp
from monai_surg.transforms.affine import RandAffineNoised, sampling_grid, warp


class MeanTeacher:
    """loss(student(T1 x), T1 y) + w consistency(T2 student(T1 x), teacher(T2 T1 x)).

    T1 and T2 are drawn from `noise` for each frame. Consistency covers labelled and unlabelled frames alike, and
    gradients pass through T2. Padding and pixels that a mask ignores count in neither term.

    Args:
        teacher: `EmaTeacher` keeps it up to date.
        loss: takes logits and a target.
        consistency: takes two maps of probabilities.
        augmentation: a dictionary transform of the images' intensity, before the two views are made.
        noise: gives the ranges of T1 and T2.
        weight: the value that w rises to.
        ramp: the share of the run over which it rises.
    """

    def __init__(
        self,
        *,
        teacher: nn.Module,
        loss: nn.Module,
        consistency: nn.Module,
        augmentation: Callable[[Batch], Batch],
        noise: RandAffineNoised,
        weight: float = 0.1,
        ramp: float = 0.1,
    ) -> None:
        self.teacher = teacher
        self.loss = loss
        self.consistency = consistency
        self.augmentation = augmentation
        self.noise = noise
        self.weight = weight
        self.ramp = ramp

    def __call__(self, batch: Batch, student: nn.Module, forward: Forward, progress: float) -> dict[str, Tensor]:
        batch = self.augmentation(batch)
        labelled, size = len(batch["label"]), batch["image"].shape[2:]
        draws = self.noise.draws_for(batch, batch["image"])
        valid = torch.ones_like(batch["image"][:, :1])
        valid[:labelled] = batch["label"].sum(1, keepdim=True)
        first, second = (sampling_grid(self.noise.draw(draws, size), size) for _ in range(2))
        student_view = warp(torch.cat([batch["image"], valid], 1), first)
        teacher_view = warp(student_view, second)
        with torch.no_grad():
            target = forward(self.teacher, teacher_view[:, :3]).softmax(1) * teacher_view[:, 3:]

        logits = forward(student, student_view[:, :3])
        supervised = self.loss(labelled_logits(logits, batch), warp(batch["label"], first[:labelled]))
        consistency = self.consistency(warp(logits.softmax(1), second), target)
        weight = self.weight * gaussian_ramp(progress, self.ramp)
        return {"loss": supervised + weight * consistency, "supervised": supervised, "consistency": consistency}
