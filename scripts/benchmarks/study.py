"""What a study adds to the time of its trainings and their scoring, on the real liver data."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks import Figure, seconds
from monai_surg.engines import train
from monai_surg.studies import Arm, Study, ablation_report

BUNDLE = "liver_mean_teacher"
ARMS = [Arm(method, {"method": method}) for method in ("supervised", "mean_teacher")]


def measure(data: Path, scratch: Path) -> Iterator[Figure]:
    settings = {"dataset_dir": data / "cholecseg8k", "max_steps": 100, "val_interval": 1, "precision": "float32"}

    def alone() -> None:
        for arm in ARMS:
            train(BUNDLE, quick=True, output_dir=scratch / arm.name, **settings, **arm.settings)

    def study() -> None:
        results = Study(out=scratch / "study", bundle=BUNDLE, quick=True, settings=settings).run(ARMS)
        if results.failed:
            raise RuntimeError(f"These arms failed: {results.failed}")
        ablation_report(results, "Ablation").write(scratch / "study" / "report.html")

    train(BUNDLE, quick=True, output_dir=scratch / "warm", **settings | {"max_steps": 1})  # imports and the cache
    bare, whole = seconds(alone), seconds(study)
    yield Figure("two trainings with their scoring", bare, "s")
    yield Figure("the same as a study, with its report", 100 * (whole / bare - 1), "% longer", at_most=10)
    yield Figure("the finished study again: its checks, tables and report alone", seconds(study), "s")
