from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_surg.data import Annotation, Catalogue, Record, assign_splits
from monai_surg.data.patients.splits import take_fraction
from monai_surg.errors import UserError

MASK = Annotation(Path("m.png"), {}, ())
SIZES = st.lists(st.integers(1, 9), min_size=2, max_size=25)
SEEDS = st.integers(0, 99)


def catalogue(sizes, own=()):
    own = dict(enumerate(own))
    records = [
        Record(f"{p}/{n}", f"p{p}", Path("a.png"), mask=MASK, split=own.get(p))
        for p, size in enumerate(sizes)
        for n in range(size)
    ]
    return Catalogue(tuple(records), (), "")


def splits(result):
    pairs = {(record.patient, record.split) for record in result.records}
    assert len(pairs) == len(dict(pairs)), "a patient is in two splits"
    return dict(pairs)


@given(SIZES, SEEDS, st.randoms())
def test_a_split_goes_by_patient_whatever_the_order(sizes, seed, random):
    data = catalogue(sizes)
    found = splits(assign_splits(data, seed=seed))
    assert set(found.values()) == {"train", "val"} | ({"test"} if len(sizes) >= 10 else set())
    mixed = Catalogue(tuple(random.sample(data.records, len(data.records))), (), "")
    assert splits(assign_splits(mixed, seed=seed)) == found


@pytest.mark.parametrize(
    ("patients", "expected"), [(2, (1, 1, 0)), (9, (7, 2, 0)), (10, (6, 2, 2)), (50, (30, 10, 10))]
)
def test_the_shares(patients, expected):
    counts = Counter(splits(assign_splits(catalogue([1] * patients))).values())
    assert (counts["train"], counts["val"], counts["test"]) == expected


def test_the_seed_matters():
    assert splits(assign_splits(catalogue([1] * 20), seed=0)) != splits(assign_splits(catalogue([1] * 20), seed=1))


@given(st.lists(st.sampled_from(["train", "val", "test", None]), min_size=2, max_size=15), SEEDS)
def test_the_datas_own_held_out_patients_never_train(own, seed):
    once = assign_splits(catalogue([2] * len(own), own), seed=seed)
    found = splits(once)
    for patient, split in enumerate(own):
        if split in ("val", "test") or (split and "val" in own):
            assert found[f"p{patient}"] == split
    assert assign_splits(once, seed=seed + 1) == once


def test_chosen_validation_patients():
    data = catalogue([1] * 3, ["train", "val", "test"])
    assert splits(assign_splits(data, val_patients="P0")) == {"p0": "val", "p1": "train", "p2": "test"}
    with pytest.raises(UserError, match="'p7'"):
        assign_splits(data, val_patients=["p7"])


@given(SIZES, st.floats(0.01, 1), st.floats(0.01, 1), SEEDS)
def test_fractions_are_nested_and_keep_every_patient(sizes, first, second, seed):
    records = catalogue(sizes).records
    small, large = (take_fraction(records, fraction, seed) for fraction in sorted((first, second)))
    assert {record.name for record in small} <= {record.name for record in large}
    counts = Counter(record.patient for record in small)
    for patient, size in enumerate(sizes):
        assert (
            counts[f"p{patient}"] == 1
            or abs(counts[f"p{patient}"] - min(first, second) * size) <= 0.5 < counts[f"p{patient}"]
        )


def test_the_ends_of_a_fraction():
    assert take_fraction(catalogue([3]).records, 0, 0) == []
    with pytest.raises(UserError, match="from 0 to 1"):
        take_fraction(catalogue([3]).records, 10, 0)
