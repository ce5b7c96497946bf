"""A study's scores as tables. Patients appear under their pseudonyms."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from monai_surg.data.patients.names import pseudonyms
from monai_surg.data.tables import write_csv
from monai_surg.errors import UserError
from monai_surg.inference.evaluation.scorer import in_common
from monai_surg.inference.evaluation.scores import METRICS, PER_FRAME, POOLED, Scores, over_patients
from monai_surg.inference.runs.run import ensemble_of, open_run
from monai_surg.studies.arms import Arm
from monai_surg.studies.job import Job

_AMOUNTS = ["steps", "masks", "unlabelled_frames", "unlabelled_frames_used", "training_patients", "threshold"]
_POOLED = [metric + suffix for metric in POOLED for suffix in ("", "_sd", "_low", "_high")]


@dataclass(frozen=True)
class Trial:
    """An arm on one fold with one seed."""

    arm: Arm
    repeat: int
    job: Job

    @property
    def finished(self) -> bool:
        return self.job.is_scored(self.arm.tune)


class Results:
    """The scores of a study. An arm's score is the mean over the classes that all arms have.

    Args:
        trials: every arm on every fold with every seed, finished or not.
        about: what a report says of the study and its data.

    Attributes:
        failed: the arms with a training that failed.
        baseline: the runs of the first arm that finished, as one ensemble.
        tolerance: that of NSD, or None if a stored result has no NSD.
        details: a row for each arm, repeat, patient and class.
        patients: a row for each arm and patient, averaged over classes and repeats.
        summary: a row for each arm, with the amounts that it trained on and the scores pooled over all frames.
    """

    def __init__(self, trials: Sequence[Trial], about: Mapping[str, str]) -> None:
        self.arms = list({trial.arm.name: trial.arm for trial in trials}.values())
        self.failed = list(dict.fromkeys(trial.arm.name for trial in trials if not trial.finished))
        self.repeats = 1 + max(trial.repeat for trial in trials)
        self.set_aside = len({record.patient for record in trials[0].job.partition.set_aside})
        self.folds = len({trial.job.partition.fold for trial in trials} - {None})
        self._pseudonyms = pseudonyms(record.patient for trial in trials for record in trial.job.partition.scored)
        finished = [(trial, *trial.job.result(trial.arm.tune)) for trial in trials if trial.finished]
        shared = in_common(scores.classes for _, scores, _ in finished) if finished else []
        self.classes = [names[0] for names in shared]
        self.about = {**about, "Classes": ", ".join(self.classes)}
        tolerances = {scores.tolerance for _, scores, _ in finished}
        self.tolerance = tolerances.pop() if len(tolerances) == 1 else None
        first = next((arm for arm in self.arms if arm.name not in self.failed), None)
        runs = [open_run(trial.job.folder) for trial in trials if trial.arm is first]
        self.baseline = ensemble_of(runs[0].folder, runs) if len(runs) > 1 else next(iter(runs), None)

        tables = []
        scored: dict[tuple[str, int], tuple[list[str], list[Scores]]] = {}
        for index, (trial, scores, _) in enumerate(finished):
            own = [names[index] for names in shared]
            table = scores.patients.assign(arm=trial.arm.name, repeat=trial.repeat, fold=trial.job.partition.fold)
            tables.append(table.assign(patient=table["patient"].map(self._pseudonyms), shared=table["class"].isin(own)))
            scored.setdefault((trial.arm.name, trial.repeat), (own, []))[1].append(scores)
        columns = ["arm", "repeat", "fold", "patient", "class", "masks", "shared", "frames", *METRICS]
        details = pd.concat(tables)[columns] if tables else pd.DataFrame(columns=columns)
        if (details.groupby(["patient", "class"])["masks"].nunique() > 1).any():
            raise UserError("Masks changed while the study ran. Leave the data as it is, and run the study again.")
        self.details = details.drop(columns=["masks", "shared"])
        by_repeat = details[details["shared"].astype(bool)].groupby(["arm", "patient", "repeat"])
        self._by_repeat = by_repeat[list(METRICS)].mean().astype(float)
        self.patients = self._by_patient(trials)
        pooled = [{"arm": arm, **_pool(folds, own)} for (arm, _), (own, folds) in scored.items()]
        self.summary = self._summarise(pooled, [{"arm": trial.arm.name, **amounts} for trial, _, amounts in finished])

    def scores(self, arm: str, metric: str) -> pd.DataFrame:
        """A finished arm's scores, with a row for each patient and a column for each repeat."""
        return self._by_repeat.loc[arm, metric].unstack("repeat")

    def by_class(self) -> dict[tuple[str, str], dict[str, float | None]]:
        """The figures of `over_patients` for the Dice of each class in each arm."""
        dice = self.details.groupby(["class", "arm", "patient"], sort=False)["dice"].mean()
        return {
            key: over_patients(values, "dice")
            for key, values in sorted(dice.groupby(["class", "arm"], sort=False), key=lambda pair: pair[0][0])
        }

    def save(self, folder: Path) -> None:
        write_csv(folder / "results.csv", self.patients)
        write_csv(folder / "summary.csv", self.summary.reset_index())
        write_csv(folder / "details.csv", self.details)

    def _by_patient(self, trials: Sequence[Trial]) -> pd.DataFrame:
        rows: dict[tuple[str, str], dict[str, Any]] = {}
        for trial in trials:
            partition = trial.job.partition
            for patient in sorted({self._pseudonyms[record.patient] for record in partition.scored}):
                row = {"arm": trial.arm.name, "patient": patient, **({"fold": partition.fold} if self.folds else {})}
                rows.setdefault((trial.arm.name, patient), row | {"status": "finished"})
                if not trial.finished:
                    rows[trial.arm.name, patient]["status"] = "failed"
        order = {arm.name: index for index, arm in enumerate(self.arms)}
        table = pd.DataFrame(sorted(rows.values(), key=lambda row: (order[row["arm"]], row["patient"])))
        return table.join(self._by_repeat.groupby(["arm", "patient"]).mean(), on=["arm", "patient"])

    def _summarise(self, pooled: list[dict[str, Any]], amounts: list[dict[str, Any]]) -> pd.DataFrame:
        rows = {}
        for arm, patients in self.patients.groupby("arm", sort=False):
            rows[arm] = {"status": "failed" if arm in self.failed else "finished", "patients": patients["dice"].count()}
            for metric in PER_FRAME:
                figures = over_patients(patients[metric] if arm in self.failed else self.scores(arm, metric), metric)
                rows[arm] |= {
                    f"{metric}_{k}".removesuffix("_mean"): math.nan if v is None else v for k, v in figures.items()
                }
        summary = pd.DataFrame.from_dict(rows, orient="index").rename_axis("arm")
        for table, columns in ((pooled, _POOLED), (amounts, _AMOUNTS)):
            summary = summary.join(pd.DataFrame(table, columns=["arm", *columns]).groupby("arm").mean().astype(float))
        return summary


def _pool(folds: Sequence[Scores], classes: Sequence[str]) -> dict[str, float]:
    scores = replace(folds[0], frames=pd.concat([scores.frames for scores in folds]))
    figures = {key: value for metric in POOLED for key, value in scores.pooled(metric, classes).items()}
    return {key: math.nan if value is None else value for key, value in figures.items()}
