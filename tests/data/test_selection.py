import shutil

import pytest

from monai_surg.data import select_data
from monai_surg.data.synthetic import draw_scene, write_dataset
from monai_surg.data.video_writer import write_video
from monai_surg.errors import UserError


def names(records):
    return {record.name for record in records}


def test_frames_that_lose_their_masks_join_the_pool(dataset):
    full, half, quarter = (select_data(dataset, labelled_fraction=fraction) for fraction in (1, 0.5, 0.01))
    assert [len(data.labelled) for data in (full, half, quarter)] == [16, 8, 4]
    assert names(quarter.labelled) < names(half.labelled)
    assert names(half.unlabelled) == names(full.unlabelled) | (names(full.labelled) - names(half.labelled))
    assert not any(record.mask for record in half.unlabelled)
    assert not select_data(dataset, labelled_fraction=0.5, unlabelled_fraction=0).unlabelled
    assert len(select_data(dataset, labelled_fraction=0.5, fixed_pool=True).unlabelled) == 24


def test_held_out_patients_and_listed_intervals_stay_out_of_the_pool(dataset, tmp_path):
    for name in ("Patient01_part2", "patient02", "patient011"):
        write_video(tmp_path / "raw" / f"{name}.mp4", (draw_scene(50, n, (48, 80))[0] for n in range(5)), rate=1)
    (tmp_path / "outside.csv").write_text("video,start,end\npatient011,1,3\n")
    data = select_data(
        dataset,
        unlabelled_dir=tmp_path / "raw",
        val_patients=["patient01"],
        test_patients=["patient02"],
        exclude=tmp_path / "outside.csv",
    )
    assert {r.patient for r in data.labelled + data.unlabelled} == {"patient00", "patient03", "patient04", "patient011"}
    assert [record.frame for record in data.unlabelled if record.patient == "patient011"] == [0, 3, 4]


def test_the_fingerprint_follows_content_and_not_place(dataset, tmp_path):
    copy = shutil.copytree(dataset, tmp_path / "elsewhere")
    assert select_data(copy).fingerprint == select_data(dataset).fingerprint
    shutil.copy(copy / "masks/patient00/frame_0000.png", copy / "masks/patient00/frame_0001.png")
    assert select_data(copy).fingerprint != select_data(dataset).fingerprint


def test_one_patient_or_a_class_without_pixels_is_refused(tmp_path):
    with pytest.raises(UserError, match="at least two"):
        select_data(write_dataset(tmp_path / "one", patients=1, frames=1))
    root = write_dataset(tmp_path / "two", patients=2, frames=1)
    (root / "classes.json").write_text((root / "classes.json").read_text().replace("{", '{"spleen": 9,'))
    with pytest.raises(UserError, match=r"No training mask .* shows spleen"):
        select_data(root, classes="liver,spleen")
    assert "spleen" not in select_data(root).classes
