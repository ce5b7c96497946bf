import pytest

from monai_surg.data.patients.names import NameIndex, find_patient, patient_key


@pytest.mark.parametrize(
    "spellings",
    [
        ("Case 03", "Case_03", "case3", "CASE-003"),
        ("7", "07", " 007 "),
        ("2024-03-01 theatre B", "20240301_Theatre_b", "01.03.2024 theatre B"),
        ("Mary Ann", "maryann", "Mary_Ann"),
        ("Zoe\u0308", "ZO\u00cb"),
    ],
)
def test_spellings_of_one_name(spellings):
    assert len(set(map(patient_key, spellings))) == 1


@pytest.mark.parametrize("pair", [("1-23", "12-3"), ("case1", "case10"), ("a1", "b1"), ("+", "-")])
def test_different_names(pair):
    assert patient_key(pair[0]) != patient_key(pair[1])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ward2/case07/000003", {"case07"}),
        ("Case 7_part2/000003", {"case07"}),
        ("stills/CASE-07_0040", {"case07"}),
        ("2024-05-05_case07/000003", {"case07"}),
        ("ward2/07/000003", {"case07"}),
        ("Patient 7/000003", {"case07"}),
        ("op7/000003", set()),
        ("case071/000003", set()),
        ("case08/video7/000003", set()),
        ("03/000153", {"3"}),
        ("VID003/000000", {"3"}),
        ("ward3/other/000003", set()),
        ("ward2/153/000001", {"153"}),
        ("op_153_b/000001", {"153"}),
        ("other/frame_000153", set()),
        ("ward2/20240301 theatre B (2)/000001", {"2024-03-01 theatre B"}),
        ("ward2/2024-03-01 theatre A/000001", set()),
    ],
)
def test_a_patient_is_recognised_in_a_raw_files_name(name, expected):
    index = NameIndex((patient, patient) for patient in ("case07", "3", "153", "2024-03-01 theatre B"))
    assert index.named_in(name) == expected


def test_a_typed_name_may_be_a_recordings():
    patients = ["case01", "case02_smith"]
    assert [find_patient(name, patients) for name in ("Case 1_part2", "case2", "case3")] == [*patients, None]
