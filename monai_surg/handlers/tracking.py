"""Logging to MLflow without ever waiting for it.

A run appends its events to a journal in `RUN/private/`. A background thread delivers them, and what it cannot
deliver stays in the journal for a resumed run or `monai-surg sync`.
"""

import json
import logging
import re
import textwrap
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from monai_surg.files import atomic
from monai_surg.handlers.delivery import JOURNAL, ROOT, Delivery
from monai_surg.handlers.mlflow_store import tracking_store

logger = logging.getLogger(__name__)

_LONGEST_TAG = 5000


class Timed(Protocol):
    """A budget, of which only the `time.time()` at which it ends matters here."""

    @property
    def deadline(self) -> float: ...


class Tracker:
    """One MLflow run, with a nested run for each stage. Until `open` is called it records nothing.

    Args:
        tracking_uri: the store. By default `MLFLOW_TRACKING_URI`, or else `mlflow.db` in the current folder.
        experiment_name: the experiment, which is created where it is new.
        run_name: the run's name, in place of the one that `open` is given.
        parent_run_id: a run to nest this one under.
        patience: the seconds to wait at the end for what is still to be delivered.
    """

    def __init__(
        self,
        *,
        tracking_uri: str | None = None,
        experiment_name: str = "monai-surg",
        run_name: str | None = None,
        parent_run_id: str | None = None,
        patience: float = 15,
    ) -> None:
        self.uri = tracking_store(tracking_uri)
        self.experiment_name = experiment_name
        self.run_name = run_name
        self.parent_run_id = parent_run_id
        self.patience = patience
        self._delivery: Delivery | None = None
        self._current = ROOT
        self._tried = threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._deliver, daemon=True)

    def run_id(self, budget: Timed) -> str | None:
        """The MLflow id, or None if the store has not given one in the time that there is."""
        if self._delivery:
            self._tried.wait(self._wait(budget))
        return self._delivery.run_ids.get(ROOT) if self._delivery else None

    def _wait(self, budget: Timed) -> float:
        return min(self.patience, max((budget.deadline - time.time()) / 2, 2))

    @contextmanager
    def open(self, folder: Path, name: str, params: Mapping[str, Any], budget: Timed) -> Iterator[None]:
        """Start the run, or continue the one journalled in `folder`, and end it with the block's outcome."""
        self._delivery = Delivery(folder, self.uri)
        with (folder / JOURNAL).open("a", encoding="utf-8") as journal:
            journal.write("\n")  # ends a line that a kill has cut short
        try:
            with self._running(ROOT, name=self.run_name or name, parent=self.parent_run_id):
                self._thread.start()
                self._write("params", values={key: str(value) for key, value in params.items()})
                yield
        finally:
            self._closing.set()
            if self._thread.is_alive():
                self._thread.join(self._wait(budget))
            if self._delivery.pending():
                logger.warning(
                    f"MLflow has not taken everything yet. Send the rest later with: monai-surg sync {folder.parent}"
                )

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Log to a nested run during the block."""
        with self._running(name, name=name):
            yield

    def log(self, metrics: Mapping[str, float], step: int = 0) -> None:
        """Log the values of metrics at a step."""
        self._write("metrics", values=dict(metrics), step=step)

    def tag(self, tags: Mapping[str, str]) -> None:
        """Set tags of the run, or of the current stage."""
        self._write("tags", values=dict(tags))

    def describe(self, *paragraphs: str) -> None:
        """Set the description that MLflow shows at the top of the run. It is plain text."""
        escaped = (re.sub(r"([\\`*_\[\]<>&#|!~])", r"\\\1", " ".join(text.split())) for text in paragraphs)
        self.tag({"mlflow.note.content": "\n\n".join(escaped)[:_LONGEST_TAG]})

    def log_files(self, files: Mapping[str, bytes]) -> None:
        """Log artifacts, by their paths in MLflow. A copy waits beside the journal."""
        if self._delivery:
            for name, content in files.items():
                with atomic(self._delivery.folder / "artifacts" / name) as scratch:
                    scratch.write_bytes(content)
            self._write("files", values={name: f"artifacts/{name}" for name in files})

    @contextmanager
    def _running(self, run: str, **fields: Any) -> Iterator[None]:
        outer, self._current = self._current, run
        self._write("start", experiment=self.experiment_name, **fields)
        status = "FAILED"
        try:
            yield
            status = "FINISHED"
        except KeyboardInterrupt, SystemExit:
            status = "KILLED"
            raise
        finally:
            self._write("end", status=status)
            self._current = outer

    def _write(self, kind: str, **fields: Any) -> None:
        if self._delivery:
            event = {"kind": kind, "run": self._current, "time": int(time.time() * 1000), **fields}
            with (self._delivery.folder / JOURNAL).open("a", encoding="utf-8") as journal:
                journal.write(json.dumps(event) + "\n")

    def _deliver(self) -> None:
        assert self._delivery
        last = warned = False
        while not last:
            last = self._closing.is_set()
            try:
                self._delivery.send()
            except Exception as error:  # whatever the store does, training goes on
                if not warned:
                    reason = textwrap.shorten(str(error), 200)
                    logger.warning(f"MLflow did not take the logs ({reason}). Training goes on, and they are kept.")
                warned = True
            self._tried.set()
            self._closing.wait(10)
