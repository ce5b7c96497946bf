import numpy as np
import pytest
from PIL import Image

from monai_surg.data import read_catalogue, save_datalist
from monai_surg.data.checks.findings import examine
from monai_surg.data.frames import read_frames
from monai_surg.data.loading import inspect_catalogue
from monai_surg.data.masks import mask_digest, read_labels
from monai_surg.data.patients.splits import assign_splits
from tests import exports, tool_exports
from tests.exports import KEYS, labels_of


@pytest.fixture(scope="module", params=exports.WRITERS + tool_exports.WRITERS, ids=lambda writer: writer.__name__)
def root(request, tmp_path_factory):
    return request.param(tmp_path_factory.mktemp("data"))


def snapshot(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_the_same_annotations_give_the_same_frames_labels_and_patients(root):
    before = snapshot(root)
    catalogue = read_catalogue(root)
    np.testing.assert_array_equal(labels_of(catalogue), [exports.truth(key) for key in KEYS])
    frames = [frame.transpose(1, 2, 0) for frame in read_frames(catalogue.records)]
    np.testing.assert_array_equal(frames, [exports.frame(key) for key in KEYS])
    assert [record.patient[-2:] for record in catalogue.records] == [patient[-2:] for patient, _ in KEYS]
    assert len({record.name for record in catalogue.records}) == len(KEYS)
    assert len({mask_digest(record.mask) for record in catalogue.records}) == len(KEYS)
    assert examine(assign_splits(catalogue)).problems == []
    assert snapshot(root) == before
    assert not [note for note in catalogue.notes if "not read there" in note or "includes them" in note]


def test_a_saved_datalist_loads_back_without_loss(root, tmp_path):
    catalogue = assign_splits(read_catalogue(root))
    save_datalist(catalogue, tmp_path / "datalist.json")
    loaded = read_catalogue(tmp_path / "datalist.json")
    assert (loaded.records, loaded.classes) == (catalogue.records, catalogue.classes)


def test_monai_loads_a_saved_datalist(dataset, tmp_path):
    from monai.data import load_decathlon_datalist

    catalogue = assign_splits(read_catalogue(dataset))
    save_datalist(catalogue, tmp_path / "list.json")
    items = load_decathlon_datalist(tmp_path / "list.json", data_list_key="validation")
    expected = [(str(r.image), str(r.mask.path)) for r in catalogue.records if r.mask and r.split == "val"]
    assert [(item["image"], item["label"]) for item in items] == expected != []
    assert read_catalogue(tmp_path / "list.json").records == catalogue.records


def test_real_cholecseg8k(real_data):
    catalogue = read_catalogue(real_data / "formats" / "cholecseg8k")
    assert catalogue.records[0].patient == "video01"
    assert (labels_of(catalogue, "liver")[0] == 1).sum() == 229_731


def test_real_supervisely_has_the_masks_of_the_plain_copy(real_data):
    project, copy = (read_catalogue(real_data / name) for name in ("formats/supervisely", "cholecseg8k"))
    masks = {record.name: record.mask for record in copy.records}
    for record, name in zip(project.records, ("video09/frame_000930", "video24/frame_000041"), strict=True):
        assert record.patient == name.partition("/")[0]
        found = read_labels(record.mask, project.find_classes(copy.classes))
        np.testing.assert_array_equal(found, read_labels(masks[name], copy.classes))


@pytest.mark.parametrize(
    ("name", "layout", "pixels"),
    [
        # The panoptic file states areas of 20 and 20. The other counts are of the pixels in the PNG files.
        ("coco_dataset/coco/annotations/panoptic_val.json", "COCO", {"a": 20, "b": 20}),
        ("voc_dataset/voc_dataset1", "Pascal VOC", {"class_2": 200}),
    ],
)
def test_real_datumaro_files(real_data, name, layout, pixels):
    catalogue, _ = inspect_catalogue(real_data / "formats" / "datumaro" / name)
    assert catalogue.layout == layout
    assert list(examine(catalogue).pixels.values()) == [pixels]


def test_real_roboflow_has_its_classes_named(real_data):
    catalogue, _ = inspect_catalogue(real_data / "formats" / "roboflow")
    assert (len(catalogue.records), catalogue.classes[:2]) == (18, ("cabinet", "ceiling"))
    for record in catalogue.records:
        np.testing.assert_array_equal(read_labels(record.mask, catalogue.classes), Image.open(record.mask.path))


@pytest.mark.parametrize(("name", "masks", "blank"), [("cholecseg8k", 777, 0), ("endoscapes", 419, 7)])
def test_real_data_has_no_problem_and_no_false_leak(real_data, name, masks, blank):
    findings = examine(assign_splits(read_catalogue(real_data / name)))
    assert (findings.problems, len(findings.pixels), findings.blank) == ([], masks, blank)
