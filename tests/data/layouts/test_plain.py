import shutil

import numpy as np
import pytest
from PIL import Image

from monai_surg.data import read_catalogue, read_frame
from monai_surg.data.loading import inspect_catalogue
from monai_surg.errors import UserError
from monai_surg.media.video_writer import write_video
from tests import exports
from tests.exports import KEYS, labels_of, save, text, truth


@pytest.fixture
def root(tmp_path):
    return exports.plain(tmp_path / "data")


def repaint(root, values, keys=KEYS):
    for key in keys:
        save(root / "masks/{}/f{}.png".format(*key), np.array(values, np.uint8)[truth(key)])


@pytest.mark.parametrize("value", [1, 255])
@pytest.mark.parametrize("listed", [None, {"liver": 1}, {"background": 0, "liver": 1}])
def test_a_binary_mask_of_one_class_is_foreground(root, value, listed):
    repaint(root, (0, value, value))
    text(root / "classes.json", listed) if listed else (root / "classes.json").unlink()
    catalogue = read_catalogue(root, classes="liver")
    assert catalogue.classes == ("liver",)
    np.testing.assert_array_equal(labels_of(catalogue, "liver")[0], truth(KEYS[0]) > 0)


@pytest.mark.parametrize("listed", [None, {"liver": 1, "ignore": 255}, {"liver": 255}])
def test_white_is_the_structure_whatever_the_order_of_the_palette(root, listed):
    text(root / "classes.json", listed) if listed else (root / "classes.json").unlink()
    for key in KEYS:
        image = Image.fromarray(((truth(key) > 0) ^ key[1]).astype(np.uint8)).convert("P")
        image.putpalette([255 * key[1]] * 3 + [255 - 255 * key[1]] * 3)
        save(root / "masks/{}/f{}.png".format(*key), image)
    found = labels_of(read_catalogue(root, classes="liver"), "liver")
    np.testing.assert_array_equal(found, [truth(key) > 0 for key in KEYS])


def test_where_255_has_two_readings_both_are_offered(root):
    text(root / "classes.json", {"liver": 1})
    repaint(root, (0, 1, 0))
    repaint(root, (0, 255, 0), KEYS[:1])
    with pytest.raises(UserError, match=r"f0\.png holds 255.*value_255=foreground.*value_255=unlabelled"):
        read_catalogue(root)
    for reading, value in (("foreground", 1), ("unlabelled", 255)):
        found = labels_of(read_catalogue(root, value_255=reading), "liver")[0]
        np.testing.assert_array_equal(found, value * (truth(KEYS[0]) == 1))


def test_255_beside_the_classes_is_unlabelled_and_the_user_is_told(root):
    repaint(root, (255, 1, 2), KEYS[:1])
    catalogue = read_catalogue(root)
    assert labels_of(catalogue)[0][0, 0] == 255
    assert "255 is read as unlabelled" in catalogue.notes[0]


def test_values_without_a_list_get_names(root):
    (root / "classes.json").unlink()
    assert read_catalogue(root).classes == ("class_1", "class_2")
    catalogue = read_catalogue(root, classes="liver", rename="class_1:liver,class_2:gallbladder")
    np.testing.assert_array_equal(labels_of(catalogue)[0], truth(KEYS[0]))


def test_colours_without_a_list_are_shown(tmp_path):
    (exports.colours(tmp_path) / "classes.json").unlink()
    with pytest.raises(UserError, match=r"in colour.*\(255, 0, 0\).*classes.json"):
        read_catalogue(tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        {"0": "Background", "1": "Liver", "2": "gall_bladder"},
        ["background", "liver", "gallbladder"],
        {"labels": {"liver": "1", "gallbladder": 2.0, "ignore": 255}},
        [{"name": "gallbladder", "id": 2}, {"name": " liver ", "id": 1}],
        '\ufeff{"$liver": 1,\r\n "@gallbladder": 2}',
    ],
)
def test_classes_as_people_list_them(root, content):
    text(root / "classes.json", content)
    catalogue = read_catalogue(root)
    assert len(catalogue.classes) == 2
    np.testing.assert_array_equal(labels_of(catalogue)[0], truth(KEYS[0]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (["liver", "gallbladder"], "could be 0 or 1"),
        ({"liver": 1, "fat": 1}, "both 'liver' and 'fat'"),
        ('{"liver": 1, "liver": 2}', "'liver' twice"),
        ({"unlabeled": 0, "liver": 1}, "'background' for the first"),
        ({"liver": -1}, "not a list of classes"),
        ({f"c{n}": n for n in range(1, 300)}, "limit of 250"),
        ("{liver: 1}", "not valid JSON"),
    ],
)
def test_an_unclear_list_of_classes_is_refused(root, content, message):
    text(root / "classes.json", content)
    with pytest.raises(UserError, match=rf"classes\.json.*{message}"):
        read_catalogue(root)


def test_clutter_is_passed_over_and_copies_are_noted(root):
    for name in (".DS_Store", "._f0.png", "Thumbs.db", "__MACOSX/f0.png"):
        text(root / "images" / "video01" / name, "junk")
    shutil.copy(root / "images/video01/f0.png", root / "images/video01/f0 (1).png")
    catalogue = read_catalogue(root)
    assert len(catalogue.records) == len(KEYS)
    assert "f0 (1).png" in catalogue.notes[0]


def test_every_problem_is_listed_and_the_first_is_raised(root):
    save(root / "masks/video01/f0 (1).png", truth(KEYS[3]))
    save(root / "masks/video01/f7.png", truth(KEYS[0]))
    _, problems = inspect_catalogue(root)
    assert len(problems) == 2
    assert "f7.png has no image" in problems[1]
    with pytest.raises(UserError, match=r"f0 \(1\).png is a duplicate.*1 more"):
        read_catalogue(root)


def test_linked_patient_folders_are_followed(root, tmp_path):
    (root / "images" / "video02").rename(tmp_path / "elsewhere")
    (root / "images" / "video02").symlink_to(tmp_path / "elsewhere")
    (root / "images" / "video01" / "loop").symlink_to(root / "images")
    assert len(read_catalogue(root).records) == len(KEYS)


def test_a_folder_named_after_a_split_is_not_a_patient(root):
    for kind in ("images", "masks"):
        for patient, split in (("video01", "train"), ("video02", "train"), ("video03", "Validation")):
            (root / kind / split).mkdir(exist_ok=True)
            (root / kind / patient).rename(root / kind / split / patient)
    found = {record.patient: record.split for record in read_catalogue(root).records}
    assert found == {"video01": "train", "video02": "train", "video03": "val"}


def test_the_split_file(root):
    text(root / "split.json", {"seed": 3, "Training": ["video01"], "validation": ["Video02"], "test": "video03"})
    assert [record.split for record in read_catalogue(root).records[::2]] == ["train", "val", "test"]
    assert {record.split for record in read_catalogue(root, split="new").records} == {None}
    text(root / "split.json", {"train": ["video01", "video02"], "val": ["vidoe03"]})
    with pytest.raises(UserError, match="Did you mean 'video03'"):
        read_catalogue(root)
    text(root / "split.json", {"train": ["video01", "video02"], "val": ["video02"]})
    with pytest.raises(UserError, match="'video02' in both"):
        read_catalogue(root)


def test_a_patients_name_matches_however_its_accents_are_stored(root):
    for kind in ("images", "masks"):
        (root / kind / "video02").rename(root / kind / "Zoe\u0308")
    text(root / "split.json", {"train": ["video01", "video03"], "val": ["Zo\u00eb"]})
    assert read_catalogue(root).records[0].split == "val"


def test_data_without_masks(root):
    shutil.rmtree(root / "masks")
    with pytest.raises(UserError, match="has no masks"):
        read_catalogue(root)


def test_masks_numbered_by_the_frames_of_a_video(tmp_path):
    (tmp_path / "videos").mkdir()
    write_video(tmp_path / "videos" / "case.mp4", (np.full((3, 36, 52), 3 * n, np.uint8) for n in range(75)))
    save(tmp_path / "masks/case/frame_0030.png", truth(KEYS[0]))
    save(tmp_path / "masks/case_74.png", truth(KEYS[0]))
    records = read_catalogue(tmp_path).records
    assert [(r.frame, bool(r.mask)) for r in records] == [(0, False), (25, False), (30, True), (50, False), (74, True)]
    assert {record.patient for record in records} == {"case"}
    assert abs(read_frame(records[2]).mean() - 90) < 1.5

    save(tmp_path / "masks/case/75.png", truth(KEYS[0]))
    with pytest.raises(UserError, match=r"75\.png is for frame 75.*0 to 74.*first_frame=1"):
        read_catalogue(tmp_path)
    assert [r.frame for r in read_catalogue(tmp_path, first_frame=1).records if r.mask] == [29, 73, 74]
