import cv2
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import binary_fill_holes, gaussian_filter

from monai_surg.errors import UserError
from monai_surg.label.server.formats import (
    encode_mask,
    polygons,
    read_submission,
)

CLASSES = {"liver": 1, "gallbladder": 2}


def info(**values):
    return {"label_info": [{"name": name, "idx": value} for name, value in values.items()]}


@pytest.fixture
def submit(tmp_path):
    Image.new("RGB", (3, 2)).save(tmp_path / "frame.png")

    def submit(row, params=None, classes=CLASSES, proposed=()):
        Image.fromarray(np.array([row, [0, 0, 0]], np.uint8)).save(tmp_path / "label.png")
        labels = read_submission(tmp_path / "label.png", tmp_path / "frame.png", params or {}, classes, proposed)
        return labels[0].tolist()

    return submit


@pytest.mark.parametrize(
    ("row", "more", "expected"),
    [
        ([1, 2, 255], {}, [1, 2, 255]),
        ([1, 2, 0], {"params": info(gallbladder=1, Liver=2, Segment_3=3)}, [2, 1, 0]),
        ([1, 2, 0], {"params": info(liver=2, gallbladder=1)}, [2, 1, 0]),
        ([7, 0, 0], {"params": info(liver=7)}, [1, 0, 0]),
        ([1, 2, 0], {"params": info(liver=2, gallbladder=3)}, [1, 2, 0]),  # Slicer, after a background segment
        ([2, 0, 0], {"params": {"label_names": {"liver": 2, "gallbladder": 3}}}, [1, 0, 0]),
        ([255, 0, 0], {"classes": {"liver": 1}}, [1, 0, 0]),
        ([1, 0, 0], {"classes": {"liver": 5}, "proposed": ["liver"]}, [5, 0, 0]),
        ([1, 2, 0], {"proposed": ["gallbladder"]}, [1, 2, 0]),
    ],
)
def test_values_are_mapped_by_name(submit, row, more, expected):
    assert submit(row, **more) == expected


@pytest.mark.parametrize(
    ("row", "more", "message"),
    [
        ([1, 9, 0], {}, "name no class: 9"),
        ([255, 0, 0], {}, "could be any class"),
        ([1, 0, 0], {"proposed": ["gallbladder"]}, "liver in classes.json but gallbladder in the model's"),
        ([1, 0, 0], {"params": info(**{"liver+gallbladder": 1})}, "Move its pixels"),
        ([2, 0, 0], {"params": info(liver=2, gallbladder=3)}, "two ways"),
        ([1, 0, 0], {"params": info(liver=1, gallbladder=1)}, "two segments"),
        ([1, 0, 0], {"params": {"label_info": "liver"}}, "names cannot be read"),
    ],
)
def test_doubtful_labels_are_refused(submit, row, more, message):
    with pytest.raises(UserError, match=message):
        submit(row, **more)


def test_a_slicer_segmentation_goes_by_its_own_names(tmp_path):
    Image.new("RGB", (3, 2)).save(tmp_path / "frame.png")
    volume = sitk.GetImageFromArray(np.array([[[1, 2, 0], [0, 0, 2]]], np.uint8))
    for number, (name, value) in enumerate([("liver", 2), ("gallbladder", 1)]):
        for key, text in {"Name": name, "LabelValue": str(value), "Layer": "0"}.items():
            volume.SetMetaData(f"Segment{number}_{key}", text)
    sitk.WriteImage(volume, tmp_path / "label.seg.nrrd")
    labels = read_submission(tmp_path / "label.seg.nrrd", tmp_path / "frame.png", info(liver=1, gallbladder=2), CLASSES)
    assert labels.tolist() == [[2, 1, 0], [0, 0, 1]]


def test_a_volume_lies_on_a_jpeg_as_itk_opens_it(tmp_path):
    mask, frame, exif = np.zeros((2, 3), np.uint8), tmp_path / "frame.jpg", Image.Exif()
    Image.new("RGB", (3, 2)).save(frame, dpi=(254, 127))
    (volume := tmp_path / "mask.nrrd").write_bytes(encode_mask(mask, ".nrrd", frame))
    assert sitk.ReadImage(volume).GetSpacing() == pytest.approx((0.1, 0.2, 1))
    exif[0x0112] = 3
    Image.new("RGB", (3, 2)).save(frame, exif=exif)
    with pytest.raises(UserError, match="turned by a tag"):
        encode_mask(mask, ".nrrd", frame)


@given(st.integers(0, 1000), st.sampled_from([3, 8, 20]))
def test_polygons_fill_each_class(seed, smoothness):
    mask = gaussian_filter(np.random.default_rng(seed).random((3, 90, 160)), (0, smoothness, smoothness)).argmax(0)
    for element in polygons(mask, ("a", "b"))["annotations"][0]["annotation"]["elements"]:
        filled, drawn = binary_fill_holes(mask == " ab".index(element["label"])), np.zeros(mask.shape, np.uint8)
        for contour in element["contours"]:
            assert len(contour) >= 3
            cv2.fillPoly(drawn, [np.array(contour)], 1)
        assert (drawn & filled).sum() / (drawn | filled).sum() >= 0.98


def test_a_rectangle_has_four_points_and_an_absent_class_none():
    mask = np.zeros((20, 30), np.uint8)
    mask[2:8, 10:25] = 2
    (element,) = polygons(mask, ("a", "b"))["annotations"][0]["annotation"]["elements"]
    assert element["label"] == "b" and sorted(element["contours"][0]) == [[10, 2], [10, 7], [24, 2], [24, 7]]
