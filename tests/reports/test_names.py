from pathlib import Path

import pytest

from monai_surg.reports.names import public_name

PATIENTS = ["Müller_Anna", "video07", "liver_03", "12", "MRN 0048211", "Li Wu", "P4"]


@pytest.mark.parametrize(
    "name", ["first", "liver", "liver_lr12", "fold-1", "video_model", "top4", "linear", "2027-01-04"]
)
def test_an_ordinary_name_is_kept(name):
    assert public_name(Path("Müller_Anna") / name, PATIENTS, ["liver"]) == name


@pytest.mark.parametrize(
    "name", ["muller", "testAnnaRun", "without_Video7", "liver-3", "12", "only_48211", "wu_run", "no p04", "case_99"]
)
def test_a_name_that_may_be_a_patients_is_withheld(name):
    assert public_name(Path(name), PATIENTS, ["liver"]) is None
