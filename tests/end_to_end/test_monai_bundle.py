"""The bundles and a trained run under stock MONAI, with nothing of ours in between."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from mlflow import MlflowClient
from monai import bundle

from monai_surg.engines import bundles_folder
from monai_surg.inference import load_predictor, open_run
from monai_surg.media.images import read_image, read_values
from tests.engines.tiny import TINY

LIVER = bundles_folder() / "liver_mean_teacher" / "configs"


def run_training(folder, *arguments):
    configs = str([str(LIVER / "train.yaml"), str(LIVER / "quick.yaml")])
    command = [sys.executable, "-m", "monai.bundle", "run", "training", "--config_file", configs, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_training_from_any_folder_with_stock_tracking_gives_one_run(dataset, tmp_path):
    arguments = ["--dataset_dir", dataset, "--output_dir", "run", "--classes", "liver,gallbladder", "--max_steps", 2]
    result = run_training(tmp_path, *arguments, "--tracking", "mlflow")
    assert result.returncode == 0, result.stderr
    assert open_run(tmp_path / "run").spec.classes == ("liver", "gallbladder")
    client = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    assert len(client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])) == 1
    assert {path.name for path in (tmp_path / "run").iterdir()} == {"LICENSE", "configs", "docs", "models", "private"}
    assert str(dataset).encode() not in (tmp_path / "mlflow.db").read_bytes()


def test_a_mistyped_override_is_one_line_and_a_failure(tmp_path):
    result = run_training(tmp_path, "--max_minuts", 1)
    assert result.returncode == 1
    assert "Did you mean 'max_minutes'?" in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", TINY)
def test_check_properties(name, dataset):
    configs = [str(path) for path in sorted((bundles_folder() / name).glob("configs/[tq]*.yaml"), reverse=True)]
    workflow = bundle.ConfigWorkflow(configs, logging_file=False, dataset_dir=str(dataset), **TINY[name])
    workflow.initialize()
    assert workflow.check_properties() == []


def test_the_liver_bundle_verifies_and_exports(trained_run, tmp_path):
    files = {"config_file": str(LIVER / "train.yaml"), "meta_file": str(LIVER / "metadata.json")}
    bundle.verify_net_in_out("network_def", **files)
    weights, widths = str(trained_run.folder / "models" / "model.pt"), trained_run.network_config["widths"]
    bundle.ckpt_export("network_def", str(tmp_path / "model.ts"), weights, **files, widths=widths)
    image = torch.rand(2, 3, 32, 48)
    torch.testing.assert_close(torch.jit.load(tmp_path / "model.ts")(image), trained_run.network()(image))


def test_stock_load_gives_the_trained_weights(trained_run):
    folder = trained_run.folder
    network = bundle.load(folder.name, bundle_dir=folder.parent, workflow_type="inference", device="cpu")
    torch.testing.assert_close(network.state_dict(), trained_run.network().state_dict())


def test_stock_inference_writes_the_predictors_masks_the_right_way_up(trained_run, dataset, tmp_path):
    config, frames = str(trained_run.folder / "configs" / "inference.json"), dataset / "images" / "patient00"
    workflow = bundle.create_workflow(config_file=config, workflow_type="inference")
    assert workflow.check_properties() == []
    bundle.run(config_file=config, dataset_dir=str(frames), output_dir=str(tmp_path))
    expected = load_predictor(trained_run.folder, runtime="torch")(read_image(frames / "frame_0001.png")).mask()
    assert expected.any()
    np.testing.assert_array_equal(read_values(tmp_path / "masks" / "frame_0001.png"), expected)
