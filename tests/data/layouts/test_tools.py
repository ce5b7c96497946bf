"""Label Studio, LabelMe, YOLO, Roboflow and nnU-Net, beyond what `test_every_layout` shows."""

import base64
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from monai_surg.data import read_catalogue
from monai_surg.data.outlines import read_outlines
from monai_surg.errors import UserError
from tests import exports, tool_exports
from tests.exports import KEYS, labels_of, picture, save, text, truth


@given(arrays(bool, st.tuples(st.integers(1, 9), st.integers(1, 40))), st.booleans())
def test_any_brush_is_unpacked(region, literal):
    outline = {"brush": base64.b64encode(bytes(tool_exports.brush(region, literal))).decode()}
    np.testing.assert_array_equal(read_outlines(Path(), {"shape": region.shape, "outlines": [(1, outline)]}), region)


@given(st.binary(max_size=30))
def test_a_damaged_brush_is_refused(tail):
    outline = {"brush": base64.b64encode((4 * 3000 * 4000).to_bytes(4) + tail).decode()}
    with pytest.raises(UserError, match="cannot be drawn"):
        read_outlines(Path(), {"shape": (3000, 4000), "outlines": [(1, outline)]})


def studio(root, change):
    tasks = tool_exports.label_studio_tasks()
    change(tasks)
    return text(next(tool_exports.label_studio(root).glob("*.json")), tasks)


def test_label_studio_reads_one_annotation_and_no_prediction(tmp_path):
    def change(tasks):
        first, second, third = (task["annotations"][0] for task in tasks[:3])
        tasks[0]["annotations"] = [third | {"updated_at": "2026-03-01"}, first, second | {"was_cancelled": True}]
        tasks[1]["annotations"] = [second | {"ground_truth": True}, third | {"updated_at": "2026-03-01"}]
        tasks[2] |= {"annotations": [], "predictions": [third]}

    catalogue = read_catalogue(studio(tmp_path, change))
    np.testing.assert_array_equal(labels_of(catalogue)[:2], [truth(KEYS[2]), truth(KEYS[1])])
    assert catalogue.records[2].mask is None
    assert "2 task(s) have several annotations" in catalogue.notes[0]


def test_label_studio_finds_local_files_and_asks_for_missing_ones(tmp_path):
    address = "/data/local-files/?d=study%20one/video01/a.png"
    path = studio(tmp_path, lambda tasks: tasks[0]["data"].update(image=address))
    save(tmp_path / "video02/a.png", picture(8))
    with pytest.raises(UserError, match=r"study one/video01/a\.png.*copy them"):
        read_catalogue(path)
    image = save(tmp_path / "video01/a.png", picture(9))
    assert image in [record.image for record in read_catalogue(path).records if record.mask]


def test_labelme_circles_boxes_and_frames_without_a_file(tmp_path):
    shapes = [
        {"label": "liver", "shape_type": "circle", "points": [[20, 18], [26, 26]]},
        {"label": "__ignore__", "points": [[0, 0], [4, 0], [4, 2], [0, 2]]},
        {"label": "tool", "shape_type": "rectangle", "points": [[0, 0], [9, 9]]},
    ]
    text(tmp_path / "case1/a.json", {"shapes": shapes, "imagePath": "its name before.png"})
    save(tmp_path / "case1/b.png", picture(1))
    with pytest.raises(UserError, match="beside its JSON file"):
        read_catalogue(tmp_path)
    save(tmp_path / "case1/a.png", picture(0))
    catalogue = read_catalogue(tmp_path)
    (labels,) = labels_of(catalogue, "liver")
    assert (catalogue.classes, len(catalogue.records), (labels == 255).sum()) == (("liver",), 2, 15)
    assert (labels == 1).sum() == pytest.approx(np.pi * 10.5**2, rel=0.03)


@pytest.mark.parametrize(
    ("write", "name", "content", "message"),
    [
        (tool_exports.labelme, "annotations/video01/f0.json", "", "not valid JSON"),
        (
            tool_exports.labelme,
            "annotations/video01/f0.json",
            {"shapes": [{"label": "a", "points": [], "shape_type": "blob"}]},
            "'blob'",
        ),
        (tool_exports.yolo, "data.yaml", "", "names no class"),
        (tool_exports.roboflow_masks, "train/_classes.csv", "Pixel Value\n0\n1", "no header"),
    ],
)
def test_a_damaged_file_is_not_passed_over(tmp_path, write, name, content, message):
    text(write(tmp_path) / name, content)
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read_catalogue(tmp_path)


def test_masks_win_over_the_shapes_that_they_were_made_from(tmp_path):
    catalogue = read_catalogue(tool_exports.labelme(exports.plain(tmp_path)))
    assert catalogue.layout == "plain folders"
    assert any("layout=labelme" in note for note in catalogue.notes)
    assert read_catalogue(tmp_path, layout="labelme").layout == "LabelMe"


@pytest.fixture
def yolo(tmp_path):
    return next((tool_exports.yolo(tmp_path) / "train/labels").glob("video01_f0*"))


def test_a_yolo_frame_without_labels_needs_an_answer(tmp_path, yolo):
    yolo.unlink()
    with pytest.raises(UserError, match="1 of the 6 masks"):
        read_catalogue(tmp_path)
    assert not labels_of(read_catalogue(tmp_path, empty_masks="absent"))[0].any()


@pytest.mark.parametrize(
    "line", ["0 3 2 34 2 34 22", "0 0,1 0,1 0,5 0,1 0,5 0,5", "0 .1 .1 .5 .1 .5 .5 .9", "0 nan 0 0 0"]
)
def test_a_wrong_yolo_line_is_named(tmp_path, yolo, line):
    text(yolo, f"\n{line}")
    with pytest.raises(UserError, match=r"\.txt, line 2 is not"):
        read_catalogue(tmp_path)


def test_yolo_classes_and_splits_come_from_the_yaml(tmp_path, yolo):
    text(yolo, "2 .1 .1 .5 .1 .5 .5")
    with pytest.raises(UserError, match=r"class 2, which has no name.*data\.yaml"):
        read_catalogue(tmp_path)
    text(tmp_path / "val.txt", "".join(f"./train/images/{p.name}\n" for p in tmp_path.glob("train/images/video02*")))
    text(tmp_path / "data.yaml", "val: val.txt\ntest: valid/images\nnames:\n  0: liver\n  1: gallbladder\n  2: no\n")
    catalogue = read_catalogue(tmp_path)
    assert catalogue.classes == ("liver", "gallbladder", "no")
    assert [record.split for record in catalogue.records[::2]] == ["train", "val", "test"]


@pytest.mark.parametrize(
    ("content", "message"),
    [("names: " + "[" * 9000, "32 deep"), ("a: &a [b]\nnames: [" + "*a, " * 99, "32 deep"), ("#" * 300_000, "256 KiB")],
    ids=range(3),
)
def test_limits_on_yaml(tmp_path, yolo, content, message):
    text(tmp_path / "data.yaml", content)
    with pytest.raises(UserError, match=message):
        read_catalogue(tmp_path)


def test_yolo_exports_in_one_folder_keep_their_own_numbering(tmp_path):
    for case, names in (("case1", "liver\nfat"), ("case2", "fat\nliver")):
        text(tmp_path / case / "classes.txt", names)
        save(tmp_path / case / "images/a.png", picture(0))
        text(tmp_path / case / "labels/a.txt", "0 0 0 1 0 1 1 0 1")
    assert [labels.mean() for labels in labels_of(read_catalogue(tmp_path), "liver,fat")] == [1, 2]


def test_coco_from_a_tool_whose_own_format_is_not_read(tmp_path):
    document = exports.coco_document() | {"info": {"url": "https://darwin.v7labs.com"}}
    text(exports.coco_json(tmp_path) / "annotations/instances_default.json", document)
    assert read_catalogue(tmp_path).layout == "COCO"


def test_roboflows_table_names_a_class_that_no_mask_shows(tmp_path):
    for path in tool_exports.roboflow_masks(tmp_path).rglob("*_mask.png"):
        save(path, (truth(KEYS[0]) > 0).astype(np.uint8))
    assert not labels_of(read_catalogue(tmp_path, classes="gallbladder"), "gallbladder")[0].any()
    text(tmp_path / "valid/_classes.csv", "Pixel Value, Class\n0, background\n1, gallbladder")
    with pytest.raises(UserError, match="number the classes differently"):
        read_catalogue(tmp_path)


def test_roboflows_project_is_no_class(tmp_path):
    document = exports.coco_document()
    document["categories"] = [category | {"supercategory": "organs"} for category in document["categories"]]
    document["categories"].insert(0, {"id": 0, "name": "organs", "supercategory": "none"})
    text(exports.coco_json(tmp_path) / "annotations/instances_default.json", document)
    assert read_catalogue(tmp_path).classes == exports.CLASSES


def test_nnunet_regions_and_channels(tmp_path):
    tmp_path /= "Dataset007_Liver"
    path = tool_exports.nnunet(tmp_path) / "dataset.json"
    assert read_catalogue(text(tmp_path.parent / "notes.txt", "").parent).layout == "nnU-Net"
    text(path, json.loads(path.read_text()) | {"labels": {"background": 0, "organs": [1, 2, 3], "gallbladder": [2]}})
    with pytest.raises(UserError, match=r"'organs' a region.*classes\.json"):
        read_catalogue(tmp_path)
    exports.classes_json(tmp_path)
    assert [record.split for record in read_catalogue(tmp_path).records[::2]] == [None, None, "test"]
    shutil.copy(tmp_path / "imagesTr/video01_0_0000.png", tmp_path / "imagesTr/video01_0_0001.png")
    with pytest.raises(UserError, match=r"one RGB file, video01_0_0000\.png"):
        read_catalogue(tmp_path)


def test_endovis_test_sequences_are_other_patients(tmp_path):
    for number, folder in enumerate(("miccai_challenge_release_1", "test_data")):
        save(tmp_path / folder / "seq_1/left_frames/frame000.png", picture(number))
        save(tmp_path / folder / "seq_1/labels/frame000.png", np.full_like(picture(0), (24, 55, 125)))
    catalogue = read_catalogue(tmp_path)
    assert [(record.patient, record.split) for record in catalogue.records] == [("seq_1", None), ("test_seq_1", "test")]
    assert labels_of(catalogue, "covered kidney")[0].all()
