import re
import shutil

import numpy as np
import pytest

from monai_surg.data import check_data, read_catalogue
from monai_surg.data.unlabelled import read_unlabelled
from monai_surg.errors import UserError
from tests import exports, tool_exports
from tests.exports import KEYS, picture, save, text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xml", "<annotation><object><polygon/></object></annotation>", "VOC's or LabelMe's XML. Export it as COCO"),
        ("a.json", {"image": {"image_id": 1, "file_name": "a.png"}, "annotations": []}, "SAM's JSON"),
        ("via.json", {"a.png1": {"regions": [{"shape_attributes": {}}]}}, "VGG Image Annotator"),
        (
            "min.json",
            [{"image": "a.png", "annotation_id": 3, "created_at": ""}],
            "JSON-MIN. Export the project as JSON",
        ),
        ("default.json", {"dm_format_version": "1.0", "categories": {}, "items": []}, "Datumaro"),
        ("out.json", [{"image_id": 1, "category_id": 1, "segmentation": []}], "COCO results"),
        ("task-1-annotation-1-by-1-tag-liver-0.png", "", "brush layers"),
        ("a.txt", "0 0.1 0.1 0.5 0.1 0.5 0.5", "YOLO's text.*in labels/"),
        ("a.npy", "", "an array. Save each frame's mask as a PNG"),
        ("export.zip", "", "an archive. Unpack it"),
        ("project.json", "", "project.json is not valid JSON"),
        ("a.outline", "", "a.outline.*If those files hold annotations"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, name, content, message):
    save(tmp_path / "case1/a.png", picture(0))
    text(tmp_path / "case1" / name, content)
    with pytest.raises(UserError, match=message):
        read_catalogue(tmp_path)


def test_a_folder_of_masks_under_another_name(tmp_path):
    (exports.plain(tmp_path) / "masks").rename(tmp_path / "Umrisse")
    with pytest.raises(UserError, match=r"Umrisse seems to hold the masks of .*images.*Rename them masks"):
        read_catalogue(tmp_path)
    (tmp_path / "Umrisse").rename(tmp_path / "masks")
    assert len(read_catalogue(tmp_path).records) == len(KEYS)


def test_two_patients_folders_are_not_taken_for_frames_and_masks(tmp_path):
    for seed, name in enumerate(("ward", "theatre")):
        save(tmp_path / name / "0.png", picture(seed))
    with pytest.raises(UserError, match="has no masks"):
        read_catalogue(tmp_path)


def test_a_data_set_further_down_is_pointed_out(tmp_path):
    tool_exports.yolo(tmp_path / "export")
    text(tmp_path / "notes.txt", "")
    with pytest.raises(UserError, match="export is in the yolo layout"):
        read_catalogue(tmp_path)


def test_every_file_is_read_or_counted(tmp_path):
    exports.plain(tmp_path)
    assert not [note for note in read_catalogue(tmp_path).notes if "passed over" in note]
    shutil.copytree(tmp_path / "images/video01", tmp_path / "more")
    text(tmp_path / "images/video01/f9.heic", "")
    text(tmp_path / "images/video01/1.2.840.5", " " * 128 + "DICM")
    text(tmp_path / "images/video01/op.rec", "")
    notes = "\n".join(read_catalogue(tmp_path).notes)
    for expected in (
        "2 file(s), more/f0.png, more/f1.png",
        "Save it as PNG",
        "Add .dcm",
        "1 file(s), images/video01/op.rec",
    ):
        assert expected in notes


def test_a_frame_that_a_list_leaves_out_is_counted(tmp_path):
    save(exports.coco_json(tmp_path) / "images/default/video01/f7.png", picture(7))
    assert any("1 file(s), images/default/video01/f7.png" in note for note in read_catalogue(tmp_path).notes)


def test_frames_inside_a_file_are_counted(tmp_path):
    exports.plain(tmp_path)
    exports.dicom(tmp_path / "images/video04.dcm", np.stack([picture(9)] * 30))
    path = tool_exports.video(tmp_path / "images/video05.avi", [picture(n) for n in range(10, 50)])
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    notes = "\n".join(read_catalogue(tmp_path).notes)
    assert re.search(r"video05\.avi is damaged or cut short: about 2\d frame", notes)
    assert re.search(r"28 frame\(s\) without masks in .*video04\.dcm", notes)


def test_other_files_among_raw_videos_are_counted(tmp_path):
    text(tmp_path / "raw/op.rec", "")
    with pytest.raises(UserError, match=r"holds no videos.*op\.rec"):
        read_unlabelled(tmp_path / "raw")
    save(tmp_path / "raw/case9/a.png", picture(9))
    notes = check_data(exports.plain(tmp_path / "data"), unlabelled=tmp_path / "raw")["notes"]
    assert any("1 file(s), op.rec" in note for note in notes)
