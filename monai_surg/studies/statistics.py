"""Paired tests. The patient is the unit of each: frames of one patient are near duplicates."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from monai_surg.metrics.intervals import ALPHA, Estimate, estimate


def wilcoxon(differences: np.ndarray) -> float:
    """The two-sided p of the signed-rank test, exact with ties too. Patients with no difference are left out."""
    changed = np.round(differences, 10)
    changed = changed[changed != 0]
    ranks = (2 * stats.rankdata(np.abs(changed))).astype(int)  # doubled, because tied ranks end in a half
    if len(ranks) > 200:
        return float(stats.wilcoxon(changed).pvalue)
    smaller = min(ranks[changed > 0].sum(), ranks[changed < 0].sum())
    chances = np.zeros(ranks.sum() + 1)  # of each sum of positive ranks, when every sign is a coin toss
    chances[0] = 1
    for rank in ranks:
        chances = (chances + np.roll(chances, rank)) / 2
    return min(2 * float(chances[: smaller + 1].sum()), 1.0)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values for being several, by Holm's step-down method."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def fewest_patients(comparisons: int = 1) -> int:
    """The fewest patients who, all changing the same way, give an adjusted p below 0.05."""
    return math.floor(math.log2(2 * comparisons / ALPHA)) + 1


@dataclass(frozen=True)
class Difference:
    """`first` minus `second`, over the patients for whom both have a score.

    Attributes:
        better: those for whom `first` has the better score.
        worse: those for whom `second` has.
        unpaired: the patients left out because only one of the two has a defined score.
    """

    first: str
    second: str
    patients: int
    better: int
    worse: int
    unpaired: int
    difference: Estimate
    p: float
    p_holm: float
    conclusion: str


def paired_differences(
    scores: Mapping[str, pd.Series | pd.DataFrame], pairs: Sequence[tuple[str, str]], *, lower_is_better: bool = False
) -> list[Difference]:
    """Test each pair, as one family. A model's scores are indexed by patient, with a column for each seed."""
    tables = [pd.DataFrame(scores[a] - scores[b]).dropna(axis=1, how="all").dropna() for a, b in pairs]
    p_values = [wilcoxon(table.mean(axis=1).to_numpy(float)) if table.size else 1.0 for table in tables]
    results = []
    for (first, second), table, p, adjusted in zip(pairs, tables, p_values, holm(p_values), strict=True):
        values = table.to_numpy(float) if table.size else np.empty(0)
        difference = estimate(values)
        if adjusted < ALPHA and difference.excludes_zero:
            conclusion = "better" if (difference.mean < 0) == lower_is_better else "worse"
        else:
            conclusion = "too few patients" if len(values) < fewest_patients(len(pairs)) else "cannot tell"
        scored = pd.concat([scores[first], scores[second]]).dropna(how="all").index.nunique()
        gains = np.round(table.mean(axis=1).dropna().to_numpy(float), 10) * (-1 if lower_is_better else 1)
        counts = len(values), int((gains > 0).sum()), int((gains < 0).sum()), scored - len(values)
        results.append(Difference(first, second, *counts, difference, p, adjusted, conclusion))
    return results
