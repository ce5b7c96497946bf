"""A frozen teacher labels the unlabelled frames."""

import hashlib
import logging
import math
import time
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
from ignite.engine import Engine, Events
from torch import nn

from monai_surg import distributed
from monai_surg.data.catalogue import Record
from monai_surg.data.dataset import CachedFrames
from monai_surg.data.hashing import digest
from monai_surg.data.patients.splits import spread_runs
from monai_surg.data.pseudo_labels import PseudoLabelledFrames
from monai_surg.handlers.tracking import Tracker
from monai_surg.inference.predictor import Predictor
from monai_surg.inference.runtimes import TorchRuntime, scores_and_features
from monai_surg.inference.spec import ModelSpec
from monai_surg.progress import Progress

logger = logging.getLogger(__name__)


class PseudoLabeller:
    """When the student's engine starts, write the teacher's soft output for each clean frame. There is no threshold.

    Labels that this very teacher has written before are kept. Under `torchrun` the processes divide the frames.

    Args:
        teacher: a trained network.
        spec: the teacher's. It sees the frames at its own size, which need not be the student's.
        dataset: the frames, which then serve these labels.
        seconds: the most time to spend. The frames that get labels are spread evenly over the pool.
        batch_size: the frames that the teacher takes at once.
        tracker: logs this as a stage of its own.
    """

    def __init__(
        self,
        teacher: nn.Module,
        spec: ModelSpec,
        dataset: PseudoLabelledFrames,
        *,
        seconds: float = math.inf,
        batch_size: int = 8,
        tracker: Tracker | None = None,
    ) -> None:
        self.teacher = teacher
        self.predictor = Predictor(TorchRuntime(teacher), spec, batch_size=batch_size)
        self.dataset = dataset
        self.seconds = seconds
        self.tracker = tracker

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, lambda: self.write(resumed=engine.state.iteration > 0))

    def write(self, *, resumed: bool = False) -> None:
        """A `resumed` run has had its `seconds`: it mends the labels that it had, and goes no further."""
        started = time.monotonic()
        weights = hashlib.sha256()
        for tensor in self.teacher.state_dict().values():
            weights.update(tensor.cpu().numpy().tobytes())
        self.dataset.teacher = digest(weights.hexdigest(), self.predictor.spec)
        self.dataset.fill()
        pool = self.dataset.frames.data
        runs = spread_runs(pool)[distributed.rank() :: distributed.world_size()]
        if resumed and math.isfinite(self.seconds):
            runs = [run for run in runs if any(map(self._has_label, run))] or runs
        names: list[str] = []
        with self.tracker.stage("pseudo_labels") if self.tracker else nullcontext(), Progress("Pseudo-labels") as bar:
            for done, run in enumerate(runs, 1):
                if names and time.monotonic() - started > self.seconds:
                    break
                self._label([record for record in run if not self._has_label(record)])
                names += [record.name for record in run]
                bar.update(done / len(runs))
            self.dataset.use({name for part in distributed.all_gather(names) for name in part})
            if self.tracker:
                self.tracker.log({"frames": len(self.dataset.data), "seconds": time.monotonic() - started})
        if len(self.dataset.data) < len(pool):
            logger.warning(f"The budget left time to pseudo-label {len(self.dataset.data)} of {len(pool)} frames.")

    def _has_label(self, record: Record) -> bool:
        return self.dataset.store.get(self.dataset.key(record)) is not None

    def _label(self, records: Sequence[Record]) -> None:
        inputs = CachedFrames(records, size=self.predictor.spec.size, cache=self.dataset.frames.cache)
        inputs.decode_missing(records)
        for start in range(0, len(records), self.predictor.batch_size):
            indices = range(start, min(start + self.predictor.batch_size, len(records)))
            pixels = np.stack([inputs.read(index)["image"] for index in indices])
            scores, _ = scores_and_features(self.predictor.runtime, pixels)
            for index, probabilities in zip(indices, scores, strict=True):
                self.dataset.save(records[index], probabilities)
