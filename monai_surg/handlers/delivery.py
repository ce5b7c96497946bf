"""Delivering a run's journal to an MLflow store."""

import json
import logging
import uuid
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from monai_surg.files import read_json, write_json
from monai_surg.handlers.mlflow_store import artifacts_of, experiment_id, keep_artifacts_locally, open_store
from monai_surg.handlers.run_ids import BUNDLE, RECEIPT, remember_folder

if TYPE_CHECKING:
    from mlflow.store.tracking.abstract_store import AbstractStore

logger = logging.getLogger(__name__)

JOURNAL = "tracking.jsonl"
ROOT = "run"
_MARK = "monai_surg.journal"
_SHAREABLE = ("LICENSE", "docs/README.md", "models/model.pt", "configs/inference.json", "configs/metadata.json")
_BATCH = {"metrics": 1000, "params": 100, "tags": 100}  # the most that MLflow takes in one call


class Delivery:
    """Sends the events in a journal that the store has not had, and keeps a receipt beside it.

    Args:
        folder: where the journal is.
        uri: the store. A run that has already reached one stays with that.
    """

    def __init__(self, folder: Path, uri: str | None = None) -> None:
        self.folder = folder
        self._receipt: dict[str, Any] = read_json(folder / RECEIPT) if (folder / RECEIPT).exists() else {}
        if uri and self._receipt.get("uri") != uri and not self._receipt.get("runs"):
            self._start_over(uri)

    @property
    def run_ids(self) -> dict[str, str]:
        """MLflow's ids of `ROOT` and of each stage."""
        return self._receipt["runs"]

    def pending(self) -> bool:
        """Whether the journal holds more than was delivered."""
        return (self.folder / JOURNAL).stat().st_size > self._receipt["sent"]

    def send(self) -> None:
        """Deliver all whole lines. If the run or its experiment was deleted, deliver the whole journal to a new run."""
        from mlflow.exceptions import MlflowException

        try:
            self._send_new_lines()
        except MlflowException:
            if not any(map(self._is_deleted, self.run_ids.values())):
                raise
            logger.warning("The run was deleted from MLflow, so all its logs go to a new one.")
            self._start_over(self._receipt["uri"])
            self._send_new_lines()

    def send_bundle(self) -> None:
        """Log the run's shareable files, and nothing else that its folder may hold."""
        self._send_files(self.run_ids[ROOT], {f"{BUNDLE}/{name}": f"../{name}" for name in _SHAREABLE})

    @cached_property
    def _store(self) -> AbstractStore:
        return open_store(self._receipt["uri"])

    def _start_over(self, uri: str) -> None:
        self._receipt = {"format_version": 1, "uri": uri, "mark": uuid.uuid4().hex, "sent": 0, "runs": {}}
        write_json(self.folder / RECEIPT, self._receipt)

    def _is_deleted(self, run_id: str) -> bool:
        from mlflow.exceptions import MlflowException

        try:
            return self._store.get_run(run_id).info.lifecycle_stage != "active"
        except MlflowException as error:
            return error.error_code == "RESOURCE_DOES_NOT_EXIST"

    def _send_new_lines(self) -> None:
        """Sending a line twice, after a kill, changes nothing in the store."""
        with (self.folder / JOURNAL).open("rb") as journal:
            journal.seek(self._receipt["sent"])
            content = journal.read()
        content = content[: content.rfind(b"\n") + 1]
        events = []
        for line in content.splitlines():
            with suppress(ValueError):  # an empty line, or one that a kill cut short
                events.append(json.loads(line))
        for (kind, run), alike in groupby(events, lambda event: (event["kind"], event["run"])):
            if kind in _BATCH:
                self._send_values(kind, self.run_ids[run], list(alike))
            elif kind != "files":
                for event in alike:
                    self._send_status(event)
        for event in events:  # last, so that a store without room for files still gets the outcome
            if event["kind"] == "files":
                self._send_files(self.run_ids[event["run"]], event["values"])
        if content:
            self._receipt["sent"] += len(content)
            write_json(self.folder / RECEIPT, self._receipt)

    def _send_status(self, event: dict[str, Any]) -> None:
        from mlflow.entities import RunStatus

        if event["run"] not in self.run_ids:
            self.run_ids[event["run"]] = self._create_run(event)
            write_json(self.folder / RECEIPT, self._receipt)
            remember_folder(self.run_ids[ROOT], self.folder.parent)
        status, ended = ("RUNNING", None) if event["kind"] == "start" else (event["status"], event["time"])
        self._store.update_run_info(self.run_ids[event["run"]], RunStatus.from_string(status), ended, None)

    def _create_run(self, event: dict[str, Any]) -> str:
        from mlflow.entities import RunTag, ViewType

        experiment = experiment_id(self._store, event["experiment"])
        mark, parent = f"{self._receipt['mark']}-{event['run']}", event.get("parent") or self.run_ids.get(ROOT)
        tags = [RunTag(key, value) for key, value in ((_MARK, mark), ("mlflow.parentRunId", parent)) if value]
        earlier = self._store.search_runs([experiment], f"tags.`{_MARK}` = '{mark}'", ViewType.ACTIVE_ONLY)
        run = earlier[0] if earlier else self._store.create_run(experiment, "", event["time"], tags, event["name"])
        keep_artifacts_locally(self._store, run)
        return run.info.run_id

    def _send_files(self, run_id: str, files: Mapping[str, str]) -> None:
        """`files` maps each artifact's path to a file of the same name, from the journal's folder."""
        keep_artifacts_locally(self._store, self._store.get_run(run_id))
        artifacts = artifacts_of(self._store.get_run(run_id), self._receipt["uri"])
        for name, source in files.items():
            artifacts.log_artifact(str(self.folder / source), name.rpartition("/")[0] or None)

    def _send_values(self, kind: str, run_id: str, events: list[dict[str, Any]]) -> None:
        from mlflow.entities import Metric, Param, RunTag

        values = [(key, value, event) for event in events for key, value in event["values"].items()]
        entities: list[Any]
        if kind == "metrics":
            entities = [Metric(key, value, event["time"], event["step"]) for key, value, event in values]
        elif kind == "tags":
            entities = [RunTag(key, value) for key, value, _ in values]
        else:
            known = self._store.get_run(run_id).data.params  # MLflow refuses to change one, as a resumed run might
            entities = [Param(key, value) for key, value, _ in values if key not in known]
        for start in range(0, len(entities), _BATCH[kind]):
            batch = entities[start : start + _BATCH[kind]]
            self._store.log_batch(run_id, **{name: batch if name == kind else [] for name in _BATCH})
