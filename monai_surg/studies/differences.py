"""Paired differences in a report: one plain sentence, and the table behind it."""

from collections.abc import Sequence

from monai_surg.metrics.intervals import ALPHA
from monai_surg.reports.glossary import counted
from monai_surg.reports.report import Cell, Report, figure, interval
from monai_surg.studies.statistics import Difference, fewest_patients

_COLUMNS = {
    "this": "The model that the row is about.",
    "against": "The model that it is compared with.",
    "patients": "How many have a score from both.",
    "better : worse": "On how many of them this one did better, and on how many worse.",
    "95% interval": "The confidence interval of that difference. It assumes that the differences are roughly normal.",
    "p": "Wilcoxon's signed-rank test: the chance of so one-sided a result if the two were equally good.",
    "p (Holm)": "The same, raised to allow for the number of rows.",
    "conclusion": f"Better or worse only if p (Holm) is below {ALPHA} and the interval excludes zero.",
}


def finding(difference: Difference, *, verb: str = "scored higher") -> str:
    """Such as "A scored higher than B on all 4 patients, which is too few to conclude that it is better"."""
    d = difference
    sides = [(d.first, d.better), (d.second, d.worse)]
    decided = d.conclusion in ("better", "worse")
    (ahead, wins), (behind, losses) = (
        sides if (d.conclusion == "better" if decided else d.better >= d.worse) else sides[::-1]
    )
    if not d.patients:
        return f"No patient has a score from both {ahead} and {behind}, so they cannot be compared."
    everyone = f"all {d.patients} patients" if d.patients > 1 else "the only patient"
    if not wins:
        return f"{ahead} and {behind} did equally well on {everyone}."
    if wins == losses:
        return f"{ahead} and {behind} each {verb} on {wins} of {d.patients} patients, so neither is shown to be better."
    lead = f"{ahead} {verb} than {behind} on {everyone if wins == d.patients else f'{wins} of {d.patients} patients'}"
    if decided:
        return f"{lead}, which is more than chance explains."
    if d.conclusion == "too few patients":
        return f"{lead}, {'which is' if wins == d.patients else 'who are'} too few to conclude that it is better."
    return f"{lead}, which chance could explain."


def report_differences(report: Report, differences: Sequence[Difference], score: str) -> None:
    """Add a family of comparisons to a report, with what limits them."""
    column, count = f"difference in {score}", len(differences)
    rows = [
        {
            "this": d.first,
            "against": d.second,
            "conclusion": d.conclusion,
            "patients": d.patients,
            "better : worse": Cell(f"{d.better} : {d.worse}", {", better": d.better, ", worse": d.worse}),
            column: figure(d.difference.mean, "+"),
            "95% interval": interval(*d.difference[1:], "+"),
            "p": figure(d.p, ".2g"),
            "p (Holm)": figure(d.p_holm, ".2g"),
        }
        for d in differences
    ]
    way = "below" if score in ("HD95", "rank") else "above"
    meaning = f"This one's mean minus the other's{', in pixels' * (score == 'HD95')}. It is better {way} zero."
    report.table(f"differences in {score}", rows, _COLUMNS | {column: meaning})
    if few := [d.patients for d in differences if d.conclusion == "too few patients" and d.patients]:
        report.text(
            f"With {counted(max(few), 'patient')}, p cannot fall below {2.0 ** (1 - max(few)):.2g} however large the",
            f"difference. A conclusion from {counted(count, 'comparison')} needs at least {fewest_patients(count)}.",
        )
    if any(d.difference.excludes_zero and d.p_holm >= ALPHA for d in differences):
        report.text(
            f"An interval excludes zero although p is not below {ALPHA}. The interval trusts the differences to be",
            "roughly normal, which few patients cannot show, and makes no allowance for other rows. The test assumes",
            "neither, so the conclusion follows the test.",
        )
    if any(d.p_holm < ALPHA and not d.difference.excludes_zero for d in differences):
        report.text(
            f"An interval includes zero although p is below {ALPHA}. Most patients went one way, but large differences",
            "in a few of them, or between seeds, leave the mean in doubt.",
        )
    if unpaired := max(d.unpaired for d in differences):
        report.text(f"Left out of a pair, as only one of the two has a defined score: up to {unpaired} patients.")


def verb_for(metric: str) -> str:
    """How `finding` says that one model did better on a metric."""
    return "had a lower HD95" if metric == "hd95" else "scored higher"
