"""Schedules, as functions of progress through the budget."""

import math

from ignite.engine import Engine


def progress_of(engine: Engine) -> float:
    """The share of its budget that an engine has used."""
    state = engine.state
    if hasattr(state, "progress"):
        return state.progress
    return state.iteration / ((state.max_epochs or 1) * (state.epoch_length or 1))


def gaussian_ramp(progress: float, length: float) -> float:
    """exp(-5 max(1 - progress / length, 0)^2): from 0.0067 at the start to 1 after `length`."""
    return math.exp(-5 * max(1 - progress / length, 0) ** 2) if length else 1.0


def crossed(before: float, after: float, interval: float) -> bool:
    """Whether progress has passed a multiple of `interval`."""
    return int(after / interval + 1e-9) > int(before / interval + 1e-9)
