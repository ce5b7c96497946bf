import json
import shutil

import numpy as np
import pytest
import torch

from monai_surg.data import read_catalogue, read_frame, read_labels
from monai_surg.data.checks.findings import examine
from monai_surg.data.masks import mask_digest
from monai_surg.errors import UserError
from monai_surg.losses.partial import merge_uncovered
from monai_surg.media import limits
from monai_surg.media.video_writer import write_video
from tests import exports, tool_exports
from tests.exports import KEYS, H, W, labels_of, save, text, truth


def test_a_sparse_cvat_export_needs_an_answer(tmp_path):
    task = exports.cvat(tmp_path) / "video01"
    for index in range(2, 10):
        save(task / "JPEGImages" / f"frame_00000{index}.png", exports.picture(index))
        save(task / "SegmentationClass" / f"frame_00000{index}.png", np.full((H, W, 3), (10, 20, 30), np.uint8))
    with pytest.raises(UserError, match=r"8 of the 10 masks.*empty_masks=absent.*empty_masks=unlabelled"):
        read_catalogue(task)
    assert len(labels_of(read_catalogue(task, empty_masks="absent"))) == 10
    catalogue = read_catalogue(task, empty_masks="unlabelled")
    assert (len(catalogue.records), len(labels_of(catalogue))) == (10, 2)


def test_a_cvat_task_with_its_video(tmp_path):
    task = exports.cvat(tmp_path) / "video01"
    (task / "JPEGImages").rename(tmp_path / "unused")
    write_video(task / "clip.mp4", [exports.picture(n).transpose(2, 0, 1) for n in range(3)])
    assert [(r.patient, r.frame) for r in read_catalogue(task).records] == [("video01", 0), ("video01", 1)]


def test_an_unknown_colour_is_named(tmp_path):
    task = exports.cvat(tmp_path) / "video01"
    save(task / "SegmentationClass" / "frame_000000.png", np.full((H, W, 3), (1, 2, 3), np.uint8))
    with pytest.raises(UserError, match=r"frame_000000\.png.*\(1, 2, 3\)"):
        labels_of(read_catalogue(task))


def rewrite_coco(root, change):
    document = exports.coco_document()
    change(document)
    return text(exports.coco_json(root) / "annotations" / "instances_default.json", document)


def test_a_coco_box_is_no_mask(tmp_path):
    def boxes_only(document):
        for entry in document["annotations"][:3]:
            entry.update(segmentation=[], bbox=[1, 1, 9, 9])

    first, second, *_ = read_catalogue(rewrite_coco(tmp_path, boxes_only)).records
    assert first.mask is None
    assert second.mask.covers == ("liver",)


def coco_with_a_box(root):
    return rewrite_coco(root, lambda d: d["annotations"].append({"image_id": 0, "category_id": 180, "bbox": [1] * 4}))


def supervisely_with_a_box(root):
    path = exports.supervisely(root) / "ds" / "ann" / "video01_frame_0.png.json"
    document = json.loads(path.read_text())
    document["objects"].append({"classTitle": "gallbladder", "geometryType": "rectangle"})
    text(path, document)
    return root


def table_of_livers(root):
    return text(exports.plain(root) / "list.csv", "image,mask,patient,classes\nvideo01/f0.png,video01/f0.png,1,liver")


@pytest.mark.parametrize("write", [coco_with_a_box, supervisely_with_a_box, table_of_livers])
def test_a_class_that_is_partly_outlined_costs_a_perfect_prediction_nothing(tmp_path, write):
    mask = read_catalogue(write(tmp_path)).records[0].mask
    assert mask.covers == ("liver",)
    perfect = 50.0 * torch.nn.functional.one_hot(torch.from_numpy(truth(KEYS[0])).long()).permute(2, 0, 1)[None]
    merged = merge_uncovered(perfect, torch.tensor([True, True, False]).view(1, 3, 1, 1))
    labels = torch.from_numpy(read_labels(mask, exports.CLASSES)).long()[None]
    assert torch.nn.functional.cross_entropy(merged, labels) == pytest.approx(0, abs=1e-6)


def test_coco_exports_of_videos_as_separate_data_sets(tmp_path):
    catalogue = read_catalogue(sorted(tool_exports.coco_for_each_video(tmp_path).iterdir())[:2])
    assert [record.patient for record in catalogue.records] == [patient for patient, _ in KEYS[:4]]


def test_a_coco_file_beside_its_video(tmp_path):
    (tool_exports.coco_for_each_video(tmp_path / "old") / "video03/recording.mkv").rename(tmp_path / "recording.mkv")
    (tmp_path / "old/video03/annotations/instances_default.json").rename(tmp_path / "case7.json")
    shutil.rmtree(tmp_path / "old")
    text(tmp_path / "case8.json", exports.coco_document() | {"images": [], "annotations": []})
    with pytest.raises(UserError, match=r"not there.*put the video in .*named like the file"):
        read_catalogue(tmp_path)
    (tmp_path / "recording.mkv").rename(tmp_path / "case7.mkv")
    assert [(record.patient, record.frame) for record in read_catalogue(tmp_path).records] == [
        ("case7", 0),
        ("case7", 1),
    ]


def test_editing_one_coco_frame_changes_its_key_alone(tmp_path):
    def digests(change):
        return [mask_digest(record.mask) for record in read_catalogue(rewrite_coco(tmp_path, change)).records]

    before, after = digests(lambda _: None), digests(lambda document: document["annotations"].pop(0))
    assert before[0] != after[0]
    assert before[1:] == after[1:]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d["annotations"][0].update(image_id=77), "image 77"),
        (lambda d: d["annotations"][0].update(category_id=5), "category 5"),
        (lambda d: d["annotations"][0].update(segmentation=[[0, 0, 1e9, 0, 5, 5]]), "far outside"),
        (lambda d: d["annotations"][0].update(segmentation={"size": [H, W], "counts": [3, 4]}), "do not add up"),
        (lambda d: d["images"][0].update(width=90_000, height=90_000), "pixels"),
        (lambda d: d["images"][0].pop("file_name"), "lacks 'file_name'"),
    ],
)
def test_bad_coco(tmp_path, change, message):
    with pytest.raises(UserError, match=rf"instances_default\.json.*{message}"):
        labels_of(read_catalogue(rewrite_coco(tmp_path, change)))


def test_an_oversized_annotation_file_is_refused_unread(tmp_path):
    path = exports.coco_json(tmp_path) / "annotations" / "instances_default.json"
    with path.open("r+b") as file:
        file.truncate(limits.MAX_ANNOTATION_BYTES + 1)
    with pytest.raises(UserError, match="limit of 512 MiB"):
        read_catalogue(tmp_path)


def test_two_sets_of_masks_need_a_choice(tmp_path):
    exports.plain(exports.coco_json(tmp_path))
    with pytest.raises(UserError, match=r"layout=coco.*layout=plain"):
        read_catalogue(tmp_path)
    assert read_catalogue(tmp_path, layout="coco").layout == "COCO"


def test_a_supervisely_polygon_keeps_its_hole(tmp_path):
    path = exports.supervisely(tmp_path) / "ds" / "ann" / "video01_frame_0.png.json"
    document = json.loads(path.read_text())
    document["objects"][0]["points"]["interior"] = [[[5, 4], [9, 4], [9, 6], [5, 6]]]
    text(path, document)
    expected = truth(KEYS[0])
    expected[4:7, 5:10] = 0
    np.testing.assert_array_equal(labels_of(read_catalogue(tmp_path))[0], expected)


def test_a_dresden_folder_labels_only_its_own_organ(tmp_path):
    for number, (organ, surgery) in enumerate([("colon", "01"), ("liver", "02"), ("liver", "21")]):
        save(tmp_path / organ / surgery / "image00.png", exports.picture(number))
        save(tmp_path / organ / surgery / "mask00.png", truth(KEYS[0]) * 100)
    catalogue = read_catalogue(tmp_path)
    found = [(record.mask.covers, record.split) for record in catalogue.records]
    assert found == [(("colon",), "train"), (("liver",), "test"), (("liver",), "val")]
    np.testing.assert_array_equal(labels_of(catalogue, "colon,liver")[1], 2 * (truth(KEYS[0]) > 0))
    assert read_catalogue(tmp_path / "liver").classes == ("liver",)


def test_endoscapes_unzipped_on_windows(tmp_path):
    exports.endoscapes(tmp_path)
    save(tmp_path / "train" / "video01_9.png", exports.picture(9))
    (tmp_path / "train_seg" / "video01_0.png").rename(tmp_path / "train" / "video01_0.png")
    text(tmp_path / "train_seg" / "video01_0.png", "../train/video01_0.png")
    catalogue = read_catalogue(tmp_path)
    np.testing.assert_array_equal(read_frame(catalogue.records[0]).transpose(1, 2, 0), exports.frame(KEYS[0]))
    assert [(r.name, r.split) for r in catalogue.records if not r.mask] == [("train/video01_9", "train")]
    assert examine(catalogue).problems == []
    (tmp_path / "train" / "video01_0.png").unlink()
    with pytest.raises(UserError, match="is a link"):
        read_catalogue(tmp_path)


def test_monai_label_uses_the_current_final_label_alone(tmp_path):
    exports.monai_label(tmp_path)
    (tmp_path / "labels" / "final" / "video01__1.nii.gz").unlink()
    save(tmp_path / "labels" / "final" / "video01__0.png", truth(KEYS[4]))
    text(tmp_path / "datastore_v2.json", {"objects": {"video01__0": {"labels": {"final": {"ext": ".png"}}}}})
    first, second, *_ = read_catalogue(tmp_path).records
    np.testing.assert_array_equal(read_labels(first.mask, exports.CLASSES), truth(KEYS[4]))
    assert second.mask is None


def test_a_table_states_splits_and_what_was_annotated(tmp_path):
    exports.plain(tmp_path)
    rows = ["image;mask;patient;set;classes", "video01/f0.png;video01/f0.png;7;Training;Liver", "video01/f1.png;;07;;"]
    first, second = read_catalogue(text(tmp_path / "list.csv", "\n".join(rows))).records
    assert (first.mask.covers, first.split, first.mask.path.parts[-3]) == (("liver",), "train", "masks")
    assert (second.mask, second.patient) == (None, "7")
    text(tmp_path / "list.csv", "\n".join([*rows, "video02/f0.png;video02/f0.png;7;val;"]))
    with pytest.raises(UserError, match=r"'7' is in both 'train'.*'val'"):
        read_catalogue(tmp_path)
    text(tmp_path / "list.csv", "\n".join([*rows, "video02/f5.png;video02/f0.png;8;val;"]))
    with pytest.raises(UserError, match=r"line 4.*f5\.png does not exist"):
        read_catalogue(tmp_path)
