import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monai_surg.errors import UserError
from monai_surg.label.classes import settle_classes
from monai_surg.label.split import extend_split, placed_records, set_aside
from monai_surg.label.store import Store


def studies_of(folder, patients):
    studies = Store(folder)
    studies.create()
    settle_classes(studies, ["liver", "gallbladder"])
    for patient in patients:
        studies.add_frame(f"{patient}__1", np.zeros((3, 1, 2), np.uint8))
    return studies


def label(studies, **shown):
    for patient, values in shown.items():
        studies.save_label(f"{patient}__1", np.array([values], np.uint8))


def on(studies, side):
    return "".join(sorted({record.patient for record in placed_records(studies) if record.split == side}))


def test_only_labelled_patients_get_a_side(tmp_path):
    studies = studies_of(tmp_path, "abcde")
    label(studies, a=[1, 2])
    with pytest.raises(UserError, match="two patients"):
        extend_split(studies)
    assert not (tmp_path / "split.json").exists()
    label(studies, b=[1, 0])
    extend_split(studies)
    assert (on(studies, "train"), on(studies, "val"), on(studies, None)) == ("a", "b", "cde")  # a alone shows both


def test_a_patient_who_shows_every_class_takes_over_validation(tmp_path):
    studies = studies_of(tmp_path, "abcde")
    label(studies, a=[1, 2], b=[1, 0])
    extend_split(studies)
    label(studies, c=[1, 2], d=[1, 0], e=[1, 0])
    extend_split(studies)
    assert (on(studies, "train"), on(studies, "val")) == ("abde", "c")


@settings(max_examples=10)
@given(
    st.lists(st.tuples(st.sampled_from("abcdefgh"), st.lists(st.integers(0, 2), min_size=2, max_size=2)), max_size=12)
)
def test_nobody_leaves_training_and_most_are_in_it(tmp_path_factory, saves):
    studies, trained = studies_of(tmp_path_factory.mktemp("studies"), "abcdefgh"), set()
    label(studies, a=[1, 0], b=[1, 0])
    for patient, values in saves:
        label(studies, **{patient: values})
        extend_split(studies)
        assert trained <= (trained := set(on(studies, "train")))
        assert 1 <= len(on(studies, "val")) <= len(trained)


@pytest.mark.parametrize("unseen", "abc")
def test_validation_goes_to_a_patient_whom_the_given_run_has_not_seen(tmp_path, unseen):
    studies = studies_of(tmp_path, "abc")
    label(studies, a=[1, 0], b=[1, 0], c=[1, 0])
    with pytest.raises(UserError, match="new to the served model"):
        extend_split(studies, "abc")
    extend_split(studies, set("abc") - {unseen})
    assert on(studies, "val") == unseen


def test_the_users_own_split_is_followed_however_it_spells_the_names(tmp_path):
    studies = studies_of(tmp_path, ["Case_01", "Case_02", "Case_03", "Case_04"])
    (tmp_path / "split.json").write_text('{"Training": ["case1"], "validation": ["Case 02"], "test": ["Case 04", "x"]}')
    label(studies, Case_01=[1, 2], Case_04=[1, 2])
    with pytest.raises(UserError, match="such as Case 02"):
        extend_split(studies)
    label(studies, Case_02=[1, 0], Case_03=[1, 2])
    extend_split(studies)
    split = json.loads((tmp_path / "split.json").read_text())
    assert split == {"train": ["Case_03", "case1"], "val": ["Case 02"], "test": ["Case 04", "x"]}


def test_parts_of_one_operation_share_a_side(tmp_path):
    studies = studies_of(tmp_path, ["case1_part1", "case1_part2"])
    label(studies, case1_part1=[1, 0], case1_part2=[1, 0])
    with pytest.raises(UserError, match="two patients"):
        extend_split(studies)


def test_test_patients_are_set_aside_before_a_model_sees_them(tmp_path):
    studies = studies_of(tmp_path, "abcd")
    set_aside(studies, ["C", "d"])
    set_aside(studies, ["d"], test=False)
    label(studies, a=[1, 2], b=[1, 0], c=[1, 2])
    extend_split(studies)
    assert [on(studies, side) for side in ("train", "val", "test", None)] == ["a", "b", "c", "d"]
    with pytest.raises(UserError, match="already learnt from a"):
        set_aside(studies, ["a"], seen="ab")
    with pytest.raises(UserError, match="no patient 'z'"):
        set_aside(studies, ["z"])
