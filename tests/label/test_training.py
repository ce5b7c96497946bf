"""Every bundle through the loop. The worker's job runs in this process, which saves starting one for each."""

import json
import shutil
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest

from monai_surg.errors import UserError
from monai_surg.inference import load_predictor, open_run
from monai_surg.label import worker
from monai_surg.label.classes import settle_classes
from monai_surg.label.loop import Loop
from monai_surg.label.models import Models, TrainingSetup
from monai_surg.label.training import Busy, Training
from monai_surg.label.validation import Validation
from monai_surg.media.images import read_image

pytestmark = pytest.mark.usefixtures("colour_sam")

ALL = ["liver", "gallbladder", "cystic_duct", "cystic_artery"]
MERGED = "cystic_duct+cystic_artery"
TINY = {
    "surgical_anatomy": {"encoder": "test_resnet", "weights": "none", "height": 64},
    "critical_structures": {"weights": "none", "height": 64, "batch_size": 2},
}


@pytest.fixture
def worker_says(monkeypatch):
    """Stand in for the worker with a process that prints the given lines and exits with the given code."""
    real = subprocess.Popen

    def say(lines, code=0):
        script = f"import sys; input(); print({lines!r}); sys.exit({code})"
        monkeypatch.setattr("subprocess.Popen", lambda _, **options: real([sys.executable, "-c", script], **options))

    return say


@pytest.fixture
def train(monkeypatch, capsys, worker_says):
    def in_process(job, *callbacks):
        worker.work(json.loads(json.dumps(job, default=str)))
        with monkeypatch.context() as patch:
            patch.setattr("subprocess.Popen", subprocess.Popen)
            worker_says(capsys.readouterr().out)
            return Training(job, *callbacks)

    def train(app, **asked):
        monkeypatch.setattr("monai_surg.label.training.Training", in_process)
        training = app.trainer.start(**{"steps": 4, **asked})
        training.wait()
        assert training.status == "DONE", training.describe()
        return training.result

    return train


def start(folder, make_studies, setup, classes, values, run=None):
    studies, truth = make_studies(folder, patients=3, frames=2, seconds=0.4)  # no copies of what trained_run saw
    for name in list(truth)[:1] + list(truth)[2:] if run is None else truth:
        studies.save_label(name, np.choose(truth[name], values).astype(np.uint8))
    settle_classes(studies, classes)
    return Loop(studies, Models(studies.folder, run), setup), studies


@pytest.mark.parametrize(
    ("bundle", "classes", "values", "outputs"),
    [
        ("critical_structures", ALL, range(5), [MERGED]),
        ("critical_structures", [MERGED], [0, 0, 0, 1, 1], [MERGED]),
    ],
)
def test_a_bundle_trains_and_proposes(tmp_path, make_studies, train, bundle, classes, values, outputs):
    app, studies = start(tmp_path, make_studies, TrainingSetup(bundle, True, TINY[bundle]), classes, values)
    assert train(app)["served"]
    app.close()
    assert list(app.proposals.numbered) == outputs
    expected = load_predictor(tmp_path / "models" / "0001")(read_image(studies.frame("Quenby0__000001"))).mask()
    assert np.array_equal(app.proposals.prediction(app.picture("Quenby0__000001")).labels, expected)


def test_a_worse_model_is_kept_but_not_served(tmp_path, make_studies, train, trained_run):
    setup = TrainingSetup("liver_mean_teacher", True)
    app, _ = start(tmp_path, make_studies, setup, ["liver"], [0, 1, 0, 0, 0], trained_run.folder)
    result = train(app, fine_tune=False, steps=1)
    app.close()
    assert result["dice"] < result["previous_dice"] and not result["served"]
    assert Models(tmp_path).served.folder == trained_run.folder
    assert open_run(tmp_path / "models" / "0001").network_config == trained_run.network_config


def test_a_model_as_good_is_served_and_outlasts_a_restart(tmp_path, make_studies, train, trained_run):
    setup = TrainingSetup("liver_mean_teacher", True, {"learning_rate": 0.01, "val_interval": 1})
    app, _ = start(tmp_path / "a", make_studies, setup, ["liver", "gallbladder"], [0, 0, 1, 0, 0], trained_run.folder)
    result = train(app, steps=60)  # these labels call the gallbladder liver, so the given run is poor on them
    app.close()
    assert result["dice"] > result["previous_dice"] and result["served"]
    moved = (tmp_path / "a").rename(tmp_path / "b")
    assert Models(moved, trained_run.folder).served.folder == moved / "models" / "0001"
    assert Models(moved).served.training["settings"]["fine_tuned"]


@pytest.mark.parametrize(("lines", "told"), [('{"error": "No mask shows liver."}', "No mask shows"), ("", "code 3")])
def test_a_failed_training_says_why(tmp_path, worker_says, lines, told):
    worker_says(lines, 3)
    training = Training({"settings": {"output_dir": tmp_path / "0001"}}, pytest.fail, lambda: None)
    training.wait()
    assert training.status == "ERROR" and told in training.describe()["details"][-1]


class Scripted:
    """Stands in for a `Training`, and ends when it is told to."""

    def __init__(self, job, conclude, then):
        self.job, self.conclude, self.then = job, conclude, then
        self.status, self.automatic = "RUNNING", job["automatic"]
        Scripted.started.release()

    def finish(self, run):
        folder = shutil.copytree(run.folder, self.job["settings"]["output_dir"])
        self.conclude(replace(run, folder=folder), Validation(0.5, None, True, {"liver": 0.5}, [], 1, 1))
        self.stop()

    def stop(self):
        self.status = "DONE"
        self.then()


@pytest.fixture
def scripted(tmp_path, make_studies, monkeypatch):
    """A loop, and a function that waits for its next training."""
    Scripted.started = threading.Semaphore(0)
    monkeypatch.setattr("monai_surg.label.training.Training", Scripted)
    app, _ = start(tmp_path, make_studies, TrainingSetup("liver_mean_teacher"), ["liver"], [0, 1, 0, 0, 0])

    def next_training():
        assert Scripted.started.acquire(timeout=120), app.trainer.obstacle
        with app.trainer._lock:
            return app.trainer.trainings[-1]

    yield app, next_training
    app.close()


def test_automatic_trainings_go_on_from_the_last_and_leave_few_runs(scripted, trained_run):
    app, next_training = scripted
    app.trainer.labels_changed()
    for number in range(1, 6):
        training = next_training()
        assert training.job["settings"].get("init") == (app.models.folder / f"{number - 1:04d}" if number > 1 else None)
        app.trainer.labels_changed()
        app.trainer.labels_changed()
        training.finish(trained_run)
    assert sorted(path.name for path in app.models.folder.glob("0*")) == ["0003", "0004", "0005"]


def test_a_request_displaces_an_automatic_training_and_no_other(scripted):
    app, next_training = scripted
    app.trainer.labels_changed()
    automatic = next_training()
    assert app.trainer.start(steps=7).job["settings"]["max_steps"] == 7 and automatic.status == "DONE"
    with pytest.raises(Busy):
        app.trainer.start()


def test_test_patients_reach_neither_training_nor_validation(tmp_path, make_studies, train):
    setup = TrainingSetup("surgical_anatomy", True, TINY["surgical_anatomy"])
    app, _ = start(tmp_path, make_studies, setup, ALL, range(5))
    app.set_aside(["Quenby2"])
    train(app)
    app.close()
    datalist = json.loads((tmp_path / "models" / "0001" / "private" / "datalist.json").read_text())
    sections = ("training", "validation", "unlabelled", "test")
    assert [name for name in sections if any(item["patient"] == "Quenby2" for item in datalist[name])] == ["test"]
    assert app.propose("Quenby2__000000") is None and app.propose("Quenby0__000001") is not None
    with pytest.raises(UserError, match="already learnt"):
        app.set_aside(["Quenby0"])


def test_a_damaged_pointer_is_explained(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "served.json").write_text("[]")
    with pytest.raises(UserError, match="does not name a model"):
        Models(tmp_path)
