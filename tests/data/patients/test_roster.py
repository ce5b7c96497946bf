"""Each file's patient. Where a message offers a fix, the test follows it."""

import csv
import re
import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest

from monai_surg.data import Record, check_data, read_catalogue, select_data
from monai_surg.data.options import ReadOptions
from monai_surg.data.patients.roster import Roster, patients_of
from monai_surg.errors import UserError
from tests import exports
from tests.exports import KEYS, picture, save, text, truth
from tests.videos import encode


def identify(names, root, **options):
    """Return the patients of files that need not exist, and the questions about them."""
    records = [
        Record(f"{name[:-4]}/000000", "", root / name, 0)
        if name.endswith(".mp4")
        else Record(name, "", root / f"{name}.png")
        for name in names.split()
    ]
    roster = Roster(ReadOptions.parse(options))
    records, _ = roster.identify(records, root)
    return " ".join(record.patient or "?" for record in records), roster.questions(records)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("case01_part1.mp4 case01_part2.mp4 case02_part1.mp4", "case01 case01 case02"),
        ("smith-1of2.mp4 smith-2of2.mp4 jones.mp4", "smith smith jones"),
        ("case01a.mp4 case01b.mp4 2024_Case02_x.mp4", "case01 case01 2024_Case02_x"),
        ("video01_00080/f1 video01_00160/f1 video02_00080/f1", "video01 video01 video02_00080"),
        ("video09_frame_930 video09_frame_931 video10_frame_1", "video09 video09 video10"),
        ("train_set/a/1 val-images/b/1", "a b"),
        ("ward1/case01/1 ward2/case01/2 ward2/case02/1", "case01 case01 case02"),
        ("alice/case1_001 bob/case1_002 bob/case2_001", "case1 case1 case2"),
        ("smith/video1.mp4 smith/video2.mp4 jones/video1.mp4", "smith smith jones"),
        ("smith/video1.mp4 smith/video2.mp4", "smith smith"),
        ("smith/left_001 smith/right_001 jones/left_001", "smith smith jones"),
        ("1001/calot/1 1001/clip/1 1002/calot/1", "1001 1001 1002"),
        ("chole_01.mp4 chole_02.mp4 chole_03.mp4", "chole_01 chole_02 chole_03"),
        (" ".join(f"cholec80_video{n}/1" for n in range(15)), None),
        ("case_2024_001/1 case_2024_002/1", "case_2024_001 case_2024_002"),
        ("patient_A/1 patient_B/1 P01/1 P02/1 seq_1/1 seq_2/1", "patient_A patient_B P01 P02 seq_1 seq_2"),
        ("2024-03-01.mp4 2024-03-02.mp4 2024-04-01.mp4", "2024-03-01 2024-03-02 2024-04-01"),
        ("20240301_smith.mp4 20240301_jones.mp4", "20240301_smith 20240301_jones"),
        ("Teil1/smith.mp4 Teil2/smith.mp4", "smith smith"),
        ("smith_john/1 smith_anna/1 doe_jane/1", "smith_john smith_anna doe_jane"),
        ("task_1/frame_000000 task_2/frame_000000", "task_1 task_2"),
    ],
)
def test_paths_that_leave_no_doubt(tmp_path, names, expected):
    assert identify(names, tmp_path) == (expected or names.replace("/1", ""), [])


@pytest.mark.parametrize(
    ("names", "guess"),
    [
        ("batch1/P1_0007 batch2/P1_0008 batch2/P2_0001", "P1 P1 P2"),
        ("alice/P1_0007 bob/P1_0008 bob/P2_0001", "P1 P1 bob"),
        ("alice/smith/1 bob/smith/2 bob/jones/1", "smith smith bob"),
        ("liver/01/1 colon/01/2", "01 01"),
        ("day1/smith.mp4 day2/smith.mp4", "smith smith"),
        ("case01/case02_0040 case02/0001", "case02 case02"),
        ("smith_1.mp4 smith_2.mp4 jones_1.mp4", "smith smith jones_1"),
        ("smith.mp4 smith(2).mp4", "smith smith"),
        ("smith_video1.mp4 smith_video2.mp4 jones_video1.mp4", "smith smith jones_video1"),
        ("smith_clip1.mp4 smith_clip2.mp4", "smith smith"),
        ("1001_dissection.mp4 1001_clipping.mp4", "1001 1001"),
        ("P1a/1 P1b/1 P2a/1", "P1 P1 P2a"),
        ("2024-03-01_101500.mp4 2024-03-01_103000.mp4", "2024-03-01 2024-03-01"),
        ("GH010123.mp4 GH020123.mp4 GH010124.mp4", "GoPro0123 GoPro0123 GH010124"),
        ("video07.mp4 VID07.mp4", "VID07 VID07"),
        ("smith_before.mp4 smith_after.mp4 jones_before.mp4", "smith smith jones_before"),
        ("rec0001.mp4 rec0001_1.mp4 rec0002.mp4", "rec0001 rec0001 rec0002"),
        ("anna1/P1_01 anna2/P1_02", "P1 P1"),
        ("2024/1001.mp4 2025/1001.mp4", "1001 1001"),
        ("chole_batch_1/smith_01 chole_batch_2/smith_02", "smith smith"),
        ("part1.mp4 part2.mp4", "part1 part2"),
        ("job_1/frame_000000 job_2/frame_000100", "job_1 job_2"),
        ("frame_0001 frame_0002", "? ?"),
        ("case_1_0000 case_2_0000 case_3_0000 case_4_0000", "case_1 case_2 case_3 case_4"),
    ],
)
def test_paths_that_may_hide_one_person_under_two_names(tmp_path, names, guess):
    found, questions = identify(names, tmp_path)
    assert found == guess and questions


def test_a_pattern_is_not_fooled_by_folders_or_by_frame_numbers(tmp_path):
    options = {"patient_pattern": "^([^_]+)_"}
    assert identify("train/P1_1 valid/P1_2 alice/P2_1 P3_x/f_1", tmp_path, **options) == ("P1 P1 P2 P3", [])
    assert (
        "single frame"
        in identify(" ".join(f"{n}_png.rf.{n}a {n}_png.rf.{n}b" for n in range(5)), tmp_path, **options)[1][0]
    )
    assert "'P1' is on files of" in identify("my_job/P1_1 your_job/P1_2", tmp_path, **options)[1][0]
    assert "does not fit" in identify("P1_1 other", tmp_path, **options)[1][0]


def stills(root, names):
    for number, name in enumerate(names.split()):
        save(root / "images" / f"{name}.png", picture(number))
        save(root / "masks" / f"{name}.png", truth(KEYS[0]))
    exports.classes_json(root)
    return root


def videos(root, names):
    for number, name in enumerate(names.split()):
        encode(root / "videos" / f"{name}.mp4", [picture(number)])
        save(root / "masks" / name / "0.png", truth(KEYS[0]))
    exports.classes_json(root)
    return root


def patients(data, **options):
    return " ".join(record.patient for record in read_catalogue(data, **options).records)


def refusal(data, **options):
    with pytest.raises(UserError) as caught:
        select_data(data, **options)
    return str(caught.value)


def rows(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def test_the_draft_is_copied_corrected_and_read(tmp_path):
    root = videos(tmp_path / "data", "chole_1 chole_2 hernia_1")
    draft, place = re.search(r"Copy (\S+) to (\S+),", refusal(root)).groups()
    assert [(row["file"], row["patient"], bool(row["question"])) for row in rows(draft)] == [
        ("videos/chole_1.mp4", "chole", True),
        ("videos/chole_2.mp4", "chole", True),
        ("videos/hernia_1.mp4", "hernia_1", False),
    ]
    shutil.copy(draft, place)
    assert patients(root) == "chole chole hernia_1"
    text(Path(place), Path(draft).read_text().replace("2.mp4,chole", "2.mp4,other"))
    report = check_data(root.rename(tmp_path / "moved"))
    assert (report["patients"], report["problems"], report["inferred_from"]["other"]) == (3, [], ["the table"])


def test_a_draft_that_is_edited_in_place_is_kept(tmp_path):
    draft = Path(check_data(root := stills(tmp_path, "a/1 a/2 b/1"))["patient_table"])
    assert [list(row.values()) for row in rows(draft)] == [
        ["images/a/", "a", "2", "the folder", ""],
        ["images/b/", "b", "1", "the folder", ""],
    ]
    text(draft, edited := "file,patient\nimages/a/,x\nb,y\nimages/a/2.png,y")
    check_data(root)
    assert draft.read_text() == edited and patients(root, patients=draft) == "x y y"
    draft.unlink()


def test_an_export_that_was_split_by_frame(tmp_path):
    root = stills(tmp_path, "train/P1_1 train/P1_2 train/P2_1 train/P2_2 valid/P1_3 valid/P2_3")
    options = {"patient_pattern": re.search(r"patient_pattern='(.*?)'", refusal(root))[1]}
    assert "'P1' is in both 'train'" in (message := refusal(root, options=options)) and "split=new" in message
    data = select_data(root, options=options | {"split": "new"})
    assert {(r.patient, r.split) for r in data.labelled + data.validation} in (
        {("P1", "train"), ("P2", "val")},
        {("P1", "val"), ("P2", "train")},
    )


def test_no_pattern_is_offered_that_would_not_work(tmp_path):
    assert "patient_pattern" not in refusal(stills(tmp_path, " ".join(f"000{n}_png.rf.{n}f" for n in range(5))))


def test_augmented_copies_follow_their_original(tmp_path):
    root = stills(tmp_path, "f1_jpg.rf.aa f1_jpg.rf.bb f2_jpg.rf.cc")
    text(root / "patients.csv", "file,patient\nf1.jpg,x\nf2.jpg,y")
    assert patients(root) == "x x y"
    text(root / "patients.csv", "file,patient\nf1_jpg.rf.aa.png,x\nf1_jpg.rf.bb.png,y\nf2.jpg,y")
    assert "copies of f1 different patients" in refusal(root)


@pytest.mark.parametrize(
    "header", ["video,patient", "image,patient_no", "Recording;MRN", "video_id,Patient ID", "File,Case"]
)
def test_headings(tmp_path, header):
    root, mark = videos(tmp_path, "a b c"), header[re.search("[,;]", header).start()]
    text(root / "list.csv", header + "\na.mp4,P1\nB,p 01\nvideos\\c.mp4,P2".replace(",", mark))
    assert patients(root) == "P1 P1 P2"


def test_a_table_that_is_not_understood_gets_a_message(tmp_path):
    root = videos(tmp_path, "a b")
    for content, message in (
        ("Film,Wer\na.mp4,1", "no header with the columns file and patient"),
        ("file,patient\nz,1", "names none"),
    ):
        text(root / "patients.csv", content)
        assert message in refusal(root)
    (root / "patients.csv").rename(root / "patients.xlsx")
    assert "save it as patients.csv" in refusal(root)
    text(root / "patients.csv", "file,patient,age\na,1,50")
    text(root / "other.csv", "Film,Wer\na.mp4,1")
    notes = " ".join(read_catalogue(root).notes)
    assert all(part in notes for part in ("other.csv has no header", "column(s) age", "lacks b.mp4"))


def test_a_part_that_the_table_lacks_follows_the_others(tmp_path):
    root = videos(tmp_path / "data", "op1_part1 op1_part2 op2")
    text(root / "patients.csv", "video,patient,split\nop1_part1,anna,val\nop2,ben,train")
    assert patients(root) == "anna anna ben"
    encode(tmp_path / "raw" / "op1_part3.mp4", [picture(9)])
    assert not select_data(root, unlabelled_dir=tmp_path / "raw").unlabelled


def test_several_data_sets_share_one_roster(tmp_path):
    sets = [stills(tmp_path / "A", "case01_x/1 smith_1/1"), stills(tmp_path / "B", "Case1_y/1 smith_2/1 7/1")]
    draft = re.search(r"a copy of (\S+), and give that as --data patients=FILE", refusal(sets))[1]
    assert patients(sets, patients=draft) == "case01_x smith_1 7 case01_x smith_1"


def test_held_out_patients_raw_videos_stay_out(tmp_path):
    root = stills(tmp_path / "data", "1001/1 1003/1 2024-03-01/1")
    text(root / "split.json", {"train": ["1001"], "val": ["1003", "2024-03-01"], "test": ["case09"]})
    for number, name in enumerate(("ward2/1003", "ward2/20240301_b", "Case 9", "ward2/1001", "rec7")):
        encode(tmp_path / "raw" / f"{name}.mp4", [picture(20 + number)])

    def pool():
        return {
            record.image.stem: record.patient
            for record in select_data(root, unlabelled_dir=tmp_path / "raw").unlabelled
        }

    assert pool() == {"1001": "1001", "rec7": "rec7"}
    draft = Path(check_data(root, unlabelled=tmp_path / "raw")["patient_table"]).read_text()
    text(root / "patients.csv", draft.replace("rec7.mp4,rec7", "rec7.mp4,1003").replace("9.mp4,case09", "9.mp4,other"))
    assert pool() == {"1001": "1001", "Case 9": "other"}


def test_a_split_file_may_name_parts_but_not_part_them(tmp_path):
    root = videos(tmp_path, "case01_part1 case01_part2 case02")
    text(root / "split.json", {"train": ["Case 2"], "val": ["case01_part1", "case01_part2"]})
    assert [record.split for record in read_catalogue(root).records] == ["val", "val", "train"]
    text(root / "split.json", {"train": ["case01_part1"], "val": ["case01_part2", "case02"]})
    assert "both are patient 'case01'" in refusal(root)
    text(root / "patients.csv", "file,patient\ncase01_part1,x\ncase01_part2,y")
    assert [record.split for record in read_catalogue(root).records] == ["train", "val", "val"]


def test_a_split_in_a_table_is_obeyed_or_refused(tmp_path):
    root = stills(tmp_path, "a/1 b/1 c/1")
    text(root / "split.csv", "patient;split\na;train\nB;Validation\nc;test")
    assert [record.split for record in read_catalogue(root).records] == ["train", "val", "test"]
    (root / "split.csv").unlink()
    text(root / "list.csv", "image,mask,split\n" + "".join(f"{p}/1.png,{p}/1.png,train\n" for p in "abc"))
    assert "no validation patient" in refusal(root)


def test_files_to_label_join_the_patients_that_there_are(tmp_path):
    files = [tmp_path / name for name in ("Case 03_b.mp4", "anna__f1.png", "ben/part1.mp4")]
    assert list(patients_of(files, tmp_path, known=["Case_03"]).values()) == ["Case_03", "anna", "ben"]
    with pytest.raises(UserError, match="'smith_1', 'smith_2' may be one patient"):
        patients_of([tmp_path / "smith_2.mp4"], tmp_path, known=["smith_1", "jones_1"])


def test_a_row_for_the_datas_own_file_does_not_free_a_held_out_patients_of_that_name(tmp_path):
    root = videos(tmp_path / "data", "rec1 rec2")
    text(root / "patients.csv", "file,patient,split\nrec1.mp4,anna,train\nrec2.mp4,ben,val")
    encode(tmp_path / "raw" / "ben" / "rec1.mp4", [picture(9)])
    assert not select_data(root, unlabelled_dir=tmp_path / "raw").unlabelled


def test_dicom_files_with_one_patient_id(tmp_path):
    def dicom(path, number, patient_id):
        document = pydicom.dcmread(exports.dicom(path, np.stack([picture(number), picture(number + 1)])))
        document.PatientID = patient_id
        document.save_as(path)

    for number, patient_id in enumerate(("H4711", "H4711", "ANONYMOUS", "ANONYMOUS")):
        dicom(tmp_path / "data" / "images" / f"IM{number}.dcm", 2 * number, patient_id)
        save(tmp_path / "data" / "masks" / f"IM{number}" / "0.png", truth(KEYS[0]))
    message = refusal(tmp_path / "data")
    assert "'IM0', 'IM1' have one Patient ID" in message and "H4711" not in message
    shutil.copy(*re.search(r"Copy (\S+) to (\S+),", message).groups())
    assert patients(tmp_path / "data") == "IM0 IM0 IM2 IM3"
    dicom(tmp_path / "raw" / "IM9.dcm", 20, "H4711")
    assert not select_data(tmp_path / "data", unlabelled_dir=tmp_path / "raw", val_patients="IM0").unlabelled


@pytest.mark.parametrize("where", ["data", "videos"])
def test_a_test_patient_of_the_table_who_has_only_raw_video_is_not_trained_on(dataset, tmp_path, where):
    data = shutil.copytree(dataset, tmp_path / "data")
    encode(tmp_path / "videos" / "case09.mp4", [picture(90, (48, 80))] * 2, rate=1)
    (tmp_path / where / "patients.csv").write_text("file,patient,split\n../videos/case09.mp4,case09,test\n")
    if where == "videos":
        with pytest.raises(UserError, match="holds out 'case09'"):
            select_data(data, unlabelled_dir=tmp_path / "videos")
        (data / "split.json").write_text(
            '{"test": ["case09"], "val": ["patient04"], "train": ["patient00", "patient01", "patient02", "patient03"]}'
        )
    assert all(record.frame is None for record in select_data(data, unlabelled_dir=tmp_path / "videos").unlabelled)
