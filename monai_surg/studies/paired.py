"""Comparing models patient by patient."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from monai_surg.studies.report import Report, interval, number
from monai_surg.studies.statistics import ALPHA, Estimate, estimate, fewest_patients, holm, wilcoxon


@dataclass(frozen=True)
class Difference:
    """`first` minus `second`, over the patients for whom both have a score.

    Attributes:
        unpaired: the patients left out because only one of the two has a defined score.
    """

    first: str
    second: str
    patients: int
    unpaired: int
    difference: Estimate
    p: float
    p_holm: float
    conclusion: str


def paired_differences(
    scores: Mapping[str, pd.Series | pd.DataFrame], pairs: Sequence[tuple[str, str]], *, lower_is_better: bool = False
) -> list[Difference]:
    """Test each pair, as one family. A model's scores are indexed by patient, with a column for each seed."""
    tables = [
        pd.DataFrame(scores[first] - scores[second]).dropna(axis=1, how="all").dropna() for first, second in pairs
    ]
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
        results.append(
            Difference(first, second, len(values), scored - len(values), difference, p, adjusted, conclusion)
        )
    return results


def report_differences(report: Report, differences: Sequence[Difference], score: str) -> None:
    """Add a family of comparisons to a report, with what limits them."""
    rows = [
        {
            "this": d.first,
            "against": d.second,
            "patients": d.patients,
            f"difference in {score}": number(d.difference.mean, signed=True),
            "95% interval": interval(d.difference),
            "p": f"{d.p:.2g}",
            "p (Holm)": f"{d.p_holm:.2g}",
            "conclusion": d.conclusion,
        }
        for d in differences
    ]
    report.table(rows)
    if any(d.conclusion == "too few patients" for d in differences):
        report.text(
            f"Too few patients for any conclusion: with {len(differences)} comparison{'s' * (len(differences) > 1)}, "
            f"the test needs at least {fewest_patients(len(differences))}, however large the difference."
        )
    if unpaired := max(d.unpaired for d in differences):
        report.text(f"Left out of a pair, because only one of the two has a defined score: up to {unpaired} patients.")
