import json
import shutil

import pytest

from monai_surg.data import select_data
from monai_surg.data.synthetic import draw_scene, write_dataset
from monai_surg.errors import UserError
from monai_surg.media.images import read_values, write_image
from monai_surg.media.video_writer import write_video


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
        write_video(
            tmp_path / "raw" / f"{name}.mp4", (draw_scene(50 + len(name), n, (48, 80))[0] for n in range(5)), rate=1
        )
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


def test_a_table_of_times_may_list_a_held_out_video_that_lies_in_a_wards_folder(dataset, tmp_path):
    for name in ("patient 1", "stranger"):
        write_video(
            tmp_path / "raw" / "ward" / f"{name}.mp4", (draw_scene(50 + len(name), n, (48, 80))[0] for n in range(3)), 1
        )
    (tmp_path / "outside.csv").write_text("video,start,end\npatient 1,0,1\nstranger,0,1\n")
    options = {"val_patients": ["patient01"], "test_patients": ["Patient02"], "exclude": tmp_path / "outside.csv"}
    data = select_data(dataset, unlabelled_dir=tmp_path / "raw", classes="liver,", **options)
    assert [(r.image.stem, r.frame) for r in data.unlabelled if r.patient == "ward"] == [
        ("stranger", 1),
        ("stranger", 2),
    ]
    assert {record.patient for record in data.test} == {"patient02"}


def test_a_merged_output_learns_only_from_masks_that_cover_all_its_classes(dataset, tmp_path):
    liver_only = write_dataset(tmp_path / "liver", patients=7, frames=1, size=(72, 128))
    for patient in range(5):
        for folder in ("images", "masks"):
            shutil.rmtree(liver_only / folder / f"patient{patient:02d}")
    for path in liver_only.glob("masks/*/*.png"):
        write_image(path, (read_values(path) == 1).view("uint8"))
    (liver_only / "classes.json").write_text('{"background": 0, "liver": 1}')
    options = {"classes": "liver,gallbladder", "val_patients": ["patient00"]}
    apart, merged = (select_data([dataset, liver_only], merged=merged, **options) for merged in (False, True))
    assert (len(apart.labelled), len(merged.labelled)) == (18, 16)


def test_a_written_split_is_obeyed_or_refused(tmp_path):
    root = write_dataset(tmp_path, patients=4, frames=1, size=(48, 80))
    everyone = ["patient00", "patient01", "patient02", "patient03"]
    (root / "split.json").write_text(json.dumps({"train": everyone}))
    with pytest.raises(UserError, match=r"no validation patient.*val_patients=NAME.*--all-patients"):
        select_data(root)
    assert [record.patient for record in select_data(root, val_patients="patient02").validation] == ["patient02"]
    assert [record.patient for record in select_data(root, all_patients=True).labelled] == everyone
    for left_out in everyone:
        (root / "split.json").write_text(json.dumps({"train": sorted(set(everyone) - {left_out})}))
        assert [record.patient for record in select_data(root).validation] == [left_out]
    with pytest.raises(UserError, match="val_patients is empty"):
        select_data(root, val_patients=())


def test_training_on_all_patients_keeps_the_test_set(tmp_path):
    root = write_dataset(tmp_path, patients=10, frames=1, size=(48, 80))
    usual, everyone = select_data(root), select_data(root, all_patients=True)
    assert (len(everyone.labelled), everyone.validation, everyone.test) == (8, (), usual.test)
