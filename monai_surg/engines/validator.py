"""Scoring networks on the validation patients, through the one predictor."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
import torch
from monai.engines import Evaluator
from torch import nn

from monai_surg import distributed
from monai_surg.data.catalogue import Record
from monai_surg.data.dataset import CachedFrames
from monai_surg.data.patients.splits import by_patient
from monai_surg.engines.budget import Budget
from monai_surg.engines.screening import learn_familiarity
from monai_surg.inference.evaluation.evaluator import evaluate
from monai_surg.inference.evaluation.scores import Scores
from monai_surg.inference.predictor import Predictor
from monai_surg.inference.runtimes import TorchRuntime
from monai_surg.inference.spec import ModelSpec

logger = logging.getLogger(__name__)

_PROBE_FRAMES = 8
_MOST_OF_A_BUDGET = 0.1
_SAVING_SECONDS = 6  # writing the bundle, the last delivery to MLflow, and Python's exit


class Validator(Evaluator):
    """Score named networks at the frames' own size. One iteration scores one network.

    Args:
        device: where the networks are.
        dataset: the validation frames.
        spec: how frames enter the networks and how outputs become masks.
        val_handlers: Ignite handlers.

    Attributes:
        precision: of previews and of `learn`. A score in full is always in float32, as `evaluate` gives it.
    """

    state: Any

    def __init__(
        self,
        *,
        device: torch.device,
        dataset: CachedFrames,
        spec: ModelSpec,
        val_handlers: Sequence[Any] = (),
    ) -> None:
        super().__init__(device, (), epoch_length=1, val_handlers=val_handlers, decollate=False)
        self.records: Sequence[Record] = dataset.data
        self.spec = spec
        self.precision = torch.float32
        self._learnt: nn.Module | None = None

    def learn(self, network: nn.Module, labelled: CachedFrames) -> None:
        """Add to `spec` what the frames look like to the finished network, which is from now on scored with that."""
        familiarity = learn_familiarity(network, labelled, self.precision)
        self.spec, self._learnt = replace(self.spec, familiarity=familiarity), network

    def score(
        self, networks: Mapping[str, nn.Module], records: Sequence[Record], *, rough: bool = False
    ) -> dict[str, Scores]:
        """Return each network's scores. They are also published in `state.metrics`, under the network's name.

        With no records, as under `all_patients`, there are none. `rough` takes one view, in `precision`.
        """
        self.state.scores, self.state.metrics, self.state.epoch_length = {}, {}, len(networks)
        runtime = partial(TorchRuntime, view=0, precision=self.precision) if rough else TorchRuntime
        self.data_loader = [(name, runtime(network), records) for name, network in networks.items()]
        if records:
            self.run()
        return self.state.scores

    def _iteration(self, engine: Any, batchdata: Any) -> dict[str, Scores]:
        name, runtime, records = batchdata
        own = distributed.partition(records)
        spec = self.spec if runtime.network is self._learnt else replace(self.spec, familiarity=None)
        parts = distributed.all_gather(evaluate(Predictor(runtime, spec), own) if own else None)
        found = [part for part in parts if part]
        frames = pd.concat([part.frames for part in found], ignore_index=True)
        scores = self.state.scores[name] = replace(found[0], frames=frames)
        self.state.metrics.update({f"{name}/{key}": value for key, value in scores.flat().items()})
        return {name: scores}

    def reserve(self, budget: Budget, networks: Mapping[str, nn.Module]) -> None:
        """Keep enough of a budget in minutes to score `networks` at the end, on fewer frames if it has to be."""
        budget.reserve = _SAVING_SECONDS
        if not self.records:
            return
        probe, first = (
            spread(self.records, _PROBE_FRAMES * distributed.world_size()),
            dict([next(iter(networks.items()))]),
        )
        self.score(first, probe[:1])  # the first call pays for imports and kernels
        started = time.monotonic()
        self.score(first, probe)
        a_frame = distributed.all_reduce_max(1.1 * len(networks) * (time.monotonic() - started) / len(probe))
        affordable = spread(self.records, int(budget.part(_MOST_OF_A_BUDGET) / a_frame))
        if len(affordable) < len(self.records):
            logger.warning(
                f"The budget has time to score {len(affordable)} of {len(self.records)} validation frames, taken "
                "evenly from each patient. `monai-surg evaluate` scores them all."
            )
        self.records = affordable
        budget.reserve += a_frame * len(affordable)

    def preview(self, networks: Mapping[str, nn.Module], frames: int) -> dict[str, float]:
        """Return the rough Dice and IoU of each network on about `frames` frames."""
        self.score(networks, spread(self.records, frames), rough=True)
        return {key: value for key, value in self.state.metrics.items() if key.endswith(("/dice", "/iou"))}


def spread(records: Sequence[Record], count: int) -> Sequence[Record]:
    """About `count` of the records, evenly spaced within each patient, and at least one of each."""
    if count >= len(records):
        return records
    kept = []
    for frames in by_patient(records).values():
        own = max(count * len(frames) // len(records), 1)
        kept += [frames[(2 * index + 1) * len(frames) // (2 * own)] for index in range(own)]
    return kept
