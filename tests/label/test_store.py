import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from monai_surg.data import read_catalogue
from monai_surg.data.masks import read_labels
from monai_surg.errors import UserError
from monai_surg.label.split import extend_split, placed_records
from monai_surg.label.store import Store, settle_classes

KILLED_WHILE_SAVING = """
import os, signal, sys, numpy, pathlib
from monai_surg.label import store

def half_written(path, pixels):
    path.write_bytes(b"\\x89PNG")
    os.kill(os.getpid(), signal.SIGKILL)

store.write_image = half_written
store.Store(pathlib.Path(sys.argv[1])).save_label("Quenby0__000000", numpy.zeros((72, 128), "uint8"))
"""


def sides(studies):
    return {record.patient: record.split for record in placed_records(studies)}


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


def test_classes_change_only_until_a_label_is_saved(tmp_path, make_studies):
    studies, truth = make_studies(tmp_path, patients=1, frames=1)
    with pytest.raises(UserError, match="--classes"):
        settle_classes(studies)
    assert settle_classes(studies, default=["livre"]) == {"livre": 1}
    assert settle_classes(studies, ["background", "liver", "fat"]) == {"liver": 1, "fat": 2}
    label(studies, truth, 0)
    assert settle_classes(studies, ["Fat", "liver"], ["other"]) == {"liver": 1, "fat": 2}
    with pytest.raises(UserError, match="say nothing of other classes"):
        settle_classes(studies, ["liver", "fat", "tool"])


def test_the_split_stays_put_as_labels_and_patients_arrive(tmp_path, make_studies):
    studies, truth = make_studies(tmp_path, patients=10, frames=1)
    for patient in range(5, 10):
        studies.frame(f"Quenby{patient}__000000").rename(tmp_path / f"{patient}.later")
    label(studies, truth, 0)
    with pytest.raises(UserError, match="two patients"):
        extend_split(studies)
    assert not (tmp_path / "split.json").exists()
    label(studies, truth, 1)
    extend_split(studies)
    first = sides(studies)
    assert {first["Quenby0"], first["Quenby1"]} == {"train", "val"} and list(first.values()).count("val") == 1
    for patient in range(5, 10):
        (tmp_path / f"{patient}.later").rename(tmp_path / f"Quenby{patient}__000000.png")
    label(studies, truth, 2, 3, 7)
    extend_split(studies)
    later = sides(studies)
    assert first.items() <= later.items() and sorted(later.values()) == ["train"] * 8 + ["val"] * 2


@pytest.mark.parametrize("unseen", range(3))
def test_validation_goes_to_a_patient_whom_the_given_run_has_not_seen(tmp_path, make_studies, unseen):
    studies, truth = make_studies(tmp_path, patients=3, frames=1)
    label(studies, truth, 0, 1, 2)
    with pytest.raises(UserError, match="new to the served model"):
        extend_split(studies, ["Quenby0", "Quenby1", "Quenby2"])
    extend_split(studies, [f"Quenby{p}" for p in range(3) if p != unseen])
    assert json.loads((tmp_path / "split.json").read_text())["val"] == [f"Quenby{unseen}"]


def test_the_users_own_split_is_followed(tmp_path, make_studies):
    studies, truth = make_studies(tmp_path, patients=3, frames=1)
    (tmp_path / "split.json").write_text('{"Training": ["quenby0"], "validation": ["Quenby1"], "test": ["gone"]}')
    label(studies, truth, 0)
    with pytest.raises(UserError, match="such as Quenby1"):
        extend_split(studies)
    label(studies, truth, 1)
    extend_split(studies)
    split = json.loads((tmp_path / "split.json").read_text())
    assert split == {"train": ["Quenby2", "quenby0"], "val": ["Quenby1"], "test": ["gone"]}
