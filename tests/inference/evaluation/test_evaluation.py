import csv
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

from monai_surg.data import Annotation, Record, read_catalogue
from monai_surg.data.patients.names import pseudonyms
from monai_surg.errors import UserError
from monai_surg.files import write_json
from monai_surg.inference import ModelSpec, Predictor, Run, Scores, evaluate
from monai_surg.inference.evaluation.cohort import choose_cohort
from monai_surg.inference.evaluation.mask_folder import MaskFolder
from monai_surg.inference.evaluation.scores import from_tags
from monai_surg.media.images import write_image

SHAPE = (48, 64)
VALUES = {0: "background", 1: "Cystic Duct", 2: "cystic_artery", 3: "liver", 255: None}


def columns(*spans):
    """A label map of (start, stop, value) bands of columns."""
    labels = np.zeros(SHAPE, np.uint8)
    for start, stop, value in spans:
        labels[:, start:stop] = value
    return labels


def record(folder, name, predicted, true, covers=("Cystic Duct", "cystic_artery", "liver")):
    """A frame whose red channel spells out what `reader` predicts for it."""
    write_image(folder / "images" / f"{name}.png", np.stack([predicted, *np.full((2, *SHAPE), 120, np.uint8)]))
    write_image(folder / "truth" / f"{name}.png", true)
    mask = Annotation(folder / "truth" / f"{name}.png", VALUES, covers)
    return Record(name, name.split("/")[0], folder / "images" / f"{name}.png", mask=mask)


def reader(*classes, parts=None):
    def runtime(pixels):
        return np.moveaxis(np.eye(len(classes) + 1, dtype=np.float32)[pixels[:, 0]], -1, 1).copy()

    return Predictor(runtime, ModelSpec(classes, SHAPE, parts))


@pytest.fixture
def scores(tmp_path):
    """One patient has a hit, a false alarm, a miss and an empty frame. The other has a Dice of 0.8."""
    found, true, empty = columns((0, 20, 1)), columns((0, 20, 3)), columns()
    pairs = [(found, true), (found, empty), (empty, true), (empty, empty)]
    records = [record(tmp_path, f"=Jane Roe/{index}", *pair) for index, pair in enumerate(pairs)]
    records.append(record(tmp_path, "b/0", columns((0, 40, 1)), columns((0, 20, 3), (30, 40, 255))))
    return evaluate(reader("Liver", "spleen"), records)


def test_means_are_over_patients_and_counts_are_pooled(scores):
    summary = scores.summary()
    liver = summary["classes"]["Liver"]
    spread = {"sd": (0.8 - 1 / 3) / 2**0.5, "low": 0, "high": 1}  # two patients say next to nothing
    assert liver["dice"] == pytest.approx({"mean": 17 / 30, "median": 17 / 30, "worst": 1 / 3, **spread})
    assert liver["hd95"]["worst"] == pytest.approx(2 * 80 / 3)
    assert (liver["iou"], liver["iou_band"]) == pytest.approx((40 / 90, 40 / 89))
    assert liver["undefined_frames"] == 1
    assert scores.patients["presence_f1"][0] == 0.5
    assert summary["classes"]["spleen"] is None
    assert scores.flat()["dice"] == scores.flat()["Liver/dice"] == pytest.approx(17 / 30)


def test_what_is_shared_holds_no_name_and_no_nan(scores):
    assert "Roe" not in json.dumps([scores.summary(), scores.flat(), scores.shareable()], allow_nan=False)
    assert from_tags({"other": "tag", **scores.tags()}) == scores.shareable()


def test_saving_keeps_the_scores_and_writes_no_formula(scores, tmp_path):
    scores.save(tmp_path / "out")
    loaded = Scores.load(tmp_path / "out")
    assert loaded.summary() == scores.summary()
    assert loaded.patients["masks"].tolist() == scores.patients["masks"].tolist()
    with (tmp_path / "out" / "patients.csv").open() as file:
        assert [row["patient"] for row in csv.DictReader(file)] == ["'=Jane Roe", "b"]


def test_a_merged_output_scores_as_the_union_of_two(tmp_path):
    true = columns((0, 10, 1), (10, 20, 2))
    merged = evaluate(
        reader("both", parts={"both": ("cystic_duct", "cystic_artery")}),
        [record(tmp_path, "a/0", columns((0, 10, 1)), true)],
    ).flat()
    apart = evaluate(
        reader("cystic_duct", "cystic artery"), [record(tmp_path, "a/1", columns((0, 10, 2)), true)]
    ).flat()
    for flat, name in ((merged, "both"), (apart, "cystic_duct_and_cystic_artery")):
        assert (flat[f"{name}/iou"], flat[f"{name}/presence_recall"]) == (0.5, 0.5)
    assert apart["dice"] == 0  # the union is not one of the model's classes
    assert all(re.fullmatch(r"[\w/]+", key) for key in apart)


def test_a_class_is_not_scored_where_it_was_not_annotated(tmp_path):
    predicted, true = columns((0, 10, 1), (30, 40, 2)), columns((0, 10, 3))
    only_liver = record(tmp_path, "a/0", predicted, true, covers=("liver",))
    assert evaluate(reader("liver", "cystic_duct"), [only_liver]).frames["class"].tolist() == ["liver"]
    with pytest.raises(UserError, match="finds spleen, but the masks outline liver"):
        evaluate(reader("spleen"), [only_liver])


class TestMaskFolder:
    @pytest.fixture
    def records(self, tmp_path):
        return [record(tmp_path, f"{patient}/f", columns(), columns((0, 20, 3))) for patient in "ab"]

    def write(self, folder, pattern, mask):
        for patient in "ab":
            write_image(folder / pattern.format(patient), mask)

    @pytest.mark.parametrize("pattern", ["masks/{}/f.png", "{}/f.PNG", "masks/images/{}/f.png"])
    def test_masks_are_found_by_the_end_of_the_path(self, tmp_path, records, pattern):
        self.write(tmp_path / "out", pattern, columns((0, 30, 7)))
        write_json(tmp_path / "out" / "classes.json", {"background": 0, "Liver": 7})
        assert MaskFolder(tmp_path / "out", records).evaluate(records).flat()["dice"] == pytest.approx(0.8)

    def test_the_masks_of_a_video(self, tmp_path, records):
        frames = [replace(r, name=f"{r.patient}/x", image=tmp_path / f"{r.patient}.mp4", frame=12) for r in records]
        self.write(tmp_path / "out", "{}/masks/000012.png", columns((0, 30, 1)))
        assert MaskFolder(tmp_path / "out", frames, ["liver"]).evaluate(frames).flat()["dice"] == pytest.approx(0.8)

    def test_black_and_white_masks_need_their_class(self, tmp_path, records):
        self.write(tmp_path / "out", "{}/f.png", columns((0, 20, 255)))
        assert MaskFolder(tmp_path / "out", records, ["liver"]).evaluate(records).flat()["dice"] == 1
        with pytest.raises(UserError, match="--classes"):
            MaskFolder(tmp_path / "out", records).evaluate(records)

    @pytest.mark.parametrize(
        ("pattern", "mask", "message"),
        [
            ("a/f.png", columns(), "has no mask for"),
            ("f.png", columns(), "could belong to a/f or b/f"),
            ("{}/f.png", columns((0, 5, 9)), "names no class: .*9"),
            ("{}/f.png", columns().T, r"out/a/f.png is 48x64"),
        ],
    )
    def test_bad_folders(self, tmp_path, records, pattern, mask, message):
        self.write(tmp_path / "out", pattern, mask)
        with pytest.raises(UserError, match=message):
            MaskFolder(tmp_path / "out", records).evaluate(records)


class TestCohort:
    def run(self, folder, selected=False, **roles):
        patients = {role: list(pseudonyms(f"patient0{n}" for n in numbers).values()) for role, numbers in roles.items()}
        return Run(folder, ModelSpec(("liver",), SHAPE), {"patients": patients, "selected_on_validation": selected})

    def patients(self, cohort):
        return "".join(sorted({record.patient[-1] for record in cohort.records}))

    @pytest.mark.parametrize(
        ("split", "expected"), [(None, "3"), ("val", "2"), ("train", "01"), ("unseen", "234"), ("all", "01234")]
    )
    def test_the_runs_own_split_decides(self, dataset, tmp_path, split, expected):
        cohort = choose_cohort(read_catalogue(dataset), self.run(tmp_path, train="01", val="2", test="3"), split)
        assert self.patients(cohort) == expected
        assert ("NOT HELD OUT" in " ".join(cohort.caveats)) == ("0" in expected)

    def test_it_overrules_the_datas_split_and_admits_selection(self, dataset, tmp_path):
        catalogue = read_catalogue(dataset)
        records = [replace(r, split="val" if r.patient == "patient00" else "train") for r in catalogue.records]
        cohort = choose_cohort(replace(catalogue, records=records), self.run(tmp_path, True, train="0123", val="4"))
        assert self.patients(cohort) == "4"
        assert "no test set" in cohort.notes[-1] and "checkpoint was chosen" in cohort.caveats[0]

    def test_new_data_is_scored_whole(self, dataset, tmp_path):
        assert self.patients(choose_cohort(read_catalogue(dataset), self.run(tmp_path, train="78", val="9"))) == "01234"

    def test_training_patients_alone_are_refused(self, dataset, tmp_path):
        with pytest.raises(UserError, match="trained on every patient"):
            choose_cohort(read_catalogue(dataset), self.run(tmp_path, train="01234"))

    def test_a_renamed_training_patient_is_recognised(self, dataset, tmp_path):
        copy = shutil.copy(dataset / "images" / "patient01" / "frame_0002.png", tmp_path / "old.png")
        write_json(tmp_path / "private" / "datalist.json", {"training": [{"patient": "other", "image": copy}]})
        assert self.patients(choose_cohort(read_catalogue(dataset), self.run(tmp_path))) == "0234"
