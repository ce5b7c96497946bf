import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from monai_surg.metrics.intervals import estimate, estimate_score
from monai_surg.studies.planning import check_largest, gain
from monai_surg.studies.ranking import kendall_w
from monai_surg.studies.statistics import fewest_patients, holm, paired_differences, wilcoxon


@given(st.lists(st.integers(-4, 4), max_size=9))
def test_wilcoxon_equals_counting_every_choice_of_signs(values):
    changed = np.array([value for value in values if value], float)
    ranks = stats.rankdata(np.abs(changed))
    sums = [abs(ranks @ np.array(signs)) for signs in itertools.product((-1, 1), repeat=len(ranks))]
    assert wilcoxon(np.array(values, float)) == pytest.approx(np.mean(np.array(sums) >= abs(ranks @ np.sign(changed))))


def test_thirteen_patients_cannot_go_below_their_limit():
    assert wilcoxon(np.arange(1.0, 14)) == 2 / 2**13
    assert (fewest_patients(1), fewest_patients(3), fewest_patients(7)) == (6, 7, 9)


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_the_interval_is_students():
    values = np.array([0.1, 0.4, 0.2, 0.9])
    assert estimate(values)[1:] == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())


def test_seeds_that_disagree_widen_the_interval():
    every_patient_gains = np.linspace(0.04, 0.06, 10)[:, None]
    assert estimate(every_patient_gains + np.zeros(3)).excludes_zero
    assert not estimate(every_patient_gains + np.array([-0.1, 0, 0.1])).excludes_zero


def test_intervals_of_skewed_scores_cover_their_mean():
    intervals = np.array(list(map(estimate_score, np.random.default_rng(0).beta(6, 1.5, (800, 5)))))
    assert np.mean((intervals[:, 1] <= 0.8) & (intervals[:, 2] >= 0.8)) >= 0.92
    assert intervals.min() >= 0 and intervals.max() <= 1


@pytest.mark.parametrize(
    ("patients", "lower_is_better", "conclusion"),
    [(5, False, "too few patients"), (6, False, "better"), (6, True, "worse")],
)
def test_conclusions(patients, lower_is_better, conclusion):
    before = pd.Series(np.linspace(0.2, 0.8, patients + 1))
    after = (before + np.linspace(0.05, 0.1, patients + 1)).where(before.index > 0)[::-1]
    (result,) = paired_differences({"a": before, "b": after}, [("b", "a")], lower_is_better=lower_is_better)
    assert (result.patients, result.unpaired, result.conclusion) == (patients, 1, conclusion)


def test_a_known_curve_is_extended_and_a_broken_one_is_caught():
    amounts, ceilings = np.array([4.0, 25, 100]), np.linspace(0.7, 0.9, 8)[:, None]
    scores = ceilings - 0.5 / np.sqrt(amounts)[:, None, None]
    assert gain(amounts, scores, 300).mean == pytest.approx(0.025)
    predicted, error = check_largest(amounts, scores)
    assert predicted.mean == pytest.approx(0.75) and not error.excludes_zero
    scores[-1] -= 0.2
    assert check_largest(amounts, scores)[1].excludes_zero


def test_kendalls_w_is_friedmans_statistic_rescaled():
    ranks = np.array([[1, 2, 3, 4], [1.5, 1.5, 4, 3], [2, 1, 3, 4]])
    assert kendall_w(ranks) == pytest.approx(stats.friedmanchisquare(*ranks.T).statistic / (3 * 3))
