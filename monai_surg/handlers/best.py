"""Keeping the weights with the lowest validation loss."""

import math
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from torch import nn

from monai_surg import ranks
from monai_surg.data.dataset import CachedFrames
from monai_surg.handlers.schedule import crossed, progress_of


class KeepLowestLoss:
    """Measure the loss on `dataset` at every `interval` of progress, and end with the weights that had the lowest.

    The latest value is published as the metric "val_loss". A loss that is not finite is never the lowest.
    """

    def __init__(self, network: nn.Module, dataset: CachedFrames, loss: nn.Module, *, interval: float = 0.02) -> None:
        self.network = network
        self.dataset = dataset
        self.loss = loss
        self.interval = interval
        self._state: dict[str, Any] = {"progress": 0.0, "lowest": math.inf, "weights": None}

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_COMPLETED, self)
        engine.add_event_handler(Events.COMPLETED, self.restore)

    def __call__(self, engine: Engine) -> None:
        before, after = self._state["progress"], progress_of(engine)
        self._state["progress"] = after
        if after >= 1 or crossed(before, after, self.interval):
            loss = engine.state.metrics["val_loss"] = self.measure()
            if loss < self._state["lowest"]:
                weights = {key: value.to("cpu", copy=True) for key, value in self.network.state_dict().items()}
                self._state.update(lowest=loss, weights=weights)

    @torch.no_grad()
    def measure(self) -> float:
        """The mean loss of a frame."""
        device = next(self.network.parameters()).device
        self.network.eval()
        total = 0.0
        for index in ranks.share(range(len(self.dataset))):
            item = self.dataset[index]
            image, label = (torch.from_numpy(np.array(item[key]))[None].to(device) / 255 for key in ("image", "label"))
            total += float(self.loss(self.network(image), label))
        self.network.train()
        return sum(ranks.gather(total)) / len(self.dataset)

    def restore(self) -> None:
        if self._state["weights"]:
            self.network.load_state_dict(self._state["weights"])

    def state_dict(self) -> dict[str, Any]:
        return self._state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state = state
