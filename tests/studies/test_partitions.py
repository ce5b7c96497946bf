from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_surg.data import Annotation, Catalogue, Record
from monai_surg.errors import UserError
from monai_surg.studies.arms import arms_of
from monai_surg.studies.partitions import partitions


def catalogue(splits):
    mask = Annotation(Path("mask.png"), {}, ("liver",))
    records = [Record(f"{n}/f", str(n), Path("f.png"), mask=mask, split=split) for n, split in enumerate(splits)]
    return Catalogue(tuple(records), ("liver",), "plain")


def patients(records):
    return {record.patient for record in records}


@given(st.integers(6, 14), st.sampled_from([0, 2, 5]), st.sampled_from([0, 0.2]))
def test_folds_score_each_patient_once_and_choose_nothing_on_them(count, folds, set_aside):
    divided = partitions(catalogue(["test", "val", *["train"] * (count - 1)]), {}, folds=folds, set_aside=set_aside)
    assert len(divided) == (folds or count)
    assert sorted(int(r.patient) for fold in divided for r in fold.scored) == list(range(1, count + 1))
    for fold in divided:
        validation, test = set(fold.settings["val_patients"]), set(fold.settings["test_patients"])
        assert "0" in test and not validation & test
        if set_aside:
            assert validation == patients(fold.set_aside) and patients(fold.scored) < test
        else:
            assert validation == patients(fold.scored) and fold.settings["select_checkpoint"] is False


def test_a_drawn_test_set_stays_out_when_patients_are_set_aside():
    (only,) = partitions(catalogue([None] * 10), {}, set_aside=0.2)
    assert (len(only.scored), len(only.set_aside), len(only.settings["test_patients"])) == (2, 1, 4)


@pytest.mark.parametrize("how", [{"folds": 3}, {"folds": 1}, {"set_aside": 0.2}, {"set_aside": 1}])
def test_two_patients_allow_little(how):
    with pytest.raises(UserError):
        partitions(catalogue([None] * 2), {}, **how)


def test_an_arms_name_holds_no_path():
    arms = arms_of([{"unlabelled_dir": "Jane Roe", "seed": 1}, {"unlabelled_dir": None}])
    assert [arm.name for arm in arms] == ["unlabelled_dir=path 1 seed=1", "unlabelled_dir=None"]
