"""Keeping the weights with the lowest validation loss."""

import math
import time
from itertools import chain, takewhile, zip_longest
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from torch import nn

from monai_surg import distributed
from monai_surg.data.dataset import CachedFrames
from monai_surg.handlers.schedule import crossed, progress_of


class KeepLowestLoss:
    """Measure the loss on `dataset` at every `interval` of progress, and end with the weights that had the lowest.

    The latest value is published as the metric "val_loss". A loss that is not finite is never the lowest.

    Args:
        fewest_steps: between two measurements, such as an epoch's. The last step is always measured.
        seconds: the most that one measurement may take. The first finds how many frames fit, and all use those.
    """

    def __init__(
        self,
        network: nn.Module,
        dataset: CachedFrames,
        loss: nn.Module,
        *,
        interval: float = 0.02,
        fewest_steps: int = 1,
        seconds: float = math.inf,
    ) -> None:
        self.network = network
        self.dataset = dataset
        self.loss = loss
        self.interval = interval
        self.fewest_steps = fewest_steps
        self.seconds = seconds
        self._state: dict[str, Any] = {"progress": 0.0, "step": 0, "frames": None, "lowest": math.inf, "weights": None}

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_COMPLETED, self)
        engine.add_event_handler(Events.COMPLETED, self.restore)

    def __call__(self, engine: Engine) -> None:
        progress, step = progress_of(engine), engine.state.iteration
        due = crossed(self._state["progress"], progress, self.interval)
        if progress >= 1 or (due and step - self._state["step"] >= self.fewest_steps):
            self._state.update(progress=progress, step=step)
            loss = engine.state.metrics["val_loss"] = self.measure()
            if loss < self._state["lowest"]:
                weights = {key: value.to("cpu", copy=True) for key, value in self.network.state_dict().items()}
                self._state.update(lowest=loss, weights=weights)

    @torch.no_grad()
    def measure(self) -> float:
        """The mean loss of a frame."""
        device = next(self.network.parameters()).device
        self.network.eval()
        started, frames, losses = time.monotonic(), self._state["frames"], []
        order = np.random.default_rng(0).permutation(len(self.dataset))[:frames]
        for index in order[distributed.rank() :: distributed.world_size()]:
            item = self.dataset[index]
            image, label = (torch.from_numpy(np.array(item[key]))[None].to(device) / 255 for key in ("image", "label"))
            losses.append(float(self.loss(self.network(image), label)))
            if frames is None and time.monotonic() - started > self.seconds:
                break
        self.network.train()
        rounds = zip_longest(
            *distributed.all_gather(losses)
        )  # in `order` again, up to the first frame that time left out
        measured = list(takewhile(lambda loss: loss is not None, chain.from_iterable(rounds)))
        self._state["frames"] = len(measured)
        return sum(measured) / len(measured)

    def restore(self) -> None:
        if self._state["weights"]:
            self.network.load_state_dict(self._state["weights"])

    def state_dict(self) -> dict[str, Any]:
        return self._state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state = state
