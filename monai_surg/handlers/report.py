"""Showing a trainer's progress, and logging its losses."""

import time
from typing import Any

import torch
from ignite.engine import Engine, Events

from monai_surg.errors import UserError
from monai_surg.handlers.schedule import progress_of
from monai_surg.handlers.tracking import Tracker
from monai_surg.progress import Progress


class Reporter:
    """Every few `seconds`, show and log the mean of each scalar in `engine.state.output`, and any new metrics.

    Values stay on the device in between, so the device is not made to wait at each step. A loss that is not
    finite stops the run.

    Args:
        tracker: where to log. Without one, progress is only shown.
        seconds: between two reports.
    """

    def __init__(self, tracker: Tracker | None = None, *, seconds: float = 2) -> None:
        self.tracker = tracker
        self.seconds = seconds
        self._outputs: list[dict[str, torch.Tensor]] = []
        self._metrics: dict[str, float] = {}
        self._reported = time.monotonic()

    def attach(self, engine: Engine) -> None:
        progress = Progress(f"Training ({engine.name})" if hasattr(engine, "name") else "Training")
        engine.add_event_handler(Events.STARTED, lambda: progress.__enter__())
        engine.add_event_handler(Events.ITERATION_COMPLETED, self, progress)
        engine.add_event_handler(Events.COMPLETED, lambda: progress.__exit__())

        @engine.on(Events.EXCEPTION_RAISED)
        def close(_engine: Engine, error: BaseException) -> None:
            progress.__exit__()
            raise error

    def __call__(self, engine: Engine, progress: Progress) -> None:
        state = engine.state
        output: Any = state.output[0] if isinstance(state.output, list) else state.output  # MONAI decollates it
        scalars = {str(k): v for k, v in output.items() if isinstance(v, float | torch.Tensor)}
        self._outputs.append({k: tensor for k, v in scalars.items() if (tensor := torch.as_tensor(v)).ndim == 0})
        done = progress_of(engine)
        metrics = {k: v for k, v in state.metrics.items() if isinstance(v, float | int) and self._metrics.get(k) != v}
        if done < 1 and not metrics and time.monotonic() - self._reported < self.seconds:
            return
        means = {
            key: torch.stack([output[key] for output in self._outputs if key in output]).float().mean()
            for key in self._outputs[-1]
        }
        if not means["loss"].isfinite():
            raise not_finite(state.iteration)
        self._outputs, self._metrics, self._reported = [], dict(state.metrics), time.monotonic()
        if self.tracker:
            self.tracker.log({f"train/{key}": float(value) for key, value in means.items()} | metrics, state.iteration)
        progress.update(done, f"step {state.iteration}, loss {means['loss']:.3f}")


def not_finite(step: int) -> UserError:
    return UserError(
        f"The loss stopped being finite by step {step}, so no model was written. "
        "Train again into a new folder with a lower learning_rate, or with precision set to float32."
    )
