"""The learning rate's schedule."""

from collections.abc import Sequence

from ignite.engine import Engine, Events
from torch.optim import Optimizer

from monai_surg.handlers.schedule import progress_of


class PolySchedule:
    """Before each step, set every group's rate to its initial rate times (1 - p)^`power`.

    Args:
        warmup: the share of the schedule over which the rate first rises in a line.
        span: the part of the schedule that this engine covers, so that two stages can share one.
    """

    def __init__(
        self, optimizer: Optimizer, *, power: float = 0.9, warmup: float = 0, span: Sequence[float] = (0, 1)
    ) -> None:
        self.optimizer = optimizer
        self.rates = [group["lr"] for group in optimizer.param_groups]
        self.power = power
        self.warmup = warmup
        self.span = span

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_STARTED, self)

    def __call__(self, engine: Engine) -> None:
        progress = self.span[0] + (self.span[1] - self.span[0]) * progress_of(engine)
        rise = min(0.05 + progress / self.warmup, 1) if self.warmup else 1
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * rise * max(1 - progress, 0) ** self.power
