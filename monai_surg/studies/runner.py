"""The one study runner: arms x folds x seeds, each trained once."""

import logging
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monai_surg import engines
from monai_surg.data.catalogue import Catalogue, Record
from monai_surg.data.loading import read_catalogue
from monai_surg.engines.workflow.settings import normalise
from monai_surg.errors import UserError
from monai_surg.files import exclusive, read_json, require_vacant, state_folder, write_json
from monai_surg.handlers.mlflow_store import tracking_store
from monai_surg.handlers.tracking import Tracker
from monai_surg.inference.evaluation.cohort import roles_in
from monai_surg.inference.runs.ensemble import save_members
from monai_surg.inference.runs.run import Run, open_run
from monai_surg.reports.glossary import counted, with_unit
from monai_surg.reports.names import UNNAMED, public_name
from monai_surg.reports.plots import patients_plot
from monai_surg.reports.report import number
from monai_surg.studies.arms import Arm
from monai_surg.studies.job import TRACKING, Job, JobKeys, tracking
from monai_surg.studies.partitions import partitions
from monai_surg.studies.results import Results, Trial
from monai_surg.studies.scheduling import run_here, run_on_slurm

logger = logging.getLogger(__name__)

_FORMAT_VERSION = 1
_SET_BY_THE_STUDY = ("output_dir", "resume", "run_name", "parent_run_id", "started", "all_patients", "cross_validation")
_SAME_IN_ALL_ARMS = (*TRACKING, "dataset_dir", "data_options", "val_patients", "test_patients", "split_seed")


class _SomeFailedError(Exception):
    """Ends the study's MLflow run as failed."""


@dataclass(frozen=True, kw_only=True)
class Study:
    """What all arms share. Running it again with the same `out` trains only what is missing or has changed.

    Args:
        out: a new or empty folder, or that of an earlier study.
        bundle: a bundle's name or folder.
        settings: the bundle's ids, among them `dataset_dir` and each arm's budget.
        quick: whether to apply the bundle's overlay for a CPU.
        folds: score every patient in this many folds, or one at a time with 0. None scores the validation patients.
        set_aside: the share of the training patients that choose checkpoints and thresholds.
        repeats: train each arm with this many seeds.
        slurm: submitit's parameters, to run the trainings as an array.
    """

    out: Path
    bundle: str
    settings: Mapping[str, Any]
    quick: bool = False
    folds: int | None = None
    set_aside: float = 0
    repeats: int = 1
    slurm: Mapping[str, Any] | None = None

    def run(self, arms: Sequence[Arm], name: str = "study") -> Results:
        """Train and score the arms, and write `results.csv` and `details.csv`. A failed arm does not stop the rest."""
        self._check(arms)
        state_folder()  # a read-only one is refused before any training
        shared = _normalised(self.settings)
        catalogue = read_catalogue(
            shared["dataset_dir"], classes=shared.get("classes"), **shared.get("data_options") or {}
        )
        trials, jobs = self._plan(arms, shared, catalogue)
        patients = {record.patient for record in catalogue.records}
        with self._claimed():
            save_members(self.out, [])
            waiting = [job for job in jobs if not job.done]
            logger.info(f"Arms: {len(arms)}. Trainings: {len(jobs)}, of which {len(waiting)} are still to do.")
            store = {"tracking_uri": tracking_store(self.settings.get("tracking_uri"))}
            store["experiment_name"] = self.settings.get("experiment_name") or "monai-surg"
            params = {"study": name, "bundle": Path(self.bundle).name, "folds": self.folds, "set_aside": self.set_aside}
            title = public_name(self.out, patients) or name
            with suppress(_SomeFailedError), tracking(self.out / "private", title, params, store) as parent:
                if waiting:
                    self._run_jobs(waiting, store | {"parent_run_id": parent.run_id(engines.Budget())})
                results = Results(trials, self._about(title, patients))
                results.save(self.out)
                whole = self.folds is not None and len(arms) == 1 and not results.failed
                save_members(self.out, [job.folder for job in jobs] if whole else [])
                _log(parent, results, self.out)
                if results.failed:
                    raise _SomeFailedError
        return results

    def _check(self, arms: Sequence[Arm]) -> None:
        if not (self.out / "study.json").exists():
            require_vacant(self.out)
        elif read_json(self.out / "study.json") != {"format_version": _FORMAT_VERSION}:
            raise UserError(f"{self.out} is not a study that this version can continue. Choose another folder.")
        if self.repeats < 1:
            raise UserError(f"{self.repeats} repeats train nothing. Give 1 or more.")
        if self.folds is not None and self.settings.get("val_patients"):
            raise UserError("Folds choose the scored patients themselves. Leave out val_patients.")
        names = [arm.name for arm in arms]
        for arm in arms:
            settings = {**self.settings, **arm.settings}
            if names.count(arm.name) > 1:
                raise UserError(f"The arm '{arm.name}' is there twice. Give each value once.")
            for key in settings.keys() & set(_SET_BY_THE_STUDY):
                raise UserError(f"The study sets {key} for each arm itself. Leave it out.")
            for key in arm.settings.keys() & set(_SAME_IN_ALL_ARMS):
                raise UserError(f"Arms that differ in {key} cannot be compared. Give it once, for all of them.")
            if not self.set_aside and (arm.tune or normalise("select_checkpoint", settings.get("select_checkpoint"))):
                raise UserError(f"The arm '{arm.name}' would be tuned on the scored patients. Add --set-aside 0.2.")
            if self.slurm is not None:
                settings["device"] = "cpu"  # the machine that submits may have no GPU
            engines.check_settings(self.bundle, quick=self.quick, **settings, output_dir=self.out / "runs" / "unused")

    def _plan(self, arms: Sequence[Arm], shared: dict[str, Any], catalogue: Catalogue) -> tuple[list[Trial], list[Job]]:
        divisions = partitions(catalogue, shared, folds=self.folds, set_aside=self.set_aside)
        keys, runs = JobKeys(self.bundle, self.quick, catalogue), self.out.absolute() / "runs"
        starts = {{**self.settings, **arm.settings}.get(key) for arm in arms for key in ("init", "teacher_run")}
        for start in filter(None, starts):
            _refuse_trained_on(open_run(start), [record for partition in divisions for record in partition.scored])
        trials, jobs = [], {}
        for repeat in range(self.repeats):
            for partition in divisions:
                for arm in arms:
                    settings = shared | _normalised(arm.settings) | dict(partition.settings)
                    settings["seed"] = settings.get("seed", 0) + repeat
                    name = arm.name + f", fold {partition.fold}" * (partition.fold is not None)
                    name += f", seed {settings['seed']}" * (self.repeats > 1)
                    key = keys.of(settings)
                    if key not in jobs:
                        stem = re.sub(r"[^a-z0-9.]+", "-", name.lower())[:80].strip("-.")
                        folder = next(runs.glob(f"*-{key}"), runs / f"{stem}-{key}")
                        jobs[key] = Job(name, folder, self.bundle, self.quick, settings, partition)
                    jobs[key].arms.setdefault(arm.tune, name)
                    trials.append(Trial(arm, repeat, jobs[key]))
        return trials, list(jobs.values())

    @contextmanager
    def _claimed(self) -> Iterator[None]:
        write_json(self.out / "study.json", {"format_version": _FORMAT_VERSION})
        (self.out / "private").mkdir(mode=0o700, exist_ok=True)
        busy = f"Another process is running the study in {self.out}. Stop it, or wait."
        with exclusive(self.out / "private" / "lock", busy):
            yield

    def _run_jobs(self, jobs: Sequence[Job], nesting: Mapping[str, Any]) -> None:
        private = self.out.absolute() / "private"
        for job in jobs:
            job.settings |= nesting
        errors = run_here(jobs) if self.slurm is None else run_on_slurm(jobs, private / "slurm", self.slurm)
        failures = {job.name: error for job, error in zip(jobs, errors, strict=True) if error}
        write_json(private / "failures.json", {"format_version": _FORMAT_VERSION, "failures": failures})

    def _about(self, title: str, patients: Collection[str]) -> dict[str, str]:
        data = normalise("dataset_dir", self.settings["dataset_dir"])
        names = [public_name(each, patients) or UNNAMED for each in (data if isinstance(data, tuple) else [data])]
        return {"Study": f"{title}, with the bundle {Path(self.bundle).name}", "Data": ", ".join(names)}


def _log(tracker: Tracker, results: Results, out: Path) -> None:
    """Give the study's own MLflow run its tables and, for one arm, its score."""
    dice = {arm: row for arm, row in results.summary.to_dict("index").items() if arm not in results.failed}
    tracker.describe(
        *(f"{arm}: Dice {number(row['dice'])} on {counted(row['patients'], 'patient')}." for arm, row in dice.items())
    )
    files = {name: (out / name).read_bytes() for name in ("summary.csv", "results.csv")}
    if dice:
        table = results.patients.pivot(index="patient", columns="arm", values="dice")[list(dice)]
        files["plots/dice.svg"] = patients_plot(table, with_unit("dice"))
    tracker.log_files(files)
    if len(results.arms) == 1:
        tracker.log(results.summary.filter(["dice", "dice_low", "dice_high", "nsd", "hd95"]).iloc[0].dropna().to_dict())


def _refuse_trained_on(start: Run, scored: Sequence[Record]) -> None:
    if trained := list(roles_in(start, scored).values()).count("train"):
        raise UserError(
            f"{start.folder} trained on {trained} of the patients that this study scores. "
            "Start from a run that has not seen them."
        )


def _normalised(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: normalise(key, value) for key, value in settings.items()}
