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
from monai_surg.handlers.schedule import crossed, progress_of
from monai_surg.losses import merge_uncovered


class KeepLowestLoss:
    """Measure the loss on `dataset` at every `interval` of progress, and end with the weights that had the lowest.

    The latest value is published as the metric "val_loss". A loss that is not finite is never the lowest.

    Args:
        network: the one to measure, and to give the best weights in the end.
        dataset: items of "image" and "label", (C, H, W). Those that are uint8 are divided by 255.
        loss: takes logits and a label.
        interval: the share of the budget between two measurements.
        fewest_steps: between two measurements, such as an epoch's. The last step is always measured.
        seconds: the most that one measurement may take. The first finds how many frames fit, and all use those.
    """

    def __init__(
        self,
        network: nn.Module,
        dataset: Any,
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
        training = self.network.training
        self.network.eval()
        started, frames, losses = time.monotonic(), self._state["frames"], []
        order = np.random.default_rng(0).permutation(len(self.dataset))[:frames]
        for index in order[distributed.rank() :: distributed.world_size()]:
            item = self.dataset[int(index)]
            maps = {
                k: torch.as_tensor(item[k], device=device)[None] for k in ("image", "label", "covered") if k in item
            }
            image, label = (maps[k] / 255 if maps[k].dtype == torch.uint8 else maps[k] for k in ("image", "label"))
            logits = self.network(image)
            losses.append(
                float(self.loss(merge_uncovered(logits, maps["covered"]) if "covered" in maps else logits, label))
            )
            if frames is None and time.monotonic() - started > self.seconds:
                break
        self.network.train(training)
        rounds = zip_longest(*distributed.all_gather(losses))  # in `order`, up to the first frame that is missing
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
