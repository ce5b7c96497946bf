"""What users stored with the release still opens. The release itself stores it, taken from the repository's history."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from monai import bundle as stock
from typer.testing import CliRunner

from monai_surg.cli.main import app
from monai_surg.data import read_catalogue
from monai_surg.data.patients.names import pseudonyms
from monai_surg.engines import train
from monai_surg.inference import Scores, load_predictor, open_run
from monai_surg.label.store import Store
from monai_surg.media.images import read_image, read_values
from tests.engines.tiny import TINY, tiny

RELEASE = "dad7d51"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    source, folder = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("stored")
    archive = subprocess.run(
        ["git", "archive", RELEASE], cwd=Path(__file__).parents[2], capture_output=True, check=False
    )
    if archive.returncode:
        pytest.skip(f"this copy has no git history with {RELEASE}")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=source, check=True)
    runs = {name: tiny(name, "data", f"finished/{name}") for name in TINY}
    del runs["surgical_anatomy"]["teacher_frames"]  # which the release lacks
    script = [sys.executable, "-P", Path(__file__).with_name("store.py"), json.dumps(runs)]
    subprocess.run(script, cwd=folder, env=os.environ | {"PYTHONPATH": str(source)}, check=True)
    return folder


def command(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def overlap(first, second):
    return np.logical_and(first, second).sum() / np.logical_or(first, second).sum()


@pytest.mark.parametrize("name", ["run", "export"])
def test_a_run_or_an_export_gives_the_masks_that_it_gave(stored, name, tmp_path):
    frames = stored / "data" / "images" / "patient00"
    then = read_values(stored / "predicted" / "masks" / "frame_0001.png")
    assert overlap(load_predictor(stored / name)(read_image(frames / "frame_0001.png")).mask(), then) > 0.9
    config = stored / name / "configs" / "inference.json"
    stock.run(config_file=str(config), dataset_dir=str(frames), output_dir=str(tmp_path))
    assert overlap(read_values(tmp_path / "masks" / "frame_0001.png"), then) > 0.9


@pytest.mark.parametrize("bundle", TINY)
def test_each_bundles_network_takes_its_stored_weights(stored, bundle):
    run = open_run(stored / "finished" / bundle)
    torch.testing.assert_close(dict(run.network().state_dict()), dict(torch.load(run.weights)))


def test_scores_open_and_compare_with_new_ones_under_the_same_pseudonyms(stored, tmp_path):
    scores, run = Scores.load(stored / "scores"), open_run(stored / "run")
    assert scores.summary()["dice"] == pytest.approx(run.training["scores"]["dice"], abs=0.01)
    assert list(pseudonyms(scores.frames["patient"]).values()) == run.training["patients"]["val"]
    command("evaluate", stored / "run", stored / "data", "--out", tmp_path)
    then, now = json.loads(command("compare", stored / "scores", tmp_path, "--json"))["means"].values()
    assert now == pytest.approx(then, abs=0.05)


def test_a_datalist_keeps_its_frames_masks_and_sides(stored):
    records = read_catalogue(stored / "run" / "private" / "datalist.json").records
    sides = [(record.split, bool(record.mask)) for record in records]
    assert [sides.count(side) for side in (("train", True), ("val", True), ("train", False))] == [16, 4, 8]


def test_a_study_keeps_its_runs_when_it_is_run_again(stored, monkeypatch):
    monkeypatch.chdir(stored)
    earlier = {path: path.read_bytes() for path in stored.glob("study/runs/*/models/model.pt")}
    assert len(json.loads(command("compare", *(path.parents[1] for path in earlier), "--json"))["means"]) == 2
    small = "--bundle liver_mean_teacher --quick --set widths=[8,8,16] --set height=32 --set learning_rate=0.01"
    line = f"study ablation data --out study --vary seed=0,1 --steps 2 --json {small}"
    assert len(json.loads(command(*line.split()))["arms"]) == 2
    assert earlier == {path: path.read_bytes() for path in earlier}


def test_a_studies_folder_keeps_its_frames_and_labels(stored):
    frames, labels = (len(list(stored.glob(f"studies/{below}*.png"))) for below in ("", "labels/final/"))
    store, records = Store(stored / "studies"), read_catalogue(stored / "studies").records
    assert (len(store.records()), len(store.labels().names())) == (frames, labels)
    assert (len(records), sum(bool(record.mask) for record in records)) == (frames, labels)
    assert labels >= 3


@pytest.mark.parametrize("bundle", TINY)
def test_an_unfinished_run_can_be_given_to_init_and_resumes(stored, bundle, tmp_path):
    unfinished = stored / "unfinished" / bundle
    assert train(**tiny(bundle, stored / "data", tmp_path, init=unfinished)).training["settings"]["fine_tuned"]
    steps = []
    run = train(**tiny(bundle, stored / "data", unfinished, resume=True), on_progress=steps.append)
    assert len(steps) + 2 == run.training["steps"] == open_run(stored / "finished" / bundle).training["steps"]


@pytest.mark.parametrize("bundle", TINY)
def test_a_copy_of_a_released_bundle_still_trains(stored, bundle, tmp_path):
    settings = tiny(bundle, stored / "data", tmp_path, max_steps=3) | {"bundle": str(stored / "bundles" / bundle)}
    assert train(**settings).training["bundle"] == bundle
