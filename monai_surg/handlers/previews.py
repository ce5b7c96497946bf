"""Scoring a few validation frames during training."""

from collections.abc import Mapping
from typing import Any, Protocol

from ignite.engine import Engine, Events
from torch import nn

from monai_surg.handlers.schedule import crossed, progress_of


class Previewer(Protocol):
    def preview(self, networks: Mapping[str, nn.Module], frames: int) -> dict[str, float]: ...


class Previews:
    """At every `interval` of progress, publish the scores of the trainer's networks on about `frames` frames.

    They draw the learning curves, and select nothing.

    Args:
        validator: a `Validator`, which holds the validation frames.
        interval: the share of the budget between two previews.
        frames: how many frames to score.
        at_end: score after the last step too, for a stage whose network is not the one that the run scores in full.
        first_step: before this step there is nothing to see, and a preview would take longer than the training.
    """

    def __init__(
        self,
        validator: Previewer,
        *,
        interval: float = 0.25,
        frames: int = 24,
        at_end: bool = False,
        first_step: int = 0,
    ) -> None:
        self.validator = validator
        self.interval = interval
        self.frames = frames
        self.at_end = at_end
        self.first_step = first_step
        self._progress = 0.0

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_STARTED, self._note_progress)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self)

    def _note_progress(self, trainer: Any) -> None:
        self._progress = progress_of(trainer, before_step=True)

    def __call__(self, trainer: Any) -> None:
        progress = progress_of(trainer)
        due = crossed(self._progress, progress, self.interval) and trainer.state.iteration >= self.first_step
        if self.at_end if progress >= 1 else due:
            networks = getattr(trainer, "networks", None) or {"student": trainer.network}
            scores = self.validator.preview(networks, self.frames)
            trainer.state.metrics.update({f"preview/{key}": value for key, value in scores.items()})
