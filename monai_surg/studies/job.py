"""One training of a study, and the scoring of the arms that rest on it."""

import gc
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from monai_surg import __version__, engines, inference
from monai_surg.data.catalogue import Catalogue
from monai_surg.data.hashing import digest, file_digest
from monai_surg.data.masks import mask_digest
from monai_surg.engines.run_log import compared_parameters
from monai_surg.engines.workflow.bundles import bundle_configs
from monai_surg.engines.workflow.settings import PATHS
from monai_surg.errors import explain
from monai_surg.files import read_json, write_json
from monai_surg.handlers.tracking import Tracker
from monai_surg.inference.evaluation.cohort import read_run_datalist
from monai_surg.inference.evaluation.evaluator import best_thresholds
from monai_surg.inference.evaluation.scores import Scores
from monai_surg.inference.runs.run import Run, is_finished
from monai_surg.media.images import IMAGE_SUFFIXES, list_files
from monai_surg.media.video import VIDEO_SUFFIXES
from monai_surg.studies.partitions import Partition

TRACKING = ("tracking_uri", "experiment_name", "parent_run_id")
_NO_EFFECT = (*TRACKING, "cache_dir", "cache_gigabytes", "dataset_dir")
_CONTENT = IMAGE_SUFFIXES | VIDEO_SUFFIXES | {".pt"}


@dataclass
class Job:
    """One training and the arms that are scored from it. It can be pickled, to run on a cluster.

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
        return self._arm_file(tune).exists()

    def result(self, tune: str | None) -> tuple[Scores, dict[str, Any]]:
        """An arm's scores, and what it was trained on and scored at."""
        return Scores.load(self._arm_file(tune).parent), read_json(self._arm_file(tune))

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

    def _arm_file(self, tune: str | None) -> Path:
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
                    thresholds = best_thresholds(predictor, self.partition.set_aside)
                predictor.spec = replace(run.spec, threshold=thresholds[tune]) if tune else run.spec
                scores = inference.evaluate(predictor, self.partition.scored)
            arm_file = self._arm_file(tune)
            scores.save(arm_file.parent)
            tuned = {"threshold": thresholds[tune]} if tune else {}
            if self.partition.set_aside:
                journal = arm_file.parent if tune else self.folder / "private"
                with tracking(
                    journal, self.arms[tune], compared_parameters(trained_with) | tuned, self.settings
                ) as tracker:
                    final = scores.flat()
                    first = {key: value for key, value in final.items() if "/" not in key}
                    tracker.log(first | {f"test/{key}": value for key, value in final.items()}, run.training["steps"])
            amounts = {
                "steps": run.training["steps"],
                "masks": trained_with["data.labelled_frames"],
                "unlabelled_frames": trained_with["data.unlabelled_frames"],
                "unlabelled_frames_used": run.training.get("unlabelled_frames_used"),
                "training_patients": len({item["patient"] for item in read_run_datalist(run)["training"]}),
            }
            write_json(arm_file, {"format_version": 1, **amounts, **tuned})


@contextmanager
def tracking(folder: Path, name: str, params: Mapping[str, Any], settings: Mapping[str, Any]) -> Iterator[Tracker]:
    """Open or continue the MLflow run that is journalled in `folder`, in the store that `settings` name."""
    tracker = Tracker(**{key: settings[key] for key in TRACKING if settings.get(key)})
    with tracker.open(folder, name, params, engines.Budget()):
        yield tracker


class JobKeys:
    """The hashes that decide whether a finished training can stand for the one that is asked for.

    They cover the version, the bundle's configs, every frame and mask, the settings, and the files that those name.
    """

    def __init__(self, bundle: str, quick: bool, catalogue: Catalogue) -> None:
        images = {image: file_digest(image) for image in {record.image for record in catalogue.records}}
        self._shared = digest(
            __version__,
            quick,
            [file_digest(path) for path in sorted(bundle_configs(bundle).glob("*.yaml"))],
            [(r.name, r.patient, r.split, images[r.image], r.mask and mask_digest(r.mask)) for r in catalogue.records],
            sorted(catalogue.written_splits.items()),
            [file_digest(table) for table in catalogue.roster.tables] if catalogue.roster else [],
        )
        self._contents: dict[Path, str] = {}

    def of(self, settings: Mapping[str, Any]) -> str:
        described = [(key, self._describe(key, settings[key])) for key in sorted(settings) if key not in _NO_EFFECT]
        return digest(self._shared, described)[:12]

    def _describe(self, key: str, value: Any) -> Any:
        if isinstance(value, str | Path) and (key in PATHS or Path(str(value)[:4000]).is_file()):
            path = Path(value)
            if path not in self._contents:
                files = [path] if path.is_file() else [*list_files(path, _CONTENT), *sorted(path.glob("*.csv"))]
                self._contents[path] = digest([(file.relative_to(path).parts, file_digest(file)) for file in files])
            return self._contents[path]
        return float(value) if type(value) is int else value
