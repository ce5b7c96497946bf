"""How the stages of self-training (Owen et al.) divide a run."""

import math

from monai_surg.data.selection import Selection


class SelfTrainingSchedule:
    """The steps that the paper's epochs come to. Under another budget, the stages keep these proportions.

    A large pool would leave the true labels no time, so pretraining is never longer than fine-tuning.

    Args:
        data: the run's frames.
        batch_size: the frames in a step.
        teacher_epochs: over the labelled frames.
        pretraining_epochs: over the pseudo-labelled frames.
        fine_tuning_epochs: over the labelled frames again.
    """

    def __init__(
        self,
        data: Selection,
        *,
        batch_size: int,
        teacher_epochs: float = 50,
        pretraining_epochs: float = 10,
        fine_tuning_epochs: float = 50,
    ) -> None:
        self.epoch_steps = len(data.labelled) // batch_size
        self.teacher_steps = math.ceil(teacher_epochs * len(data.labelled) / batch_size)
        self.fine_tuning_steps = math.ceil(fine_tuning_epochs * len(data.labelled) / batch_size)
        wanted = math.ceil(pretraining_epochs * len(data.unlabelled) / batch_size)
        self.pretraining_steps = max(min(wanted, self.fine_tuning_steps), 1)

    @property
    def handover(self) -> float:
        """Where in the student's schedule pretraining gives way to fine-tuning."""
        return self.pretraining_steps / (self.pretraining_steps + self.fine_tuning_steps)

    def total(self, method: str) -> int:
        return self.teacher_steps + (0 if method == "supervised" else self.pretraining_steps + self.fine_tuning_steps)
