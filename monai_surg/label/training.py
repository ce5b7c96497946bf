"""Starting, following and stopping trainings, one at a time, reported in MONAI Label's terms."""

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
from pathlib import Path
from typing import Any

from monai_surg.errors import UserError, explain
from monai_surg.inference.runs.run import Run, is_finished, open_run

logger = logging.getLogger(__name__)

_DETAILS = 20
_SECONDS_TO_STOP = 20


class Training:
    """A worker process and what it has said so far.

    Args:
        job: see `worker`.
        serve: called with the new run if it is no worse than the served one.

    Attributes:
        status: RUNNING, and then DONE, STOPPED or ERROR.
    """

    def __init__(self, job: dict[str, Any], serve: Callable[[Run], None]) -> None:
        self.status, self.progress = "RUNNING", 0.0
        self.result: dict[str, Any] = {}
        self._folder, self._serve = Path(job["settings"]["output_dir"]), serve
        self._about = {"id": str(uuid.uuid4()), "start_ts": _now()}
        self._details = ["Starting to train."]
        self._stopping = False
        # In a session of its own, Ctrl-C at the terminal reaches it only once, through `stop`.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "monai_surg.label.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
        print(json.dumps(job, default=os.fspath), file=self._process.stdin, flush=True)
        self._follower = threading.Thread(target=self._follow, daemon=True)
        self._follower.start()

    def describe(self) -> dict[str, Any]:
        state = {"status": self.status, "progress": self.progress, "details": self._details[-_DETAILS:]}
        return self._about | state | ({"result": self.result} if self.result else {})

    def wait(self) -> None:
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
                if line.startswith(('{"progress"', '{"dice"', '{"error"')):
                    reports |= json.loads(line)
                    self.progress = reports.get("progress", 0.0)
                elif line.strip():
                    self._tell(line.rstrip())
            process.wait()
        status = "ERROR"
        try:
            status = self._conclude(reports)
        except Exception as error:
            self._tell(f"Error: {explain(error) or repr(error)}")
        finally:
            self._about["end_ts"], self.status = _now(), status

    def _conclude(self, reports: dict[str, Any]) -> str:
        if "dice" not in reports:
            if not is_finished(self._folder):
                shutil.rmtree(self._folder, ignore_errors=True)
            if not self._stopping:
                raise UserError(reports.get("error", f"Training ended with code {self._process.returncode}."))
            self._tell("Stopped. The served model has not changed.")
            return "STOPPED"
        new, *old = reports["dice"]
        served = not old or new >= old[0]
        if served:
            self._serve(open_run(self._folder))
        self.result = {"run": self._folder.name, "served": served, "dice": new, "previous_dice": next(iter(old), None)}
        against = f", against {old[0]:.3f} for the served model" if old else ""
        outcome = "It is served from now on." if served else "It is kept, but not served."
        self._tell(f"Model {self._folder.name} has Dice {new:.3f} on the validation patients{against}. {outcome}")
        return "DONE"

    def _tell(self, line: str) -> None:
        self._details = [*self._details[-_DETAILS:], line]
        logger.info(line)


def _now() -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S")
