"""The report of a study's arms: their scores, and each against the first."""

from collections.abc import Sequence

import pandas as pd

from monai_surg.studies.plots import patients_plot
from monai_surg.studies.report import LABELS, Report, interval, label, number
from monai_surg.studies.results import Results
from monai_surg.studies.statistics import Difference, paired_differences


def against_first(results: Results, metric: str) -> list[Difference]:
    """Compare each finished arm with the first one, patient by patient."""
    finished = [arm.name for arm in results.arms if arm.name not in results.failed]
    scores = {name: results.scores(name, metric) for name in finished}
    pairs = [(name, finished[0]) for name in finished[1:]]
    return paired_differences(scores, pairs, lower_is_better=metric == "hd95")


def report_arms(report: Report, results: Results) -> None:
    """Add how the arms were scored, and a row for each."""
    patients = results.patients["patient"].nunique()
    report.text(
        f"Scored on {patients} patients, each held out in one of {results.folds} folds."
        if results.folds
        else f"Scored on {patients} validation patient{'s' * (patients > 1)}.",
        f"Checkpoints and thresholds were chosen on {results.set_aside} more, set aside from training."
        if results.set_aside
        else "No checkpoint or threshold was chosen on them.",
        f"Each arm is the mean of {results.repeats} seeds, whose spread is in the intervals."
        if results.repeats > 1
        else "With one seed for each arm, intervals leave out the luck of training: --repeats adds it.",
    )
    if results.failed:
        report.text(f"FAILED, and left out of all comparisons: {'; '.join(results.failed)}.")
    if not results.classes:
        return
    report.text(f"By patient, for {', '.join(results.classes)}:")
    arms = results.summary.to_dict("index")
    report.table(
        [
            {
                "arm": arm + " (FAILED)" * (arm in results.failed),
                "steps": "-" if pd.isna(row["steps"]) else f"{row['steps']:.0f}",
                "mean Dice": row["dice"],
                "95% interval": interval((row["dice"], row["dice_low"], row["dice_high"]), signed=False),
                "median": row["dice_median"],
                "worst": row["dice_worst"],
                "mean HD95": row["hd95"],
            }
            for arm, row in arms.items()
        ]
    )


def ablation_report(results: Results, title: str, metrics: Sequence[str] = ("dice",)) -> Report:
    """The report of an ablation, or of the folds of one arm."""
    report = Report(title)
    report_arms(report, results)
    if not results.classes:
        return report
    report.text("Pooled over all frames:")
    pooled = ["iou", "iou_band", "precision", "recall", "presence_f1", "presence_f1_band"]
    report.table(
        [
            {"arm": arm + (f" ({row['threshold']:.2g})" if pd.notna(row["threshold"]) else "")}
            | {label(metric): row[metric] for metric in pooled}
            for arm, row in results.summary.to_dict("index").items()
        ]
    )
    for metric in metrics:
        if differences := against_first(results, metric):
            report.heading(f"{label(metric)}, paired by patient")
            report.differences(differences, label(metric))
        table = results.patients.pivot(index="patient", columns="arm", values=metric)[results.summary.index]
        report.plot(patients_plot(table, label(metric)), "Each dot or line is a patient, and each bar their mean.")
    if len(results.arms) == 1:
        rows = results.patients.sort_values("dice").filter(["patient", "fold", "status", *LABELS])
        report.table(rows.rename(columns=LABELS).to_dict("records"))
    if results.details["class"].nunique() > 1:
        report.heading("Mean Dice of each class")
        by_class = results.details.groupby(["class", "arm"], sort=False)["dice"].mean().unstack("arm")
        report.table([{"class": name, **row.map(number)} for name, row in by_class.iterrows()])
    return report
