"""The rankings here are scripted: they test the page and the analysis, and say nothing of any model."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from monai_surg import inference
from monai_surg.data import read_catalogue
from monai_surg.data.patients import pseudonyms
from monai_surg.errors import UserError
from monai_surg.files import read_json, write_json
from monai_surg.inference import ModelSpec, Predictor, Run
from monai_surg.inference.evaluation.evaluator import best_thresholds
from monai_surg.studies import Ranking, prepare_ranking

NAMES = ["secret_narrow", "=secret<b>wide", "secret_all"]
RATER = "=</script><img src=x onerror=alert(1)>"


def dark_finder(level):
    """A model that calls liver whatever is lit and has less green than `level`."""

    def runtime(pixels):
        liver = np.where(pixels[:, 0] > 20, 1 / (1 + np.exp((pixels[:, 1] - level) / 10)), 0).astype(np.float32)
        return np.stack([1 - liver, liver], axis=1)

    return Predictor(runtime, ModelSpec(("liver",), (36, 64)))


@pytest.fixture(scope="module")
def folder(dataset, tmp_path_factory):
    out = tmp_path_factory.mktemp("rank")
    models = dict(zip(NAMES, map(dark_finder, (35.0, 70.0, 200.0)), strict=True))
    training = {"patients": {"train": list(pseudonyms(["patient00"]).values())}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inference, "open_run", lambda run: Run(run, models[run.name].spec, training))
        patch.setattr(inference, "load_predictor", lambda run, **_: models[run.name])
        records = [record for record in read_catalogue(dataset).records if record.mask]
        prepare_ranking([out / name for name in NAMES], records, out, frames=4)
    return out


def answers(folder, path, rater, places):
    key = read_json(folder / "private" / "key.json")
    rankings = {
        item: {option: places[NAMES.index(model)] for option, model in about["models"].items()}
        for item, about in key["items"].items()
    }
    write_json(path, {"format_version": 1, "study": key["study"], "rater": rater, "rankings": rankings})
    return path


def test_the_page_is_blind_and_shows_each_unseen_patient_once(folder):
    page = (folder / "rank.html").read_text()
    assert "secret" not in page and "patient0" not in page
    frames = [item["frame"] for item in read_json(folder / "private" / "key.json")["items"].values()]
    assert sorted(frame.split("/")[0] for frame in frames) == [f"patient0{n}" for n in (1, 2, 3, 4)]


def test_ranks_ties_and_agreement(folder, tmp_path):
    files = [
        answers(folder, tmp_path / "a.json", RATER, (2, 1, 3)),
        answers(folder, tmp_path / "b.json", "b", (1, 1, 2)),
    ]
    ranking = Ranking(folder, files)
    assert ranking.patients.mean().tolist() == [1.75, 1.25, 3]
    assert ranking.agreement == pytest.approx(6.5 / 7)
    assert {difference.conclusion for difference in ranking.differences} == {"too few patients"}
    ranking.save(tmp_path)
    ranking.report().write(tmp_path / "report.html")
    assert len(pd.read_csv(tmp_path / "results.csv")) == 3 * 4
    assert set(pd.read_csv(tmp_path / "details.csv")["rater"]) == {f"'{RATER}", "b"}
    assert "<img src=x" not in (tmp_path / "report.html").read_text()


def test_bad_files(folder, tmp_path):
    good = answers(folder, tmp_path / "a.json", "Ann", (1, 2, 3))
    with pytest.raises(UserError, match="both by ann"):
        Ranking(folder, [good, answers(folder, tmp_path / "b.json", "ann", (3, 2, 1))])
    with pytest.raises(UserError, match="was changed"):
        Ranking(folder, [answers(folder, tmp_path / "c.json", "c", (1, 2, 7))])
    write_json(good, read_json(good) | {"study": "0"})
    with pytest.raises(UserError, match="another ranking page"):
        Ranking(folder, [good])


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_ranking_in_a_browser_by_mouse_and_keyboard_across_a_reload(folder, tmp_path):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        faults = []
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.goto((folder / "rank.html").as_uri())
        page.fill("#name", RATER)
        page.keyboard.press("Enter")

        key = read_json(folder / "private" / "key.json")["items"]
        items = json.loads(page.text_content("#content"))["items"]
        model_of = {o["src"]: key[item["id"]]["models"][o["id"]] for item in items for o in item["options"]}

        def position(model):
            shown = page.eval_on_selector_all("#options img", "images => images.map(image => image.src)")
            return [model_of[source] for source in shown].index(model)

        def press(*keys):
            for name in keys:
                page.keyboard.press(str(position(name) + 1) if name in NAMES else name)

        press(NAMES[1], NAMES[0], "Enter")
        press(NAMES[2], NAMES[0], "Backspace", "Backspace", NAMES[1], NAMES[0], "ArrowRight")
        page.locator("#options button").nth(position(NAMES[1])).click()
        before = page.inner_html("main")
        page.reload()
        assert page.inner_html("main") == before and RATER in page.inner_text("#status")
        page.locator("#options button").nth(position(NAMES[0])).click()
        page.click("#next")
        assert not page.is_visible("#done")
        press(NAMES[1], "=")
        assert page.is_visible("#done")
        with page.expect_download() as download:
            press("d")
        download.value.save_as(tmp_path / "saved.json")
    assert not faults
    assert Ranking(folder, [tmp_path / "saved.json"]).ranks.mean().tolist() == [2.125, 1, 2.875]


def test_the_tuned_threshold_is_the_best_of_those_tried(dataset):
    records = [record for record in read_catalogue(dataset).records if record.mask][:4]
    predictor = dark_finder(35.0)
    best = best_thresholds(predictor, records)["iou"]

    def iou(threshold):
        spec = ModelSpec(("liver",), (36, 64), threshold=threshold)
        return inference.evaluate(Predictor(predictor.runtime, spec), records).flat()["liver/iou"]

    assert best < 0.5 and iou(best) >= max(map(iou, (0.01, 0.1, 0.3, 0.5)))
