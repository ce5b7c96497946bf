"""The report of a study's arms: their scores, and each against the first."""

from collections.abc import Sequence

import pandas as pd

from monai_surg.reports.glossary import counted, label, with_unit
from monai_surg.reports.methods import Methods
from monai_surg.reports.plots import patients_plot
from monai_surg.reports.report import Report, figure, interval, number, spread_columns, with_spread
from monai_surg.studies.differences import finding, report_differences, verb_for
from monai_surg.studies.results import Results
from monai_surg.studies.statistics import Difference, paired_differences

_POOLED = {"pixels": ("iou", "iou_band", "precision", "recall"), "presence": ("presence_f1", "presence_f1_band")}
_BY_PATIENT = ("dice", "nsd", "hd95", "iou", "iou_band", "presence_f1")


def against_first(results: Results, metric: str) -> list[Difference]:
    """Compare each finished arm with the first one, patient by patient."""
    finished = [arm.name for arm in results.arms if arm.name not in results.failed]
    scores = {name: results.scores(name, metric) for name in finished}
    pairs = [(name, finished[0]) for name in finished[1:]]
    return paired_differences(scores, pairs, lower_is_better=metric == "hd95")


def report_arms(report: Report, results: Results, metrics: Sequence[str] = ("dice",)) -> None:
    """Add how the arms were scored, and for each of `metrics` a table with a row for each arm."""
    report.about(results.about)
    report.text(*_design(results))
    if results.failed:
        report.text(f"FAILED, and left out of all comparisons: {'; '.join(results.failed)}.", tone="warning")
    for metric in metrics if results.classes else ():
        report.score_heading(metric, results.tolerance)
        rows = [
            {"arm": arm + " (FAILED)" * (arm in results.failed)}
            | ({"steps": figure(row["steps"], ".0f")} if metric == "dice" else {})
            | spread_columns(
                {key.removeprefix(f"{metric}_"): value for key, value in row.items()} | {"mean": row[metric]}
            )
            for arm, row in results.summary.to_dict("index").items()
        ]
        report.table(metric, rows)


def report_methods(report: Report, results: Results) -> None:
    """End with the methods of the first arm, and how the others differ."""
    if not results.baseline:
        return
    methods = Methods()
    methods.model(results.baseline)
    if len(results.arms) > 1:
        first, *others = (arm.name for arm in results.arms if arm.name not in results.failed)
        methods.say(f"That describes the arm '{first}'. The others changed what their names say: {'; '.join(others)}.")
    methods.say(*_design(results)[:2], *[f"Each arm was trained with {results.repeats} seeds."] * (results.repeats > 1))
    methods.scores(results.tolerance)
    if len(results.arms) > 1:
        methods.tests()
    methods.add_to(report)


def ablation_report(results: Results, title: str, metrics: Sequence[str] = ("dice",)) -> Report:
    """The report of an ablation, or of the folds of one arm.

    Args:
        results: what `Study.run` returned.
        title: the page's.
        metrics: the scores on which each arm is tested against the first.
    """
    report, arms = Report(title), results.summary.to_dict("index")
    tested = {metric: against_first(results, metric) for metric in metrics}
    if differences := tested[metrics[0]]:
        best = max(differences, key=lambda d: d.difference.mean * (-1 if metrics[0] == "hd95" else 1))
        lead = [f"Of the other arms, {best.first} has the best mean {label(metrics[0])}."] * (len(differences) > 1)
        report.text(*lead, finding(best, verb=verb_for(metrics[0])), tone="finding")
    elif len(arms) == 1 and not results.failed:
        (row,) = arms.values()
        spread = f"SD {number(row['dice_sd'])}, 95% interval {interval(row['dice_low'], row['dice_high']).text}"
        report.text(f"Dice {number(row['dice'])} ({spread}), on {counted(row['patients'], 'patient')}.", tone="finding")
    report_arms(report, results, ("dice", "hd95") if results.tolerance is None else ("dice", "nsd", "hd95"))
    if not results.classes:
        return report
    report.heading("Pooled over all frames")
    report.text("± is the SD between patients, and the 95% interval over patients follows it.")
    tuned = {arm: f" ({row['threshold']:.2g})" if pd.notna(row["threshold"]) else "" for arm, row in arms.items()}
    meaning = {"arm": "One way to train, with its tuned threshold."} if any(tuned.values()) else {}
    for name, pooled in _POOLED.items():
        rows = [
            {"arm": arm + tuned[arm]} | {label(m): with_spread(row, m) for m in pooled} for arm, row in arms.items()
        ]
        report.table(name, rows, meaning)
    for metric, differences in tested.items():
        report.heading(f"{label(metric)} by patient")
        if differences:
            report_differences(report, differences, label(metric))
        table = results.patients.pivot(index="patient", columns="arm", values=metric)[results.summary.index]
        plot = patients_plot(table, with_unit(metric))
        report.plot(metric, plot, "Each dot or line is a patient, and each bar their mean.")
    if len(results.arms) == 1:
        patients = results.patients.sort_values("dice").filter(["patient", "fold", "status", *_BY_PATIENT])
        report.table("by patient", patients.rename(columns={m: label(m) for m in _BY_PATIENT}).to_dict("records"))
    if results.details["class"].nunique() > 1:
        report.heading("Dice of each class")
        report.table(
            "by class", [{"class": c, "arm": a, **spread_columns(f)} for (c, a), f in results.by_class().items()]
        )
    report_methods(report, results)
    return report


def _design(results: Results) -> list[str]:
    patients = results.patients["patient"].nunique()
    return [
        f"Scores are of {patients} patients, each held out in one of {results.folds} folds."
        if results.folds
        else f"Scores are of {counted(patients, 'validation patient')}.",
        f"Checkpoints and thresholds were chosen on {results.set_aside} more, set aside from training."
        if results.set_aside
        else "Nothing was tuned on them within the study.",
        f"Each arm is the mean of {results.repeats} seeds, whose spread is in the intervals of means over patients."
        if results.repeats > 1
        else "With one seed for each arm, intervals leave out the luck of training: --repeats adds it.",
    ]
