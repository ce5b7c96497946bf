"""The teacher as an exponential moving average of the student."""

import copy

import torch
from ignite.engine import Engine, Events
from torch import nn

from monai_surg.handlers.schedule import progress_of


def frozen_copy(network: nn.Module) -> nn.Module:
    """Return a copy in evaluation mode that takes no gradients."""
    return copy.deepcopy(network).eval().requires_grad_(False)


class EmaTeacher:
    """After each step, teacher = a teacher + (1 - a) student. Float buffers are averaged and integer ones copied.

    The memory 1 / (1 - a) is given as a share of the run, so that a short run forgets its initial weights too. Over
    10,000 steps the defaults are those of Fu et al.: a = 0.99 for 1,000 steps, and 0.999 after.

    Args:
        student: the network that is trained.
        teacher: a `frozen_copy` of it.
        ramp: the share of the run that has the `early` memory.
        early: the memory during the ramp, as a share of the run.
        late: the memory after it.

    Example:
        >>> student = nn.Linear(1, 1)
        >>> ema = EmaTeacher(student, frozen_copy(student))
        >>> round(ema.decay(500, progress=0.05), 6), round(ema.decay(5000, progress=0.5), 6)
        (0.99, 0.999)
    """

    def __init__(
        self, student: nn.Module, teacher: nn.Module, *, ramp: float = 0.1, early: float = 0.01, late: float = 0.1
    ) -> None:
        frozen = {name for name, parameter in student.named_parameters() if not parameter.requires_grad}
        targets = teacher.state_dict()
        pairs = [(targets[name], tensor) for name, tensor in student.state_dict().items() if name not in frozen]
        self._averaged = [list(side) for side in zip(*(p for p in pairs if p[0].is_floating_point()), strict=True)]
        self._copied = [list(side) for side in zip(*(p for p in pairs if not p[0].is_floating_point()), strict=True)]
        self.ramp = ramp
        self.early = early
        self.late = late

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_COMPLETED, self)

    def decay(self, step: int, progress: float) -> float:
        """The value of a after `step` steps have used `progress` of the budget."""
        return max(1 - progress / step / (self.early if progress <= self.ramp else self.late), 0)

    def __call__(self, engine: Engine) -> None:
        self.update(self.decay(engine.state.iteration, progress_of(engine)))

    def update(self, decay: float) -> None:
        torch._foreach_lerp_(self._averaged[0], self._averaged[1], 1 - decay)
        if self._copied:
            torch._foreach_copy_(self._copied[0], self._copied[1])
