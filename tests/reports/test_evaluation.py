import base64
import json
import re
import shutil

import cv2
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

from monai_surg.cli.main import app
from monai_surg.data.patients.names import pseudonyms
from monai_surg.data.synthetic import draw_scene
from monai_surg.files import read_json, write_json
from monai_surg.inference import Scores
from monai_surg.media.images import write_image
from tests.reports.pages import text_of, unexplained_columns

SHAPE = (96, 192)
WIDTHS = {"Ann Roe": 38, "Bo Doe": 36, "Cy Poe": 34, "Di Moe": 32}  # of the second masks, where the first have 40


def run(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def stripe(width, value=1):
    mask = np.zeros(SHAPE, np.uint8)
    mask[30:60, 70 : 70 + width] = value
    return mask


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Four patients with three frames of one scene each and white text beside the picture, and second masks."""
    root = tmp_path_factory.mktemp("scores")
    for index, (patient, width) in enumerate(WIDTHS.items()):
        for frame in range(3):
            picture = np.zeros((3, *SHAPE), np.uint8)
            picture[:, :, 32:160] = np.clip(draw_scene(index, 0, (96, 128))[0], 30, 250) + frame
            picture[:, 4:8, 4:20:2] = 255
            write_image(root / "data" / "images" / patient / f"{frame}.png", picture)
            write_image(root / "data" / "masks" / patient / f"{frame}.png", stripe(40))
            write_image(root / "second" / patient / f"{frame}.png", stripe(width))
    for folder in ("data", "second"):
        write_json(root / folder / "classes.json", {"0": "background", "1": "liver"})
    result = run("evaluate", "--masks", root / "second", root / "data", "--split", "all", "--out", root / "a", "--json")
    assert result.exit_code == 0, result.exception
    (root / "figures.json").write_text(result.stdout)
    return root


def test_every_score_has_its_spread_and_interval(root):
    dice = np.array([2 * width / (40 + width) for width in WIDTHS.values()])
    figures = read_json(root / "figures.json")
    liver = figures["classes"]["liver"]
    low, high = stats.t.interval(0.95, 3, dice.mean(), stats.sem(dice))
    assert (figures["dice"], figures["dice_sd"]) == pytest.approx((dice.mean(), dice.std(ddof=1)))
    assert figures["dice_high"] == pytest.approx(high) and low - 0.06 < figures["dice_low"] < low
    assert liver["dice"]["low"] == pytest.approx(figures["dice_low"])
    assert liver["recall"] == 35 / 40 and liver["recall_sd"] == pytest.approx(np.std([38, 36, 34, 32], ddof=1) / 40)
    assert liver["recall_low"] < 35 / 40 < liver["recall_high"]
    assert all(liver[score]["low"] < liver[score]["mean"] < liver[score]["high"] for score in ("nsd", "hd95"))
    table = pd.read_csv(root / "a" / "tables" / "dice.csv")
    assert table[["mean", "95% interval high"]].iloc[0].tolist() == pytest.approx([dice.mean(), high], abs=1e-6)


def test_the_report_explains_itself_and_names_nobody(root):
    text, page = text_of(root / "a"), (root / "a" / "report.html").read_text()
    assert not unexplained_columns(root / "a") and "with band" not in text
    assert "Masks second Data data" in text and "on 12 frames of 4 patients" in text and "Roe" not in page
    for name, uri in re.findall(r'href="data:[^,]*,([^"]*)" download="([^"]*)"', page):
        assert next((root / "a").glob(f"*/{uri}")).read_bytes() == base64.b64decode(name)
    assert page.count("Download SVG") == 3 and page.count("Download CSV") == page.count("<table>")
    patients = pd.read_csv(root / "a" / "patients.csv")
    assert dict(zip(patients["patient"], patients["pseudonym"], strict=True)) == pseudonyms(WIDTHS)


def test_the_worst_frames_repeat_no_scene_and_show_no_surround(root):
    page = (root / "a" / "report.html").read_text()
    shown = re.findall(r'src="data:image/jpeg;base64,([^"]*)" alt="[^"]*Patient (p-\w+)', page)
    assert [patient for _, patient in shown] == [pseudonyms(WIDTHS)[name] for name in reversed(WIDTHS)]
    for jpeg, _ in shown:
        assert cv2.imdecode(np.frombuffer(base64.b64decode(jpeg), np.uint8), cv2.IMREAD_COLOR)[:, :24].max() < 20


def test_a_comparison_opens_with_a_sentence_and_explains_its_interval(root, tmp_path):
    run("evaluate", "--masks", root / "data" / "masks", root / "data", "--split", "all", "--out", tmp_path / "b")
    result = run("compare", root / "a", tmp_path / "b", "--out", tmp_path / "c")
    assert result.stdout.startswith("b scored higher than a on all 4 patients, which is too few to conclude")
    assert "p cannot fall below 0.12" in result.stdout and "An interval excludes zero although" in result.stdout
    assert not unexplained_columns(tmp_path / "c")
    assert run("compare", root / "a", tmp_path / "b", "--metric", "hd95").stdout.startswith("b had a lower HD95 than a")


def test_scores_without_nsd_open_and_compare(root, tmp_path):
    saved = read_json(shutil.copytree(root / "a", tmp_path / "old") / "scores.json")
    del saved["frames"]["nsd"], saved["tolerance"]
    write_json(tmp_path / "old" / "scores.json", saved)
    assert Scores.load(tmp_path / "old").summary()["classes"]["liver"]["nsd"]["mean"] is None
    assert "did equally well on all 4" in run("compare", root / "a", tmp_path / "old").stdout
    assert "no NSD at one tolerance" in str(run("compare", root / "a", tmp_path / "old", "--metric", "nsd").exception)


@pytest.mark.parametrize("first", ["data", "data/masks"])
def test_two_annotators_get_the_scores_that_a_model_would(root, tmp_path, first):
    result = run("agreement", root / first, root / "second", "--json", "--out", tmp_path)
    assert json.loads(result.stdout)["classes"] == read_json(root / "figures.json")["classes"]
    assert "By the second only" in text_of(tmp_path) and not unexplained_columns(tmp_path)


def test_agreement_counts_only_the_frames_and_pixels_that_both_labelled(root, tmp_path):
    mask = stripe(20, 2)
    mask[:, 100:] = 255
    write_image(tmp_path / "Ann Roe" / "1.png", mask)
    write_json(tmp_path / "classes.json", {"1": "fat", "2": "Liver"})
    for pair in ((root / "data", tmp_path), (tmp_path, root / "data")):
        figures = json.loads(run("agreement", *pair, "--json").stdout)
        assert (figures["frames"], len(figures["classes"]), figures["dice"]) == (1, 1, 2 * 20 / (20 + 30))
        assert "(11)" in figures["notes"][-1]
    (tmp_path / "Ann Roe" / "1.png").rename(tmp_path / "1.png")
    assert "Keep the patients' folders" in str(run("agreement", root / "data", tmp_path).exception)


def test_the_methods_come_from_the_runs_record(trained_run, dataset, tmp_path):
    assert run("evaluate", trained_run.folder, dataset, "--out", tmp_path, "--device", "cpu").exit_code == 0
    text = text_of(tmp_path)
    assert "Model liver, trained for 60 steps" in text and trained_run.training["mlflow_run_id"] in text
    methods, cited = text.split(" Methods ")[1].split(" What to cite ")
    assert "U-Net [2]" in methods and "60 steps on 16 labelled frames (optimiser Adam, learning rate 0.01" in methods
    assert "4 frames of 1 patient, the validation set" in methods
    assert "Tarvainen" in cited and "DINOv2" not in cited
