import json
import shutil

import pytest
from PIL import Image

from monai_surg.data import read_catalogue
from monai_surg.data.catalogue import Catalogue, Record
from monai_surg.data.datalist import save_datalist
from monai_surg.engines import train
from monai_surg.errors import UserError
from monai_surg.inference import open_run
from monai_surg.inference.evaluation.cohort import choose_cohort, read_run_datalist, roles_in
from tests.engines.tiny import tiny
from tests.toy_models import random_run


def test_a_patient_whose_raw_video_was_learnt_from_under_a_longer_name_has_been_seen(tmp_path):
    run = open_run(random_run(tmp_path / "run"))
    raw = Record("unlabelled/ward/Case7_part2/000025", "ward", tmp_path / "moved.mp4", 25)
    save_datalist(Catalogue((raw,), ("liver",), "run"), run.folder / "private" / "datalist.json")
    (still := tmp_path / "still.png").touch()
    records = [Record(f"{patient}/1", patient, still) for patient in ("case07", "case70")]
    assert roles_in(run, records) == {"case07": "train"}


@pytest.fixture
def shared(trained_run, tmp_path, monkeypatch):
    """A run without its private folder, in the hands of another user, and the names of its validation patients."""
    validation = {item["patient"] for item in read_run_datalist(trained_run)["validation"]}
    monkeypatch.setenv("MONAI_SURG_HOME", str(tmp_path / "colleague"))
    return shutil.copytree(
        trained_run.folder, tmp_path / "shared", ignore=shutil.ignore_patterns("private")
    ), validation


def test_a_run_knows_its_frames_renamed_and_re_encoded_without_their_files(dataset, shared, tmp_path):
    moved = tmp_path / "moved"
    shutil.copytree(dataset / "masks", moved / "masks")
    shutil.copy(dataset / "classes.json", moved)
    for number, folder in enumerate(sorted((moved / "masks").iterdir())):
        (moved / "images" / f"x{number}").mkdir(parents=True)
        for mask in folder.iterdir():
            frame = Image.open(dataset / "images" / folder.name / mask.name)
            frame.save(moved / "images" / f"x{number}" / f"{mask.stem}.jpg", quality=70)
        folder.rename(folder.with_name(f"x{number}"))
    cohort = choose_cohort(read_catalogue(moved), open_run(shared[0]), "unseen")
    assert {record.patient for record in cohort.records} == {f"x{name[-1]}" for name in shared[1]}
    assert "not by name" in cohort.caveats[-1]


def test_a_shared_runs_training_patients_cannot_validate_its_successor(dataset, shared, tmp_path):
    folder, validation = shared
    seen = min({"patient00", "patient01"} - validation)
    settings = tiny("liver_mean_teacher", dataset, tmp_path / "next", init=folder, widths=[8, 8, 16], val_patients=seen)
    with pytest.raises(UserError, match=f"was trained on {seen}"):
        train(**settings)

    metadata = json.loads((folder / "configs/metadata.json").read_text())
    del metadata["monai_surg"]["training"]["frame_hashes"]
    (folder / "configs/metadata.json").write_text(json.dumps(metadata))
    successor = train(**settings)
    assert "an earlier run may have trained on" in successor.training["summary"]["Dice"]
    assert "cannot be recognised" in choose_cohort(read_catalogue(dataset), successor).caveats[-1]
