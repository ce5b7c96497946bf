import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from monai_surg.data import read_catalogue
from monai_surg.data.masks import read_labels
from monai_surg.errors import UserError
from monai_surg.label.classes import add_class, settle_classes
from monai_surg.label.store import Store

KILLED_WHILE_SAVING = """
import os, signal, sys, numpy, pathlib
from monai_surg.label import store

def half_written(path, pixels):
    path.write_bytes(b"\\x89PNG")
    os.kill(os.getpid(), signal.SIGKILL)

store.write_image = half_written
store.Store(pathlib.Path(sys.argv[1])).save_label("Quenby0__000000", numpy.zeros((72, 128), "uint8"))
"""


def label(studies, truth, *patients):
    for patient in patients:
        studies.save_label(f"Quenby{patient}__000000", truth[f"Quenby{patient}__000000"])


def test_a_kill_while_saving_loses_nothing_and_the_layout_still_reads(tmp_path, make_studies):
    studies, truth = make_studies(tmp_path, patients=2, frames=2)
    classes = settle_classes(studies, ["liver", "gallbladder", "cystic_duct", "cystic_artery"])
    label(studies, truth, 0, 1)
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, tmp_path]).returncode == -9
    records = read_catalogue(tmp_path).records
    assert [(r.patient, bool(r.mask)) for r in records] == [(f"Quenby{p}", m) for p in (0, 1) for m in (True, False)]
    assert np.array_equal(read_labels(records[0].mask, list(classes)), truth["Quenby0__000000"])
    assert len(Store(tmp_path).labels().names()) == 2


def test_replaced_and_removed_labels_are_kept(tmp_path, make_studies):
    studies, _ = make_studies(tmp_path, patients=1, frames=1)
    Image.new("L", (128, 72), 1).save(studies.labels().folder / "Quenby0__000000.TIF")
    studies.save_label("Quenby0__000000", np.full((72, 128), 2, np.uint8))
    assert [path.name for path in studies.labels().folder.iterdir()] == ["Quenby0__000000.png"]
    studies.remove_label("Quenby0__000000")
    assert not studies.labels().names()
    assert [np.array(Image.open(p)).max() for p in sorted(tmp_path.glob("labels/.history/final/*"))] == [1, 2]


def test_frames_must_name_their_patient(tmp_path):
    with pytest.raises(UserError, match="holds no frames"):
        Store(tmp_path).require_frames()
    for name in ("a__1.JPG", "a__2.jpeg", "._a__1.png"):
        Image.new("RGB", (8, 4)).save(tmp_path / name)
    assert list(Store(tmp_path).frames.names()) == ["a__1", "a__2"]
    Image.new("RGB", (8, 4)).save(tmp_path / "frame.png")
    with pytest.raises(UserError, match=r"frame\.png is not named"):
        Store(tmp_path).require_frames()


def test_classes_are_replaced_only_until_a_label_is_saved(tmp_path, make_studies):
    studies, truth = make_studies(tmp_path, patients=1, frames=1)
    assert settle_classes(studies) == {}
    assert settle_classes(studies, default=["livre"]) == {"livre": 1}
    assert settle_classes(studies, ["background", "liver", "fat"]) == {"liver": 1, "fat": 2}
    label(studies, truth, 0)
    assert settle_classes(studies, ["Fat", "liver"], ["other"]) == {"liver": 1, "fat": 2}
    with pytest.raises(UserError, match="Name all of those"):
        settle_classes(studies, ["liver", "tool"])
    assert settle_classes(studies, ["tool", "liver", "fat"]) == {"liver": 1, "fat": 2, "tool": 3}


def test_earlier_labels_do_not_cover_a_class_that_is_added(tmp_path, make_studies):
    studies, truth = make_studies(tmp_path, patients=2, frames=1)
    settle_classes(studies, ["liver"])
    for name in truth:
        studies.save_label(name, (truth[name] == 1).astype(np.uint8))
    assert add_class(studies, "gallbladder") == 2
    studies.save_label("Quenby1__000000", np.choose(truth["Quenby1__000000"], [0, 1, 2, 0, 0]).astype(np.uint8))
    assert [record.mask.covers for record in read_catalogue(tmp_path).records] == [("liver",), ("liver", "gallbladder")]
    for name, refusal in (
        ("Liver", "already"),
        ("background", "cannot be"),
        (" ", "cannot be"),
        ("x" * 101, "shorter"),
    ):
        with pytest.raises(UserError, match=refusal):
            add_class(studies, name)
    assert studies.not_annotated.read() == {"Quenby0__000000": ["gallbladder"]}


def test_a_frame_that_is_not_surgery_leaves_the_data_and_can_come_back(tmp_path, make_studies):
    studies, truth = make_studies(tmp_path, patients=2, frames=1)
    settle_classes(studies, ["liver", "gallbladder", "cystic_duct", "cystic_artery"])
    label(studies, truth, 0, 1)
    studies.take_out("Quenby0__000000")
    assert [record.name for record in read_catalogue(tmp_path).records] == ["Quenby1__000000"]
    studies.put_back("Quenby0__000000")
    assert np.array_equal(np.array(Image.open(studies.drafts.path("Quenby0__000000"))), truth["Quenby0__000000"])
    assert len(studies.records()) == 2


def test_a_new_folder_is_for_its_owner_alone(tmp_path):
    Store(tmp_path / "studies").create()
    assert (tmp_path / "studies").stat().st_mode & 0o077 == 0
