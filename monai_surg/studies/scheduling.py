"""Running a study's jobs, one after another in this process or as a Slurm array."""

import logging
import signal
import time
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from monai_surg.errors import UserError
from monai_surg.process import start_command
from monai_surg.progress import track
from monai_surg.studies.job import Job

logger = logging.getLogger(__name__)

_SECONDS_TO_MEASURE = 3
_SLURM_MINUTES = 24 * 60
_SLURM_CPUS = 8  # Slurm's own default is one, which cannot keep a GPU fed with frames
_SLURM_TIMEOUTS = 20


def run_here(jobs: Sequence[Job]) -> list[str | None]:
    """Run the jobs in turn, and return why each failed, or None."""
    trainings = [job for job in jobs if not job.trained]
    minutes = [job.settings.get("max_minutes") for job in trainings]
    forecast = None
    if trainings and all(minutes):
        logger.info(f"The study will take up to about {_clock(60 * sum(filter(None, minutes)))}.")
    elif trainings:
        logger.info("The first steps will show how long the study takes.")
        forecast = _Forecast(trainings)
    errors: list[str | None] = []
    started = time.monotonic()
    for done, job in enumerate(jobs):
        left = f" About {_clock((time.monotonic() - started) / done * (len(jobs) - done))} left." if done else ""
        logger.info(f"[{done + 1}/{len(jobs)}] {job.name}.{left}")
        errors.append(job(forecast if trainings and job is trainings[0] else None))
        if errors[-1]:
            logger.error(f"FAILED, and the study goes on: {job.name}: {errors[-1]}")
    return errors


def run_on_slurm(jobs: Sequence[Job], logs: Path, options: Mapping[str, Any]) -> list[str | None]:
    """Submit the jobs as one array and wait. `options` are submitit's, and `cluster` picks its executor."""
    try:
        import submitit
    except ImportError as error:
        raise UserError("Slurm needs submitit. Install it with: pip install 'monai-surg[slurm]'") from error

    longest = max(job.settings.get("max_minutes") or _SLURM_MINUTES for job in jobs)
    parameters = {"name": "monai-surg", "timeout_min": round(1.2 * longest) + 10, **options}
    parameters.setdefault("cpus_per_task", None if "slurm_cpus_per_gpu" in options else _SLURM_CPUS)
    timeouts = parameters.pop("slurm_max_num_timeout", _SLURM_TIMEOUTS)
    try:
        executor = submitit.AutoExecutor(logs, parameters.pop("cluster", "slurm"), slurm_max_num_timeout=timeouts)
        executor.update_parameters(**parameters)
        submitted = executor.submit_array([Requeued(job) for job in jobs])
    except (RuntimeError, NameError, ValueError, AssertionError) as error:
        reason = " ".join(str(error).split())
        raise UserError(f"The array could not be submitted: {reason} Correct --slurm, or leave it out.") from error
    logger.info(f"Submitted {len(jobs)} jobs for {parameters['timeout_min']} minutes at a time. Their logs: {logs}")
    errors: list[str | None] = []
    for job, task in track(zip(jobs, submitted, strict=True), "Jobs", len(jobs)):
        crash = task.exception()
        errors.append(f"The job was stopped or crashed. See {task.paths.stderr}" if crash else task.result())
        if errors[-1]:
            logger.error(f"FAILED: {job.name}: {errors[-1]}")
    return errors


class Requeued:
    """A job that saves its training when Slurm's time limit is near, and goes back into the queue to resume it.

    submitit requeues a timed-out job only if it has `checkpoint`, and does so inside its signal handler, in the middle
    of a step. So the signal first interrupts the job as Ctrl-C would, and reaches that handler after the save.
    """

    def __init__(self, job: Job) -> None:
        self.job = job

    def __call__(self) -> str | None:
        from submitit import JobEnvironment

        start_command()
        warning, warned = signal.Signals[f"SIG{JobEnvironment.USR_SIG}"], False

        def interrupt(*_: object) -> None:
            nonlocal warned
            warned = True
            signal.raise_signal(signal.SIGINT)

        handlers: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, warning: interrupt}
        earlier = {number: signal.signal(number, handler) for number, handler in handlers.items()}
        try:
            return self.job()
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)
            if warned:
                signal.raise_signal(warning)

    def checkpoint(self) -> Any:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


class _Forecast:
    """Says once how long all the trainings will take, from the pace of the first one's first steps."""

    def __init__(self, trainings: Sequence[Job]) -> None:
        steps = [job.settings.get("max_steps") or 0 for job in trainings]
        self._trainings = sum(steps) / steps[0] if all(steps) else len(trainings)
        self._first: tuple[float, float] | None = None
        self._said = False

    def __call__(self, done: float) -> None:
        now = time.monotonic()
        began, done_then = self._first = self._first or (now, done)
        if not self._said and done > done_then and (now - began > _SECONDS_TO_MEASURE or done >= 0.5):
            self._said = True
            total = self._trainings * (now - began) / (done - done_then)
            logger.info(f"At this pace the study trains for about {_clock(total)} in all. Scoring comes on top.")


def _clock(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))
