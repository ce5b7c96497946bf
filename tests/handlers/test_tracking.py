import logging
import math
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from signal import SIGCONT, SIGKILL, SIGSTOP

import pytest
from mlflow import MlflowClient
from typer.testing import CliRunner

from monai_surg.cli.main import app
from monai_surg.engines import Budget, train
from monai_surg.errors import UserError
from monai_surg.handlers import Tracker
from monai_surg.handlers.delivery import Delivery
from monai_surg.handlers.mlflow_store import tracking_store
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


def log_one(folder, uri=None, **names):
    folder.mkdir(exist_ok=True)
    tracker = Tracker(tracking_uri=uri, patience=120, **names)
    with tracker.open(folder, "run", {"seed": 1}, Budget()):
        tracker.log({"loss": 0.5}, 1)
    assert not Delivery(folder).pending()
    return MlflowClient(tracker.uri).get_run(tracker.run_id(Budget()))


def test_logging_goes_on_after_the_experiment_is_deleted(store, tmp_path):
    client, first = MlflowClient(store), log_one(tmp_path / "a", store, experiment_name="gone")
    client.delete_experiment(first.info.experiment_id)
    for folder in ("b", "a"):  # a new run, and the deleted one resumed
        run = log_one(tmp_path / folder, store, experiment_name="gone")
        assert client.get_experiment(run.info.experiment_id).name == "gone (2)"
        assert (run.info.status, run.data.params, run.data.metrics) == ("FINISHED", {"seed": "1"}, {"loss": 0.5})
    assert client.get_run(first.info.run_id).info.lifecycle_stage == "deleted"


def test_the_store_lands_in_a_folder_with_an_odd_name(tmp_path, monkeypatch):
    (folder := tmp_path / "is 100%20 enough? #é").mkdir()
    monkeypatch.chdir(folder)
    assert log_one(folder / "run").data.metrics == {"loss": 0.5}
    assert (folder / "mlflow.db").is_file() and list(tmp_path.iterdir()) == [folder]
    assert tracking_store(f"sqlite:///{folder}/mlflow.db") == tracking_store(tracking_store()) == tracking_store()


def test_logging_sends_no_telemetry_and_leaves_the_process_alone(store, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr("mlflow.telemetry.track.is_telemetry_disabled", lambda: asked.append(1) or True)
    before = dict(os.environ), logging.getLogger("mlflow.store").level
    run = log_one(tmp_path, store, experiment_name="quiet")
    assert not asked and (dict(os.environ), logging.getLogger("mlflow.store").level) == before
    MlflowClient(store).log_metric(run.info.run_id, "loss", 1)
    assert asked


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


def test_a_server_that_hangs_holds_nothing_up_and_gets_every_metric_later(server, tmp_path, capsys):
    uri, group = server
    tracker = Tracker(tracking_uri=uri, patience=60)
    with tracker.open(tmp_path, "run", {}, Budget()):
        run_id = tracker.run_id(Budget())
        os.killpg(group, SIGSTOP)
        tracker.patience = 0.2
        for step in range(50):
            tracker.log({"loss": step, "dice": math.nan}, step)
        tracker.log_files({"plots/dice.svg": b"<svg/>"})
    assert Delivery(tmp_path).pending()

    os.killpg(group, SIGCONT)
    Delivery(tmp_path).send()
    client = MlflowClient(uri)
    assert sorted(point.value for point in client.get_metric_history(run_id, "loss")) == list(range(50))
    assert client.get_run(run_id).info.status == "FINISHED"
    assert capsys.readouterr().out == ""
    assert [artifact.path for artifact in client.list_artifacts(run_id, "plots")] == ["plots/dice.svg"]
    page = CliRunner().invoke(app, ["mlflow", "--tracking-uri", uri, "--no-browser"]).stdout
    assert page.startswith(f"{uri}/#/experiments/{client.get_run(run_id).info.experiment_id}/runs?workflowType=machine")


def test_training_goes_on_when_the_server_dies_and_its_logs_are_kept(server, dataset, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    uri, group = server
    settings = tiny("liver_mean_teacher", dataset, tmp_path / "run", tracking_uri=uri)
    run = train(**settings, on_progress=lambda done: done == 0.5 and os.killpg(group, SIGKILL))
    assert run.training["steps"] == 6
    assert Delivery(run.folder / "private").pending()
