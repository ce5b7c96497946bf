"""Delivering a run's journal to an MLflow store."""

import json
import logging
import uuid
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from monai_surg.files import read_json, state_folder, write_json

if TYPE_CHECKING:
    from mlflow import MlflowClient

JOURNAL = "tracking.jsonl"
ROOT = "run"
_RECEIPT = "tracking.json"
_MARK = "monai_surg.journal"
_METRICS_A_CALL = 1000
# MLflow's default would write the current folder's path into the store. Nothing is uploaded here.
_ARTIFACTS = "mlflow-artifacts:/"


def connect(uri: str, experiment: str) -> tuple["MlflowClient", str]:
    """Return a client and the experiment's id, creating the store and the experiment where they are new."""
    from mlflow import MlflowClient
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    logging.getLogger("mlflow.store").setLevel(logging.WARNING)
    if uri.startswith("sqlite:"):
        with FileLock(state_folder() / "mlflow.lock"):  # two runs must not both create the tables
            store = SqlAlchemyStore(uri, _ARTIFACTS)
            if store.get_experiment_by_name(experiment) is None:
                store.create_experiment(experiment)
    client = MlflowClient(uri)
    found = client.get_experiment_by_name(experiment)
    return client, found.experiment_id if found else client.create_experiment(experiment)


class Delivery:
    """Sends the events in `folder`'s journal that the store has not had, and keeps a receipt beside it."""

    def __init__(self, folder: Path, uri: str | None = None) -> None:
        self.folder = folder
        self._receipt: dict[str, Any] = read_json(folder / _RECEIPT) if (folder / _RECEIPT).exists() else {}
        if uri and self._receipt.get("uri") != uri and not self._receipt.get("runs"):
            self._receipt = {"format_version": 1, "uri": uri, "mark": uuid.uuid4().hex, "sent": 0, "runs": {}}
            write_json(folder / _RECEIPT, self._receipt)

    @property
    def run_ids(self) -> dict[str, str]:
        return self._receipt["runs"]

    def pending(self) -> bool:
        return (self.folder / JOURNAL).stat().st_size > self._receipt["sent"]

    def send(self) -> None:
        """Deliver all whole lines. Sending one twice, after a kill, changes nothing in the store."""
        with (self.folder / JOURNAL).open("rb") as journal:
            journal.seek(self._receipt["sent"])
            content = journal.read()
        content = content[: content.rfind(b"\n") + 1]
        metrics: list[dict[str, Any]] = []
        for event in _events(content):
            if event["kind"] == "metrics":
                metrics.append(event)
                continue
            self._send_metrics(metrics)
            metrics = []
            senders = {"start": self._start, "params": self._send_params, "tags": self._send_tags, "end": self._end}
            senders[event["kind"]](event)
        self._send_metrics(metrics)
        if content:
            self._receipt["sent"] += len(content)
            write_json(self.folder / _RECEIPT, self._receipt)

    @cached_property
    def _store(self) -> tuple["MlflowClient", str]:
        with (self.folder / JOURNAL).open("rb") as journal:
            first = next(event for line in journal for event in _events(line))
        return connect(self._receipt["uri"], first["experiment"])

    def _start(self, event: dict[str, Any]) -> None:
        client, experiment = self._store
        if event["run"] not in self.run_ids:
            mark = f"{self._receipt['mark']}-{event['run']}"
            parent = event.get("parent") or self.run_ids.get(ROOT)
            tags = {_MARK: mark} | ({"mlflow.parentRunId": parent} if parent else {})
            earlier = client.search_runs([experiment], f"tags.`{_MARK}` = '{mark}'")
            run = earlier[0] if earlier else client.create_run(experiment, event["time"], tags, event["name"])
            self.run_ids[event["run"]] = run.info.run_id
            write_json(self.folder / _RECEIPT, self._receipt)
        client.update_run(self.run_ids[event["run"]], status="RUNNING")

    def _send_params(self, event: dict[str, Any]) -> None:
        from mlflow.entities import Param

        client, run = self._store[0], self.run_ids[event["run"]]
        known = client.get_run(run).data.params  # MLflow refuses to change one, as a resumed run might
        client.log_batch(run, params=[Param(k, v) for k, v in event["values"].items() if k not in known])

    def _send_tags(self, event: dict[str, Any]) -> None:
        for key, value in event["values"].items():
            self._store[0].set_tag(self.run_ids[event["run"]], key, value)

    def _send_metrics(self, events: list[dict[str, Any]]) -> None:
        from mlflow.entities import Metric

        for run in {event["run"] for event in events}:
            points = [
                Metric(key, value, event["time"], event["step"])
                for event in events
                if event["run"] == run
                for key, value in event["values"].items()
            ]
            for start in range(0, len(points), _METRICS_A_CALL):
                self._store[0].log_batch(self.run_ids[run], metrics=points[start : start + _METRICS_A_CALL])

    def _end(self, event: dict[str, Any]) -> None:
        self._store[0].set_terminated(self.run_ids[event["run"]], event["status"], event["time"])


def _events(content: bytes) -> list[dict[str, Any]]:
    events = []
    for line in content.splitlines():
        try:
            events.append(json.loads(line))
        except ValueError:  # an empty line, or one that a kill cut short
            continue
    return events
