import re
import shutil

import numpy as np
import pytest

from monai_surg.data import read_catalogue
from monai_surg.data.checks.findings import examine
from monai_surg.errors import UserError
from tests import exports, tool_exports
from tests.exports import KEYS, H, W, labels_of, picture, save, text, truth
from tests.tool_exports import cvat_document, cvat_image, cvat_task, cvat_tracks, video

RLE = 'rle="'


def test_a_project_numbers_frames_on_through_its_tasks(tmp_path):
    tool_exports.cvat_project_for_images(tmp_path)
    assert [record.name for record in read_catalogue(tmp_path).records[2:4]] == [
        f"video02/frame_00000{n}" for n in (4, 7)
    ]
    shutil.rmtree(tmp_path / "images")
    with pytest.raises(UserError, match=r"2 frame\(s\) that are not there.*put its video in .*, named video01"):
        read_catalogue(tmp_path)
    for patient in tool_exports.PATIENTS:
        video(tmp_path / f"{patient}.mkv", [picture(n) for n in range(9)])
    found = [(record.image.stem, record.frame) for record in read_catalogue(tmp_path).records if record.mask]
    assert found == [(patient, frame) for patient in tool_exports.PATIENTS for frame in (4, 7)]


def test_a_projects_subsets_are_its_splits(tmp_path):
    records = read_catalogue(tool_exports.cvat_project_for_video(tmp_path)).records
    assert [record.split for record in records[::2]] == ["train", "train", "val"]


def test_frames_that_no_track_crosses_need_an_answer(tmp_path):
    cvat_document(tmp_path / "annotations.xml", cvat_task(1, "case1", size=60), cvat_tracks("video01", (30, 31)))
    video(tmp_path / "recording.mkv", [picture(0)] * 60)
    with pytest.raises(UserError, match=r"58 of the 60 masks.*empty_masks=absent.*empty_masks=unlabelled"):
        read_catalogue(tmp_path)
    assert len(labels_of(read_catalogue(tmp_path, empty_masks="absent"))) == 60
    records = read_catalogue(tmp_path, empty_masks="unlabelled").records
    assert [(r.frame, bool(r.mask)) for r in records] == [(0, False), (25, False), (30, True), (31, True), (50, False)]


def test_two_tasks_on_one_video_are_one_patient(tmp_path):
    for task, name in enumerate(("dissection", "clipping")):
        meta = cvat_task(task, name, start=2 * task, source="case9.mkv")
        cvat_document(tmp_path / name / "annotations.xml", meta, cvat_tracks("video01", (2 * task, 2 * task + 1)))
    video(tmp_path / "case9.mkv", [picture(n) for n in range(4)])
    assert sorted((r.patient, r.frame) for r in read_catalogue(tmp_path).records) == [("case9", n) for n in range(4)]


@pytest.mark.parametrize("layout", ["xml", "masks"])
def test_masks_of_an_anamorphic_video_are_stretched_with_it(tmp_path, layout):
    root = tmp_path / "case1"
    if layout == "xml":
        cvat_document(root / "annotations.xml", cvat_task(1, "case1"), cvat_tracks("video01", (0, 1)))
    else:
        (exports.cvat(tmp_path) / "video01").rename(root)
        shutil.rmtree(root / "JPEGImages")
    video(root / "a.mp4", [picture(0), picture(1)], codec="libx264", pixels="yuv420p", aspect=2)
    catalogue = read_catalogue(root)
    np.testing.assert_array_equal(labels_of(catalogue), [truth(key).repeat(2, axis=1) for key in KEYS[:2]])
    assert examine(catalogue).problems == []


def test_each_task_covers_its_own_labels(tmp_path):
    path = tool_exports.cvat_tasks_for_video(tmp_path) / "export 1/annotations.xml"
    text(path, path.read_text().replace("gallbladder", "fat"))
    covers = [record.mask.covers for record in read_catalogue(tmp_path).records[:4:2]]
    assert covers == [("gallbladder", "liver"), ("fat", "liver")]


def test_two_videos_cannot_share_one_folder_of_frames(tmp_path):
    shutil.copy(tool_exports.cvat_tasks_for_video(tmp_path) / "export 1/annotations.xml", tmp_path / "export 0/b.xml")
    with pytest.raises(UserError, match="could be the frame of both"):
        read_catalogue(tmp_path / "export 0")


def one_image(root, shapes):
    save(root / "images/case1/a.png", picture(0))
    return cvat_document(root / "annotations.xml", "", f'<image id="0" name="case1/a.png">{shapes}</image>')


def test_an_ellipse_is_turned_clockwise(tmp_path):
    path = one_image(tmp_path, '<ellipse label="duct" cx="30" cy="18" rx="16" ry="4" rotation="45.00"/>')
    (labels,) = labels_of(read_catalogue(path), "duct")
    assert labels.sum() == pytest.approx(np.pi * 16 * 4, rel=0.03)
    assert (labels[27, 39], labels[9, 39]) == (1, 0)


def test_a_label_with_only_boxes_is_no_class(tmp_path):
    box = '<box label="tool" xtl="1" ytl="1" xbr="9" ybr="9"/><tag label="phase"/>'
    with pytest.raises(UserError, match="only boxes"):
        read_catalogue(one_image(tmp_path, box))
    catalogue = read_catalogue(one_image(tmp_path, box + '<polygon label="liver" points="0,0;9,0;9,9"/>'))
    assert catalogue.classes == ("liver",)
    assert re.search(r"1 tag.*1 frame\(s\) a class has a box", " ".join(catalogue.notes))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('<!DOCTYPE a [<!ENTITY b "c">]><annotations><version>&b;</version></annotations>', "DOCTYPE"),
        ("<annotations>" + "<a>" * 100_000, "over 32 deep"),
        ("<annotations><image>", "not valid XML"),
        ('<annotations><image id="0"/></annotations>', "lacks 'name'"),
        (f"<annotations>{cvat_image(0, 'case1/a.png', KEYS[0]) * 2}</annotations>", "two images"),
        (f"<annotations>{cvat_image(0, 'case2/a.png', KEYS[0])}</annotations>", "not there.*case2/a.png"),
        ("<annotations>" + cvat_image(0, "case1/a.png", KEYS[0]).replace(RLE, RLE + "9") + "</annotations>", "add up"),
        (
            "<annotations>"
            + cvat_image(0, "case1/a.png", KEYS[0]).replace("<mask", "<box/>" * 5000 + "<mask")
            + "</annotations>",
            "5,000 shapes",
        ),
    ],
    ids=range(8),
)
def test_bad_xml(tmp_path, content, message):
    text(one_image(tmp_path, ""), content)
    with pytest.raises(UserError, match=rf"annotations\.xml.*{message}"):
        labels_of(read_catalogue(tmp_path))


def test_the_limit_on_elements(tmp_path, monkeypatch):
    monkeypatch.setattr("monai_surg.data.reading.documents.MAX_XML_ELEMENTS", 10)
    with pytest.raises(UserError, match="over 10 elements"):
        read_catalogue(tool_exports.cvat_for_images(tmp_path))


def test_the_masks_of_a_whole_project_of_videos_are_refused(tmp_path):
    task = exports.cvat(tmp_path) / "video01"
    for folder in ("JPEGImages", "SegmentationClass"):
        save(task / folder / "frame_000000_1.png", picture(9))
    with pytest.raises(UserError, match=r"whole project of videos.*each task by itself"):
        read_catalogue(task, patient_pattern="^([^_]+)_")


@pytest.mark.parametrize("file", ["labelmap.txt", "classes.json"])
def test_an_unknown_colour_can_be_named(tmp_path, file):
    task = exports.cvat(tmp_path) / "video01"
    save(task / "SegmentationClass/frame_000000.png", np.full((H, W, 3), (1, 2, 3), np.uint8))
    (problem,) = examine(read_catalogue(task)).problems
    line, path = re.search(r"a line like '(.*)' for each to (.*labelmap.txt)", problem).groups()
    assert path == str(task / "labelmap.txt")
    text(task / file, {"name": [1, 2, 3]} if file == "classes.json" else (task / file).read_text() + line)
    assert labels_of(read_catalogue(task), "name")[0].all()
