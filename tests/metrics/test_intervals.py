import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from monai_surg.metrics.intervals import estimate_distance, estimate_pooled, estimate_score

scores = st.lists(st.floats(0.01, 0.99), min_size=2, max_size=20).map(np.array)


@given(scores)
def test_a_pooled_score_of_equal_wholes_is_a_mean(values):
    assert estimate_pooled(values[:, None], np.ones((len(values), 1))) == pytest.approx(
        estimate_score(values), abs=1e-6
    )


def test_a_pooled_score_weighs_patients_and_leaves_out_those_with_nothing_to_score():
    parts, wholes = np.array([40.0, 10, 101, 49, 0]), np.array([80.0, 21, 200, 99, 0])
    without_each = [160 / 320, 190 / 379, 99 / 200, 151 / 301]
    half = stats.t.ppf(0.975, 400**2 / (80**2 + 21**2 + 200**2 + 99**2) - 1) * np.sqrt(3 * np.var(without_each))
    assert estimate_pooled(parts[:, None], wholes[:, None]) == pytest.approx((0.5, 0.5 - half, 0.5 + half))


def test_classes_count_equally_however_many_patients_have_them():
    pooled = estimate_pooled(np.array([[0.9, 0.1], [0.7, 0], [0.8, 0]]), np.array([[1, 1], [1, 0], [1, 0]]))
    assert pooled.mean == pytest.approx(0.45) and pooled.low < 0.45 < pooled.high


@given(scores)
def test_a_distance_is_never_negative_and_covers_students_interval(values):
    mean, low, high = estimate_distance(100 * values)
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(100 * values)
    assert low == pytest.approx(max(mean - half, 0), abs=1e-6) and high >= mean + half - 1e-6
