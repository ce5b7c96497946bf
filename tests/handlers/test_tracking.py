import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from signal import SIGCONT, SIGKILL, SIGSTOP

import pytest
from mlflow import MlflowClient

from monai_surg.engines import Budget, train
from monai_surg.errors import UserError
from monai_surg.handlers import Tracker
from monai_surg.handlers.delivery import Delivery
from tests.engines.tiny import tiny


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('store')}/mlflow.db"


def test_a_crash_is_recorded_and_a_resumed_run_goes_on_in_the_same_run(store, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/not_this.db")
    first = Tracker(tracking_uri=store, patience=120)
    with pytest.raises(ZeroDivisionError), first.open(tmp_path, "run", {"seed": 1}, Budget()), first.stage("teacher"):
        first.log({"loss": 0.5}, 1)
        raise ZeroDivisionError
    client, run_id = MlflowClient(store), first.run_id(Budget())
    assert client.get_run(run_id).info.status == "FAILED"

    second = Tracker(tracking_uri=store, patience=120)
    with second.open(tmp_path, "run", {"seed": 1}, Budget()), second.stage("teacher"):
        second.log({"loss": 0.25}, 2)
    parent = client.get_run(run_id)
    (child,) = client.search_runs([parent.info.experiment_id], f"tags.`mlflow.parentRunId` = '{run_id}'")
    assert (parent.info.status, parent.data.params) == ("FINISHED", {"seed": "1"})
    assert [point.value for point in client.get_metric_history(child.info.run_id, "loss")] == [0.5, 0.25]
    assert not (tmp_path / "not_this.db").exists()


def test_a_file_store_is_refused():
    with pytest.raises(UserError, match="sqlite"):
        Tracker(tracking_uri="./mlruns")


@pytest.fixture
def server(store, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", store, "--workers", "1"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, start_new_session=True) as process:
        try:
            for _ in range(600):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}", process.pid
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, SIGKILL)


def test_a_server_that_hangs_holds_nothing_up_and_gets_every_metric_later(server, tmp_path):
    uri, group = server
    tracker = Tracker(tracking_uri=uri, patience=60)
    with tracker.open(tmp_path, "run", {}, Budget()):
        run_id = tracker.run_id(Budget())
        os.killpg(group, SIGSTOP)
        tracker.patience = 0.2
        for step in range(50):
            tracker.log({"loss": step}, step)
    assert Delivery(tmp_path).pending()

    os.killpg(group, SIGCONT)
    Delivery(tmp_path).send()
    client = MlflowClient(uri)
    assert sorted(point.value for point in client.get_metric_history(run_id, "loss")) == list(range(50))
    assert client.get_run(run_id).info.status == "FINISHED"


def test_training_goes_on_when_the_server_dies_and_its_logs_are_kept(server, dataset, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    uri, group = server
    settings = tiny("liver_mean_teacher", dataset, tmp_path / "run", tracking_uri=uri)
    run = train(**settings, on_progress=lambda done: done == 0.5 and os.killpg(group, SIGKILL))
    assert run.training["steps"] == 6
    assert Delivery(run.folder / "private").pending()
