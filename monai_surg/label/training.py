"""Training in the background, one model at a time: by itself as labels arrive, or on request."""

import json
import logging
import os
import shutil
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

from monai_surg.data.catalogue import class_key
from monai_surg.engines.workflow.bundles import DEFAULT_BUNDLE
from monai_surg.errors import UserError, explain
from monai_surg.inference.evaluation.cohort import roles_in
from monai_surg.inference.runs.run import Run, is_finished, open_run
from monai_surg.label.classes import read_classes
from monai_surg.label.models import Models, TrainingSetup
from monai_surg.label.split import extend_split, read_sides, side_key
from monai_surg.label.store import Store, Table, patient_of
from monai_surg.label.validation import Validation

logger = logging.getLogger(__name__)

_DETAILS = 20
_SECONDS_TO_STOP = 20
# Automatic budgets are in steps: on a slow machine, or with an encoder to download, setting up can take a minute.
_FIRST_STEPS, _LATER_STEPS = 160, 500
_REQUESTED_MINUTES, _LONGER_MINUTES = 5.0, 10.0
_LONGER = 5  # times a budget that the server was given
_AUTOMATIC_KEPT = 3


class Busy(UserError):
    """A request to train while a training that someone asked for is running."""


class Training:
    """A worker process and what it has said so far.

    Args:
        job: see `worker`.
        conclude: called with the new run and its validation.
        then: called once the training has ended, in whatever way.

    Attributes:
        status: RUNNING, and then DONE, STOPPED or ERROR.
    """

    def __init__(
        self, job: dict[str, Any], conclude: Callable[[Run, Validation], None], then: Callable[[], None]
    ) -> None:
        self.status, self.progress = "RUNNING", 0.0
        self.result: dict[str, Any] = {}
        self.automatic = bool(job.get("automatic"))
        self._folder, self._on_run, self._then = Path(job["settings"]["output_dir"]), conclude, then
        self._about = {"id": str(uuid.uuid4()), "start_ts": _now()}
        self._details = ["Starting to train."]
        self._stopping = False
        # In a process group of its own, Ctrl-C at the terminal reaches it only once, through `stop`.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "monai_surg.label.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            process_group=0,
        )
        print(json.dumps(job, default=os.fspath), file=self._process.stdin, flush=True)
        self._follower = threading.Thread(target=self._follow, daemon=True)
        self._follower.start()

    def describe(self) -> dict[str, Any]:
        """The state as MONAI Label's clients read it."""
        state = {"status": self.status, "progress": self.progress, "details": self._details[-_DETAILS:]}
        return self._about | state | ({"result": self.result} if self.result else {})

    def wait(self) -> None:
        """Return when the training has ended."""
        self._follower.join()

    def stop(self) -> None:
        """Let the run end its step and close its MLflow run, and kill it if it does not."""
        self._stopping = True
        self._process.terminate()
        self._follower.join(_SECONDS_TO_STOP)
        self._process.kill()
        self.wait()

    def _follow(self) -> None:
        reports: dict[str, Any] = {}
        with self._process as process:
            for line in process.stdout or ():
                if line.startswith(('{"progress"', '{"validation"', '{"error"')):
                    reports |= json.loads(line)
                    self.progress = reports.get("progress", 0.0)
                elif line.strip():
                    self._tell(line.rstrip(), logging.DEBUG if self.automatic else logging.INFO)
            process.wait()
        status = "ERROR"
        try:
            status = self._conclude(reports)
        except Exception as error:
            self._tell(f"Error: {explain(error) or repr(error)}")
        finally:
            self._about["end_ts"], self.status = _now(), status
            self._then()

    def _conclude(self, reports: dict[str, Any]) -> str:
        if "validation" not in reports:
            if not is_finished(self._folder):
                shutil.rmtree(self._folder, ignore_errors=True)
            if not self._stopping:
                raise UserError(reports.get("error", f"Training ended with code {self._process.returncode}."))
            self._tell("Stopped. The served model has not changed.")
            return "STOPPED"
        validation = Validation(**reports["validation"])
        self._on_run(open_run(self._folder), validation)
        self.result = {"run": self._folder.name, **asdict(validation)}
        outcome = "is served from now on" if validation.served else "is clearly worse, so it is not served"
        self._tell(f"Model {self._folder.name} {outcome}. {validation.describe()}")
        return "DONE"

    def _tell(self, line: str, level: int = logging.INFO) -> None:
        self._details = [*self._details[-_DETAILS:], line]
        logger.log(level, line)


class Trainer:
    """Starts the studies' trainings. One that someone asks for displaces an automatic one.

    Args:
        studies: the labels to learn from.
        models: where runs go.
        setup: the bundle and its settings.
        serve: called with each run that is to make the proposals, and whether it was automatic.
        trust: allow a served run whose network is a class of the user's own.

    Attributes:
        history: by run, its `Validation`, the number of labels at its start, and whether it was automatic.
        obstacle: why no automatic training could start, or "".
    """

    def __init__(
        self,
        studies: Store,
        models: Models,
        setup: TrainingSetup,
        serve: Callable[[Run, bool], None],
        *,
        trust: bool = False,
    ) -> None:
        self._studies, self._models, self._setup, self._serve, self._trust = studies, models, setup, serve, trust
        self.trainings: list[Training] = []
        self.history = Table(studies.own / "models.json")
        self.obstacle = ""
        self._roles: tuple[object, object, dict[str, str]] = None, None, {}
        self._due = self._closed = False
        self._lock = threading.RLock()
        self._starter = ThreadPoolExecutor(1)

    @property
    def busy(self) -> bool:
        """Whether a training is running or about to start."""
        return self._due or self.running() is not None

    def running(self) -> Training | None:
        """The training in progress."""
        return next((training for training in self.trainings[-1:] if training.status == "RUNNING"), None)

    def budget(self, minutes: float = _REQUESTED_MINUTES, steps: int = 0, *, times: int = 1) -> tuple[float, int]:
        """Minutes and steps, of which one is 0: `times` the budget that the server was given, or else these."""
        given = self._setup.settings
        if given.get("max_steps"):
            return 0.0, times * given["max_steps"]
        return (times * float(given["max_minutes"]), 0) if given.get("max_minutes") else (minutes, steps)

    def longer_budget(self) -> tuple[float, int]:
        """The budget of the page's longer training."""
        return self.budget(_LONGER_MINUTES, times=_LONGER)

    def start(self, minutes: float = 0, steps: int = 0, *, fine_tune: bool = True) -> Training:
        """Train for `steps`, or else `minutes`, or with both 0 for the server's own budget."""
        with self._lock:
            if running := self.running():
                if not running.automatic:
                    raise Busy("A training is already running. Wait for it, or stop it.")
                running.stop()
            return self._launch(*((minutes, steps) if minutes or steps else self.budget()), fine_tune, automatic=False)

    def labels_changed(self) -> None:
        """Train automatically, now or when the present training ends. It returns at once."""
        self._due = True
        self._check()

    def catch_up(self) -> None:
        """Train automatically if there are labels from which no training has finished, as after a restart."""
        learnt_from = max((entry["labels"] for entry in self.history.read().values()), default=0)
        behind = len(self._studies.labels().names()) > learnt_from and (learnt_from or not self._models.served)
        if behind and not self.trainings:
            self.labels_changed()

    def outside_roles(self) -> dict[str, str]:
        """The patients whom the served model knows, with their roles, where `split.json` alone may not tell."""
        served, frames = self._models.served, self._studies.frames.names()
        if not served or (served.folder.name in self.history.read() and not self._models.started_from):
            return {}
        if self._roles[:2] != (served.folder, frames):
            self._roles = served.folder, frames, roles_in(served, self._studies.records())
        return self._roles[2]

    def stop(self) -> Training | None:
        """Stop the training in progress, if any, and return it. The next starts when a label is saved."""
        with self._lock:
            self._due = False
            if training := self.running():
                training.stop()
            return training

    def close(self) -> None:
        """Stop training for good."""
        self._closed = True
        self.stop()

    def _check(self) -> None:
        if not self._closed:
            self._starter.submit(self._start_if_due)

    def _start_if_due(self) -> None:
        with self._lock:
            if self._due and not self._closed and not self.running():
                try:
                    steps = _LATER_STEPS if self._models.served else _FIRST_STEPS
                    self._launch(*self.budget(0, steps), fine_tune=True, automatic=True)
                except Exception as error:
                    self.obstacle, self._due = explain(error) or repr(error), False

    def _launch(self, minutes: float, steps: int, fine_tune: bool, *, automatic: bool) -> Training:
        studies, setup, served = self._studies, self._setup, self._models.served
        roles = self.outside_roles()
        with studies.writing:
            extend_split(studies, [patient for patient, role in roles.items() if role == "train"])
            sides, labelled, classes = read_sides(studies), studies.labelled(), read_classes(studies)
            learnt = [held for name, held in labelled.items() if sides.get(side_key(patient_of(name))) == "train"]
            shown = {class_key(name) for name, value in classes.items() if any(value in held for held in learnt)}
            if not shown:
                raise UserError("No label of a training patient has an outline yet. Outline what the next frame shows.")
            # A network's input size is chosen for its classes, so one that a thin class joins must be chosen again.
            outgrown = served and self._is_early(served) and shown - set(map(class_key, served.spec.data_classes))
            settings = setup.settings_for(classes, None if outgrown else served, fine_tune=fine_tune)
            if automatic and setup.name == DEFAULT_BUNDLE:  # in so short a time, unlabelled frames only cost steps
                settings = {"method": "supervised", "val_interval": 1} | settings
            settings |= {"max_steps": steps or None, "max_minutes": None if steps else minutes}
            job = {"bundle": setup.bundle, "quick": setup.quick, "trust": self._trust, "automatic": automatic}
            job |= {"studies": studies.folder, "sides": sides, "served": served and served.folder}
            job |= {"settings": settings | {"output_dir": self._models.vacant()}}

            def conclude(run: Run, validation: Validation) -> None:
                if validation.served:
                    self._serve(run, automatic)
                entry = {"labels": len(labelled), "automatic": automatic, "validation": asdict(validation)}
                self.history.update({run.folder.name: entry})
                self._delete_old_runs()

            self.trainings.append(Training(job, conclude, self._check))
            self.obstacle, self._due = "", False
            return self.trainings[-1]

    def _is_early(self, served: Run) -> bool:
        """Whether only automatic trainings have led to `served`, so that little is lost by starting again."""
        history = self.history.read()
        runs = {path.name for path in self._models.folder.iterdir() if is_finished(path)} | {served.folder.name}
        return not self._models.started_from and all(history.get(name, {}).get("automatic") for name in runs)

    def _delete_old_runs(self) -> None:
        """Automatic runs come every few minutes, and would fill the disk."""
        automatic = [name for name, entry in self.history.read().items() if entry["automatic"] and name.isdecimal()]
        for folder in (self._models.folder / name for name in automatic[:-_AUTOMATIC_KEPT]):
            if not (self._models.served and self._models.served.folder == folder):
                shutil.rmtree(folder, ignore_errors=True)


def _now() -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S")
