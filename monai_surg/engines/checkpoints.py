"""Saving a run's state as it goes, and on a signal, so that it can be resumed."""

import logging
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from ignite.engine import Events

from monai_surg import distributed
from monai_surg.engines.budget import Budget
from monai_surg.engines.trainer import StepTrainer
from monai_surg.errors import UserError, explain
from monai_surg.files import save_tensors
from monai_surg.handlers.report import not_finite

logger = logging.getLogger(__name__)

_FORMAT_VERSION = 1
_SAVE, _STOP = 1, 2


class Checkpoints:
    """Write the state of `stages` to `path` every `seconds`, or less often where that would exceed `most_of_the_time`.

    A write is atomic. Inside `catching_signals`, SIGTERM or Ctrl-C lets the step finish, saves, and then raises
    `KeyboardInterrupt`. A second signal, or one between steps, raises it at once.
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
        self._stepping = self._signalled = False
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
                stage.restore(state)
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
        earlier = {number: signal.signal(number, self._on_signal) for number in numbers}
        try:
            yield
        except OSError as error:
            if not self._signalled:
                raise
            logger.warning(f"The last steps could not be saved. {explain(error)}")
            raise KeyboardInterrupt from error  # a study goes on after a failure, but must not after a signal
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)

    def stage_ended(self) -> None:
        self.save()
        self._stepping = False
        if distributed.all_reduce_max(self._signalled):
            raise KeyboardInterrupt

    def _on_signal(self, *_: object) -> None:
        if not self._stepping or (
            self._signalled and distributed.world_size() == 1
        ):  # torchrun repeats a terminal's Ctrl-C
            raise KeyboardInterrupt
        self._signalled = True

    def _before_step(self) -> None:
        self._stepping = True

    def _after_step(self, stage: StepTrainer) -> None:
        wanted = distributed.all_reduce_max(_STOP if self._signalled else _SAVE if time.monotonic() >= self._due else 0)
        if wanted and stage.state.progress < 1:  # an ended stage is saved once its handlers have finished
            self.save()
            if wanted == _STOP:
                raise KeyboardInterrupt
