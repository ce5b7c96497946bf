"""The rankings here are scripted: they test the page and the analysis, and say nothing of any model."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from monai_surg import inference
from monai_surg.data import read_catalogue
from monai_surg.data.patients.names import pseudonyms
from monai_surg.errors import UserError
from monai_surg.files import read_json, write_json
from monai_surg.inference import ModelSpec, Predictor, Run
from monai_surg.inference.evaluation.evaluator import best_thresholds
from monai_surg.studies import Ranking, prepare_ranking
from tests.reports.pages import unexplained_columns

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
    ranking.report().save(tmp_path)
    assert len(pd.read_csv(tmp_path / "results.csv")) == 3 * 4
    assert set(pd.read_csv(tmp_path / "details.csv")["rater"]) == {f"'{RATER}", "b"}
    assert "<img src=x" not in (tmp_path / "report.html").read_text() and not unexplained_columns(tmp_path)


def test_bad_files(folder, tmp_path):
    good = answers(folder, tmp_path / "a.json", "Ann", (1, 2, 3))
    with pytest.raises(UserError, match="both by ann"):
        Ranking(folder, [good, answers(folder, tmp_path / "b.json", "ann", (3, 2, 1))])
    with pytest.raises(UserError, match="was changed"):
        Ranking(folder, [answers(folder, tmp_path / "c.json", "c", (1, 2, 7))])
    write_json(good, read_json(good) | {"study": "0"})
    with pytest.raises(UserError, match="another ranking page"):
        Ranking(folder, [good])


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


class Rater:
    """The page in a fresh browser profile, with a rater's name typed in."""

    def __init__(self, browser, folder, name, **device):
        self.page, self.faults = browser.new_page(**device), []
        self.page.on("pageerror", self.faults.append)
        self.page.on("dialog", self.faults.append)
        self.page.clock.install()
        self.page.goto((folder / "rank.html").as_uri())
        self.sign_in(name)
        key = read_json(folder / "private" / "key.json")["items"]
        items = json.loads(self.page.text_content("#content"))["items"]
        self.model_of = {o["src"]: key[item["id"]]["models"][o["id"]] for item in items for o in item["options"]}

    def sign_in(self, name):
        self.page.fill("#name", name)
        self.page.press("#name", "Enter")

    def position(self, model):
        shown = self.page.eval_on_selector_all("#options img", "images => images.map(image => image.src)")
        return [self.model_of[source] for source in shown].index(model)

    def overlay(self, model):
        return self.page.locator("#options button").nth(self.position(model))

    def press(self, *keys):
        for name in keys:
            self.page.keyboard.press(str(self.position(name) + 1) if name in NAMES else name)


def test_ranking_by_mouse_and_keyboard_with_a_skipped_frame_and_a_changed_mind(browser, folder, tmp_path):
    rater = Rater(browser, folder, RATER)
    page = rater.page
    rater.press(NAMES[2], NAMES[0], "Backspace", "Backspace", NAMES[1], NAMES[0])
    page.dblclick("#next")
    assert page.inner_text("#skipped") == "Frame 2 is not ranked yet."
    for model in (NAMES[0], NAMES[2], NAMES[1]):
        rater.overlay(model).click()
    rater.overlay(NAMES[0]).dblclick()
    assert [rater.overlay(model).locator(".place").inner_text() for model in NAMES] == ["2nd", "✓ Best", "3rd"]
    assert page.locator("#options .best").count() == 1
    rater.press("Enter", NAMES[1], "=", "d")
    assert page.inner_text("#missing") == "Frame 2 is not ranked yet." and not page.is_visible("#done")
    page.click("#finish")
    assert page.inner_text("#status").startswith("Frame 2 of 4, 3 ranked.")
    rater.press(NAMES[1], NAMES[0])
    assert page.is_visible("#done")
    with page.expect_download() as download:
        rater.press("d")
    download.value.save_as(tmp_path / "saved.json")
    assert page.is_visible("#name") and not rater.faults
    assert Ranking(folder, [tmp_path / "saved.json"]).ranks.mean().tolist() == [2.125, 1, 2.875]


def test_an_upright_tablet_fits_a_finger_and_asks_who_is_rating(browser, folder):
    rater = Rater(browser, folder, "Ann", viewport={"width": 768, "height": 1024}, has_touch=True, is_mobile=True)
    page = rater.page
    pictures = [each.bounding_box() for each in page.locator("#options button").all()]
    assert len({box["x"] for box in pictures}) == 1 and pictures[0]["width"] > 768 / 2
    for box in (each.bounding_box() for each in page.locator("main button:visible").all()):
        assert box["height"] >= 44 and box["y"] + box["height"] <= 1024 and box["x"] + box["width"] <= 768
    assert not page.locator("kbd:visible").count() and "overlay of the liver" in page.inner_text("#question")
    rater.overlay(NAMES[0]).tap()
    page.tap("#tie")
    page.wait_for_selector("#status:has-text('1 ranked')")  # a tap's click comes a moment after the finger lifts

    page.reload()
    assert not page.is_visible("main") and page.input_value("#name") == ""
    rater.sign_in("Bo")
    assert "0 ranked" in page.inner_text("#status")
    page.clock.fast_forward("11:00")
    page.tap("text=I am Ann (1 of 4 ranked)")
    page.wait_for_selector("#status:has-text('1 ranked')")
    assert rater.overlay(NAMES[0]).locator(".place").inner_text() == "✓ Best" and not rater.faults


def test_the_tuned_threshold_is_the_best_of_those_tried(dataset):
    records = [record for record in read_catalogue(dataset).records if record.mask][:4]
    predictor = dark_finder(35.0)
    best = best_thresholds(predictor, records)["iou"]

    def iou(threshold):
        spec = ModelSpec(("liver",), (36, 64), threshold=threshold)
        return inference.evaluate(Predictor(predictor.runtime, spec), records).flat()["liver/iou"]

    assert best < 0.5 and iou(best) >= max(map(iou, (0.01, 0.1, 0.3, 0.5)))
