"""Schedules, as functions of progress through the budget."""

import math
from collections.abc import Sequence

from ignite.engine import Engine, Events
from torch.optim import Optimizer


def progress_of(engine: Engine, *, before_step: bool = False) -> float:
    """The share of its budget that an engine has used, after its current step or else before it."""
    state = engine.state
    if hasattr(state, "progress"):
        return state.progress
    return (state.iteration - before_step) / ((state.max_epochs or 1) * (state.epoch_length or 1))


def gaussian_ramp(progress: float, length: float) -> float:
    """exp(-5 max(1 - progress / length, 0)^2): from 0.0067 at the start to 1 after `length`."""
    return math.exp(-5 * max(1 - progress / length, 0) ** 2) if length else 1.0


def crossed(before: float, after: float, interval: float) -> bool:
    """Whether progress has passed a multiple of `interval`."""
    return int(after / interval + 1e-9) > int(before / interval + 1e-9)


class PolySchedule:
    """Before each step, set every group's learning rate to its initial rate times (1 - progress)^`power`.

    Args:
        optimizer: holds the initial rates.
        power: 1 falls in a line.
        warmup: the share of the schedule over which the rate first rises in a line.
        span: the part of the schedule that this engine covers, so that two stages can share one.

    Example:
        >>> import torch
        >>> optimizer, engine = torch.optim.SGD([torch.zeros(1)], lr=1.0), Engine(lambda *_: None)
        >>> PolySchedule(optimizer, power=1).attach(engine)
        >>> _ = engine.run(range(4))
        >>> optimizer.param_groups[0]["lr"]
        0.25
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
        progress = self.span[0] + (self.span[1] - self.span[0]) * progress_of(engine, before_step=True)
        rise = min(0.05 + progress / self.warmup, 1) if self.warmup else 1
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * rise * max(1 - progress, 0) ** self.power
