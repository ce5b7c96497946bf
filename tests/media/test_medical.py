import subprocess
import sys

import numpy as np
import pytest

from monai_surg.data import read_catalogue
from monai_surg.data.unlabelled import read_unlabelled
from monai_surg.errors import UserError
from monai_surg.media.images import read_image, read_values
from tests import exports
from tests.exports import KEYS, H, W, dicom, mha, nifti, nrrd

RGB = exports.picture(0)
LABELS = exports.truth(KEYS[0])
VOXELS = LABELS.T[..., None]
CANONICAL = np.array([[1, 0, 0, 1 - W], [0, 1, 0, 1 - H], [0, 0, 1, 0], [0, 0, 0, 1]], float)
SWAPPED = np.array([[0, -1, 0, 0], [-1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]], float)


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: nifti(folder / "slicer.nii.gz", VOXELS),
        lambda folder: nifti(folder / "flat.nii", LABELS.T.astype(np.float32)),
        lambda folder: nifti(folder / "identity.nii.gz", VOXELS, np.eye(4)),
        lambda folder: nifti(folder / "reoriented.nii.gz", VOXELS[::-1, ::-1], CANONICAL),
        lambda folder: nifti(folder / "swapped.nii.gz", LABELS[..., None], SWAPPED),
        lambda folder: nrrd(folder / "slicer.nrrd", LABELS[None]),
        lambda folder: nrrd(
            folder / "flipped.nrrd", LABELS[None, ::-1], directions="(1,0,0) (0,-1,0) (0,0,1)", origin=f"(0,{H - 1},0)"
        ),
        lambda folder: mha(folder / "snap.mha", LABELS),
    ],
)
def test_a_mask_is_the_right_way_up(tmp_path, write):
    np.testing.assert_array_equal(read_values(write(tmp_path)), LABELS)


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: nifti(folder / "vector.nii.gz", RGB.transpose(1, 0, 2)[:, :, None, None]),
        lambda folder: nifti(folder / "channels.nii.gz", RGB.transpose(1, 0, 2)),
        lambda folder: nifti(folder / "rgb24.nii", RGB.transpose(1, 0, 2).copy().view([(c, "u1") for c in "RGB"])),
        lambda folder: nrrd(folder / "a.nrrd", RGB[None], kind="RGB-color"),
        lambda folder: mha(folder / "a.mha", RGB),
        lambda folder: dicom(folder / "a.DCM", RGB[None]),
    ],
)
def test_a_frame_is_the_right_way_up(tmp_path, write):
    np.testing.assert_array_equal(read_image(write(tmp_path)).transpose(1, 2, 0), RGB)


def test_a_deep_stack_has_one_scale(tmp_path):
    grey = RGB[..., 0]
    path = nifti(tmp_path / "a.nii", np.rint(np.stack([grey / 4, grey]).T * (4095 / 255)).astype(np.int16))
    np.testing.assert_allclose([read_image(path, index)[0] for index in (0, 1)], [grey / 4, grey], atol=0.6)


def test_the_working_directory_never_changes(tmp_path):
    files = [nrrd(tmp_path / "a.nrrd", RGB[None], kind="vector"), mha(tmp_path / "a.mha", RGB)]
    files.append(dicom(tmp_path / "a.dcm", RGB[None]))
    program = """
import os, sys
from pathlib import Path
sys.addaudithook(lambda event, _: event == "os.chdir" and os._exit(3))
from monai_surg.media.images import read_image
print([read_image(Path(name)).shape for name in sys.argv[1:]])
"""
    command = [sys.executable, "-c", program, *(file.name for file in files)]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == str([(3, H, W)] * 3)


def test_dicom_colour_spaces(tmp_path):
    inverted = dicom(tmp_path / "a.dcm", 255 - RGB[None, ..., :1], "MONOCHROME1")
    np.testing.assert_array_equal(read_image(inverted)[0], RGB[..., 0])
    ybr = dicom(tmp_path / "b.dcm", np.full((1, H, W, 3), (88, 101, 208), np.uint8), "YBR_FULL")
    np.testing.assert_allclose(read_image(ybr)[:, 0, 0], (200, 40, 40), atol=2)


def test_a_stack_is_not_taken_for_one_frame(tmp_path):
    path = dicom(tmp_path / "a.dcm", np.stack([RGB] * 30))
    with pytest.raises(UserError, match="holds 30 frames"):
        read_image(path)
    assert [record.frame for record in read_unlabelled(path)] == [0, 25]


def test_empty_slices_of_a_stack_need_an_answer(tmp_path):
    nifti(exports.dicom_stacks(tmp_path) / "masks" / "video01.nii.gz", np.stack([LABELS, LABELS * 0]).T)
    with pytest.raises(UserError, match=r"frame 1 of .*video01.dcm.*empty_masks"):
        read_catalogue(tmp_path)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha", "a.dcm"])
def test_junk(tmp_path, name):
    with pytest.raises(UserError, match="cannot be read"):
        read_values(exports.text(tmp_path / name, "junk" * 200))


def test_a_huge_header_is_refused_before_any_pixel_is_read(tmp_path):
    path = nrrd(tmp_path / "a.nrrd", LABELS[None])
    path.write_bytes(path.read_bytes().replace(f"{W} {H} 1".encode(), b"4000 4000 9000"))
    with pytest.raises(UserError, match="4 GiB"):
        read_values(path, 0)
