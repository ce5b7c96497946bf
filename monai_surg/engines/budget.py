"""A run's budget, in steps or in minutes, and each stage's progress through it."""

import logging
import math
import time
from collections.abc import Callable

from monai_surg import distributed
from monai_surg.errors import UserError

logger = logging.getLogger(__name__)

_CACHING_SHARE = 0.2
_LEAST_TRAINING_SHARE = 0.05
_FEWEST_SECONDS = 20


class Budget:
    """Ends a run after `max_steps` optimiser steps or `max_minutes`, whichever comes first.

    Minutes cover the whole run: `reserve` seconds are kept back for the final scoring and saving.

    Args:
        max_steps: the limit in optimiser steps.
        max_minutes: the limit in minutes.
        default_steps: the steps when neither limit is given.
        started: when the clock started, as `time.time()` gives it. By default, now.
    """

    def __init__(
        self,
        *,
        max_steps: int | None = None,
        max_minutes: float | None = None,
        default_steps: int = 10_000,
        started: float | None = None,
    ) -> None:
        self.steps = max_steps or (math.inf if max_minutes else default_steps)
        self.seconds = 60 * max_minutes if max_minutes else math.inf
        self.started = started or time.time()
        self.reserve = 0.0
        self.on_progress: Callable[[float], None] | None = None

    @property
    def spent(self) -> float:
        return time.time() - self.started

    @property
    def deadline(self) -> float:
        return self.started + self.seconds

    def part(self, share: float) -> float:
        """A share of the whole budget in seconds, which is infinite for a budget in steps."""
        return share * self.seconds

    def require_time_to_train(self) -> None:
        """Refuse a budget that is nearly all gone before the first step."""
        fixed = distributed.all_reduce_max(self.spent + self.reserve)
        if fixed > self.part(1 - _LEAST_TRAINING_SHARE):
            raise UserError(
                f"Starting, caching and scoring take about {fixed:.0f} seconds, which leaves next to none of the "
                "budget for training. Raise max_minutes, or give a budget in steps."
            )
        if self.seconds - fixed < _FEWEST_SECONDS:
            logger.warning(
                f"The budget leaves {self.seconds - fixed:.0f} seconds for training, too few to learn real anatomy."
            )

    def caching_deadline(self) -> float:
        """When caching that starts now has to stop: it may take a fifth of the time that is left."""
        return time.time() + _CACHING_SHARE * (self.seconds - self.reserve - self.spent)


class StageClock:
    """Progress from 0 to 1 through the part of a budget that one stage has.

    Under a limit in minutes, each step advances it by that step's part of the time still left, so time lost
    elsewhere shortens the schedule and does not cut its end off.

    Args:
        budget: the run's.
        share: this stage's part of the budget.
        later: the part that later stages need.
    """

    def __init__(self, budget: Budget, share: float = 1, later: float = 0) -> None:
        self.budget = budget
        self.share = share
        self.later = later
        self.steps = budget.steps
        if math.isfinite(budget.steps):  # rounded so that the stages' steps add up
            self.steps = max(round(budget.steps * (share + later)) - round(budget.steps * later), 1)
        self._ticked = time.time()

    def start(self) -> None:
        self._ticked = time.time()

    def advance(self, progress: float, step: int) -> float:
        """Return the progress now that `step` is done, given what it was before."""
        progress = max(step / self.steps, self._by_time(progress) if math.isfinite(self.budget.seconds) else 0)
        if self.budget.on_progress:
            self.budget.on_progress(1 - self.later - self.share * (1 - progress))
        return progress

    def _by_time(self, progress: float) -> float:
        before, self._ticked = self._ticked, time.time()
        own = self.share * (1 - progress)
        left = (self.budget.deadline - self.budget.reserve - before) * own / (own + self.later)
        taken = self._ticked - before
        return distributed.all_reduce_max(1.0 if left < 1.5 * taken else progress + (1 - progress) * taken / left)
