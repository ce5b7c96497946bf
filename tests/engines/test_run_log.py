import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from mlflow import MlflowClient
from typer.testing import CliRunner

from monai_surg.cli.main import app
from monai_surg.errors import UserError
from monai_surg.handlers.mlflow_store import runs_page, tracking_store
from monai_surg.handlers.run_ids import find_run


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)))


@pytest.fixture(scope="module")
def logged(trained_run):
    return MlflowClient(tracking_store()).get_run(trained_run.training["mlflow_run_id"])


def test_a_run_shows_its_name_its_dice_first_and_the_values_used(trained_run, logged):
    dice, params = trained_run.training["scores"]["dice"], logged.data.params
    assert logged.info.run_name == "liver" and next(iter(logged.data.metrics.items())) == ("dice", dice)
    assert logged.data.tags["mlflow.note.content"].startswith(f"Dice: liver {dice:.3f}")
    assert (params["height"], params["width"]) == tuple(map(str, trained_run.spec.size))
    assert (params["classes"], params["device"]) == ("liver", "cpu") and "float" in params["precision"]
    assert len(params) < 45 and "None" not in params.values() and not any("_target_" in key for key in params)
    assert runs_page(tracking_store(), "monai-surg").startswith(f"/#/experiments/{logged.info.experiment_id}/runs?")


def test_the_artifacts_are_the_card_the_scores_and_the_plots(trained_run, logged, tmp_path):
    folder = Path(MlflowClient(tracking_store()).download_artifacts(logged.info.run_id, "", str(tmp_path)))
    names = {path.relative_to(folder).as_posix() for path in folder.rglob("*.*") if "bundle" not in path.parts}
    assert names == {"README.md", "scores.json", "patients.csv", "plots/dice.svg", "plots/nsd.svg", "plots/hd95.svg"}
    assert json.loads((folder / "scores.json").read_text())["dice"] == trained_run.training["scores"]["dice"]
    assert pd.read_csv(folder / "patients.csv")["patient"].tolist() == trained_run.training["patients"]["val"]


def test_an_id_leads_to_the_folder_or_else_to_the_logged_bundle(trained_run, logged, dataset, tmp_path, monkeypatch):
    run_id, store = logged.info.run_id, tracking_store()
    assert find_run(run_id) == trained_run.folder
    assert json.loads(command("evaluate", run_id, dataset, "--json").stdout)["split"] == "val"

    monkeypatch.setenv("MONAI_SURG_HOME", str(tmp_path / "colleague"))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="sync RUN --bundle"):
        find_run(run_id, store)
    moved = shutil.copytree(trained_run.folder, tmp_path / "archive" / "moved")
    assert find_run(run_id).resolve() == moved
    (moved / "docs" / "notes on a patient.txt").touch()
    assert command("sync", moved, "--bundle").exit_code == 0
    shutil.rmtree(moved)

    predict = ["predict", run_id, dataset / "images" / "patient00", "--out", tmp_path / "out", "--runtime", "torch"]
    assert "--tracking-uri" in str(command(*predict).exception)
    assert command(*predict, "--tracking-uri", store).exit_code == 0
    files = sorted(path.name for path in find_run(run_id).rglob("*") if path.is_file())
    assert files == ["LICENSE", "README.md", "inference.json", "metadata.json", "model.pt"]
