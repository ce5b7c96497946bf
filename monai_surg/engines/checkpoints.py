"""Saving a run's state as it goes, and on a signal, so that it can be resumed."""

import logging
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Events

from monai_surg import distributed
from monai_surg.engines.budget import Budget
from monai_surg.engines.trainer import StepTrainer
from monai_surg.errors import UserError, explain
from monai_surg.files import save_tensors
from monai_surg.handlers.report import not_finite

logger = logging.getLogger(__name__)

_FORMAT_VERSION = 2
_SAVE = 1  # below the number of either signal


class Checkpoints:
    """Write the state of `stages` to `path` every `seconds`, or less often where that would exceed `most_of_the_time`.

    A write is atomic. Inside `catching_signals`, SIGTERM or Ctrl-C lets the step finish, saves, and then raises
    `KeyboardInterrupt`. A second Ctrl-C, or a signal between steps, raises it at once. Where the program has
    installed its own handler, that is called in its place.
    """

    def __init__(
        self,
        path: Path,
        stages: Sequence[StepTrainer],
        budget: Budget,
        *,
        seconds: float = 25,
        most_of_the_time: float = 0.02,
    ) -> None:
        self.path = path
        self.stages = stages
        self.budget = budget
        self.seconds = seconds
        self.most_of_the_time = most_of_the_time
        self._due = time.monotonic() + seconds
        self._stepping, self._signal = False, 0
        self._earlier: dict[int, Any] = {}
        for stage in stages:
            stage.add_event_handler(Events.ITERATION_STARTED, self._before_step)
            stage.add_event_handler(Events.ITERATION_COMPLETED, self._after_step)

    def restore(self) -> None:
        """Load the saved state, if there is one. The minutes that it had used stay used."""
        if self.path.exists():
            saved = torch.load(self.path, map_location="cpu", weights_only=True)
            if saved["format_version"] > _FORMAT_VERSION:
                raise UserError(f"{self.path} was written by a newer monai-surg. Upgrade to resume it.")
            for stage, state in zip(self.stages, saved["stages"], strict=False):
                try:
                    stage.restore(state)
                except ValueError as error:  # the optimiser's groups
                    run = self.path.parents[1]
                    raise UserError(
                        f"{run} cannot be resumed, because the recipe has changed. Start from its weights in a new "
                        f"folder with --init {run}."
                    ) from error
            self.budget.started -= saved["seconds"]
            logger.info(f"Resuming after step {sum(stage.state.iteration for stage in self.stages)}.")

    def save(self) -> None:
        started = time.monotonic()
        begun = [stage for stage in self.stages if stage.state.iteration]
        if not torch.nn.utils.get_total_norm(begun[-1].network.parameters()).isfinite():
            raise not_finite(begun[-1].state.iteration)
        if distributed.is_rank_zero():
            saved = {"format_version": _FORMAT_VERSION, "seconds": self.budget.spent}
            save_tensors(self.path, saved | {"stages": [stage.snapshot(latest=stage is begun[-1]) for stage in begun]})
        self._due = started + max(self.seconds, (time.monotonic() - started) / self.most_of_the_time)

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        self._earlier = {number: signal.signal(number, self._on_signal) for number in numbers}
        try:
            yield
        except OSError as error:
            if not self._signal:
                raise
            logger.warning(f"The last steps could not be saved. {explain(error)}")
            raise KeyboardInterrupt from error  # a study goes on after a failure, but must not after a signal
        finally:
            for number, handler in self._earlier.items():
                signal.signal(number, handler)

    def stage_ended(self) -> None:
        self.save()
        self._stepping = False
        if number := distributed.all_reduce_max(self._signal):
            self._hand_on(int(number))

    def _on_signal(self, number: int, _frame: object) -> None:
        repeated = self._signal and distributed.world_size() == 1  # torchrun repeats a terminal's Ctrl-C
        if self._stepping and not (repeated and number == signal.SIGINT):
            self._signal = number
        else:
            self._hand_on(number)

    def _hand_on(self, number: int) -> None:
        """Stop, unless the program has a handler of its own that returns, as submitit's does for SIGTERM."""
        if not callable(handler := self._earlier.get(number)):
            raise KeyboardInterrupt
        handler(number, None)
        self._signal = 0

    def _before_step(self) -> None:
        self._stepping = True

    def _after_step(self, stage: StepTrainer) -> None:
        wanted = int(distributed.all_reduce_max(self._signal or _SAVE * (time.monotonic() >= self._due)))
        if wanted and stage.state.progress < 1:  # an ended stage is saved once its handlers have finished
            self.save()
            if wanted != _SAVE:
                self._hand_on(wanted)
