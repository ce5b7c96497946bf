"""What a study adds to the time of its trainings and their scoring, on the real liver data."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks import Figure, seconds
from monai_surg import engines
from monai_surg.handlers.mlflow_store import open_store, tracking_store
from monai_surg.studies import Arm, Study, ablation_report

ARMS = [Arm(method, {"method": method}) for method in ("supervised", "mean_teacher")]


def measure(data: Path, scratch: Path) -> Iterator[Figure]:
    """Time the calls of `train`, which also scores, inside the study: two separate runs would differ by more."""
    settings = {"dataset_dir": data / "cholecseg8k", "max_steps": 100, "val_interval": 1, "precision": "float32"}
    train, trainings = engines.train, []

    def timed(*arguments: Any, **keywords: Any) -> None:
        trainings.append(seconds(lambda: train(*arguments, **keywords)))

    def study() -> None:
        results = Study(out=scratch / "study", bundle="liver_mean_teacher", quick=True, settings=settings).run(ARMS)
        if results.failed:
            raise RuntimeError(f"These arms failed: {results.failed}")
        ablation_report(results, "Ablation").save(scratch / "study")

    # Any lone training pays for these too: importing MONAI and MLflow, and creating the store.
    engines.check_settings("liver_mean_teacher", output_dir=scratch / "unused")
    open_store(tracking_store())
    with mock.patch.object(engines, "train", timed):
        whole = seconds(study)
    yield Figure("two short trainings with their scoring", sum(trainings), "s")
    yield Figure("the study around them, with its checks and report", whole - sum(trainings), "s")
    yield Figure("the study takes", 100 * (whole / sum(trainings) - 1), "% longer", at_most=10)
