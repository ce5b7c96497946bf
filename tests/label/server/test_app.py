"""Every bundle through the loop. The worker's job runs in this process, which saves starting one for each."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

pytest.importorskip("monailabel", reason="run monai-surg label-install")

from monai_surg.errors import UserError
from monai_surg.inference import load_predictor, open_run
from monai_surg.label import worker
from monai_surg.label.models import Models, TrainingSetup
from monai_surg.label.server.app import LabellingApp
from monai_surg.label.store import settle_classes
from monai_surg.label.training import Training
from monai_surg.media.images import read_image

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
    def in_process(job, serve):
        worker.work(json.loads(json.dumps(job, default=str)))
        with monkeypatch.context() as patch:
            patch.setattr("subprocess.Popen", subprocess.Popen)
            worker_says(capsys.readouterr().out)
            return Training(job, serve)

    def train(app, **asked):
        monkeypatch.setattr("monai_surg.label.server.app.Training", in_process)
        training = app.start_training(**{"max_minutes": 0, "max_steps": 4, "pretrained": True, **asked})
        training.wait()
        assert training.status == "DONE", training.describe()
        return training.result

    return train


def start(folder, make_studies, setup, classes, values, run=None):
    studies, truth = make_studies(folder, patients=3, frames=2, seconds=0.4)  # no copies of what trained_run saw
    for name in list(truth)[::2]:
        studies.save_label(name, np.choose(truth[name], values).astype(np.uint8))
    return LabellingApp(studies, settle_classes(studies, classes), Models(studies.folder, run), setup), studies


@pytest.mark.parametrize(
    ("bundle", "classes", "values", "outputs"),
    [
        ("surgical_anatomy", ALL, range(5), ALL),
        ("critical_structures", ALL, range(5), [MERGED]),
        ("critical_structures", [MERGED], [0, 0, 0, 1, 1], [MERGED]),
    ],
)
def test_a_bundle_trains_and_proposes(tmp_path, make_studies, train, bundle, classes, values, outputs):
    app, studies = start(tmp_path, make_studies, TrainingSetup(bundle, True, TINY[bundle]), classes, values)
    assert train(app)["served"]
    answer = app.infer({"image": "Quenby0__000001"})
    app.close()
    assert list(answer["params"]["label_names"]) == outputs
    expected = load_predictor(tmp_path / "models" / "0001")(read_image(studies.frame("Quenby0__000001"))).mask()
    assert np.array_equal(np.array(Image.open(answer["file"])), expected)


def test_a_worse_model_is_kept_but_not_served(tmp_path, make_studies, train, trained_run):
    setup = TrainingSetup("liver_mean_teacher", True)
    app, _ = start(tmp_path, make_studies, setup, ["liver"], [0, 1, 0, 0, 0], trained_run.folder)
    result = train(app, pretrained=False, max_steps=1)
    app.close()
    assert result["dice"] < result["previous_dice"] and not result["served"]
    assert Models(tmp_path).served.folder == trained_run.folder
    assert open_run(tmp_path / "models" / "0001").network_config == trained_run.network_config


def test_a_model_as_good_is_served_and_outlasts_a_restart(tmp_path, make_studies, train, trained_run):
    setup = TrainingSetup("liver_mean_teacher", True, {"learning_rate": 0.01, "val_interval": 1})
    app, _ = start(tmp_path / "a", make_studies, setup, ["liver", "gallbladder"], [0, 0, 1, 0, 0], trained_run.folder)
    result = train(app, max_steps=60)  # these labels call the gallbladder liver, so the given run is poor on them
    app.close()
    assert result["dice"] > result["previous_dice"] and result["served"]
    moved = (tmp_path / "a").rename(tmp_path / "b")
    assert Models(moved, trained_run.folder).served.folder == moved / "models" / "0001"
    assert Models(moved).served.training["settings"]["fine_tuned"]


@pytest.mark.parametrize(("lines", "told"), [('{"error": "No mask shows liver."}', "No mask shows"), ("", "code 3")])
def test_a_failed_training_says_why(tmp_path, worker_says, lines, told):
    worker_says(lines, 3)
    training = Training({"settings": {"output_dir": tmp_path / "0001"}}, pytest.fail)
    training.wait()
    assert training.status == "ERROR" and told in training.describe()["details"][-1]


def test_a_damaged_pointer_is_explained(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "served.json").write_text("[]")
    with pytest.raises(UserError, match="does not name a model"):
        Models(tmp_path)
