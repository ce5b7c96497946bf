"""One training of a study, and the scoring of the arms that rest on it."""

import gc
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from monai_surg import engines, inference
from monai_surg.errors import explain
from monai_surg.files import read_json, write_json
from monai_surg.handlers.tracking import Tracker
from monai_surg.inference.evaluation.cohort import read_run_datalist
from monai_surg.inference.evaluation.scores import Scores
from monai_surg.inference.runs.run import Run, is_finished
from monai_surg.studies.partitions import Partition

TRACKING = ("tracking_uri", "experiment_name", "parent_run_id")


@dataclass
class Job:
    """All that a process needs, so that it can be sent to a cluster.

    Attributes:
        arms: the run name of each way to score the model, by `Arm.tune`.
    """

    name: str
    folder: Path
    bundle: str
    quick: bool
    settings: dict[str, Any]
    partition: Partition
    arms: dict[str | None, str] = field(default_factory=dict)

    @property
    def trained(self) -> bool:
        return is_finished(self.folder)

    @property
    def done(self) -> bool:
        return self.trained and all(map(self.is_scored, self.arms))

    def is_scored(self, tune: str | None) -> bool:
        return self._receipt(tune).exists()

    def result(self, tune: str | None) -> tuple[Scores, dict[str, Any]]:
        """An arm's scores, and what it was trained on and scored at."""
        return Scores.load(self._receipt(tune).parent), read_json(self._receipt(tune))

    def __call__(self, on_progress: Callable[[float], None] | None = None) -> str | None:
        """Do what is left to do. Return why that failed, if it did: the other jobs go on."""
        try:
            if not self.trained:
                own: dict[str, Any] = {"output_dir": self.folder, "run_name": self.name, "resume": True}
                engines.train(self.bundle, quick=self.quick, on_progress=on_progress, **self.settings | own)
            self._score(inference.open_run(self.folder))
        except Exception as error:
            return explain(error) or traceback.format_exc().strip()
        finally:
            gc.collect()  # an engine and its handlers refer to each other, and hold the networks' memory
        return None

    def _receipt(self, tune: str | None) -> Path:
        return self.folder / "private" / "study" / (f"tuned_{tune}" if tune else "scored") / "arm.json"

    def _score(self, run: Run) -> None:
        trained_with = run.training["settings"]
        predictor = None
        thresholds: dict[str, float] = {}
        for tune in (tune for tune in self.arms if not self.is_scored(tune)):
            scores = Scores.load(self.folder / "private" / "scores")
            # A run that is short of minutes scores only some of its validation frames.
            if self.partition.set_aside or scores.frames["frame"].nunique() < trained_with["data.validation_frames"]:
                predictor = predictor or inference.load_predictor(
                    self.folder, device=self.settings.get("device", "auto"), trust=True, runtime="torch"
                )
                if tune and not thresholds:
                    from monai_surg.studies.thresholds import best_thresholds

                    thresholds = best_thresholds(predictor, self.partition.set_aside)
                predictor.spec = replace(run.spec, threshold=thresholds[tune]) if tune else run.spec
                scores = inference.evaluate(predictor, self.partition.scored)
            receipt = self._receipt(tune)
            scores.save(receipt.parent)
            tuned = {"threshold": thresholds[tune]} if tune else {}
            if self.partition.set_aside:
                journal = receipt.parent if tune else self.folder / "private"
                with tracking(journal, self.arms[tune], trained_with | tuned, self.settings) as tracker:
                    tracker.log({f"test/{key}": value for key, value in scores.flat().items()}, run.training["steps"])
            amounts = {
                "steps": run.training["steps"],
                "masks": trained_with["data.labelled_frames"],
                "unlabelled_frames": trained_with["data.unlabelled_frames"],
                "training_patients": len({item["patient"] for item in read_run_datalist(run)["training"]}),
            }
            write_json(receipt, {"format_version": 1, **amounts, **tuned})


@contextmanager
def tracking(folder: Path, name: str, params: Mapping[str, Any], settings: Mapping[str, Any]) -> Iterator[Tracker]:
    """Open or continue the MLflow run that is journalled in `folder`, in the store that `settings` name."""
    tracker = Tracker(**{key: settings[key] for key in TRACKING if settings.get(key)})
    with tracker.open(folder, name, params, engines.Budget()):
        yield tracker
