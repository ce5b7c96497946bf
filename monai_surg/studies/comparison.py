"""Comparing finished runs by the scores that they recorded."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import pandas as pd

from monai_surg.data.tables import write_csv
from monai_surg.errors import UserError
from monai_surg.handlers.run_ids import fetch_run, is_run_id
from monai_surg.inference.evaluation.scorer import in_common
from monai_surg.inference.evaluation.scores import FORMAT_VERSION, Scores, from_tags, over_patients, require_metric
from monai_surg.inference.runs.run import open_run
from monai_surg.reports.glossary import COLUMNS, counted, label, with_unit
from monai_surg.reports.methods import Methods
from monai_surg.reports.names import distinct_names
from monai_surg.reports.plots import patients_plot
from monai_surg.reports.report import Report, spread_columns
from monai_surg.studies.differences import finding, report_differences, verb_for
from monai_surg.studies.statistics import Difference, paired_differences


@dataclass(frozen=True)
class Comparison:
    """Runs that were scored on the same masks.

    Attributes:
        scores: a row for each patient's pseudonym and a column for each run: `metric`, as the mean over `classes`.
        caveats: for each run, why its scores may be too good.
    """

    metric: str
    classes: list[str]
    scores: pd.DataFrame
    differences: list[Difference]
    caveats: dict[str, list[str]]

    @property
    def summary(self) -> dict[str, dict[str, float | None]]:
        """For each run, the mean over patients with its SD, 95% interval, median and worst patient."""
        return {str(name): over_patients(values, self.metric) for name, values in self.scores.items()}

    @property
    def finding(self) -> str:
        """One plain sentence on the two runs with the best means."""
        best = self.scores.mean().sort_values(ascending=self.metric == "hd95", kind="stable").index[:2]
        closest = next(d for d in self.differences if {d.first, d.second} == set(best))
        return f"Of the two best of {self.scores.shape[1]} runs, " * (self.scores.shape[1] > 2) + finding(
            closest, verb=verb_for(self.metric)
        )

    def report(self) -> Report:
        report, score = Report("Comparison"), label(self.metric)
        scope = f"{score} of {', '.join(self.classes)}, paired over {counted(len(self.scores), 'patient')}"
        report.text(self.finding, tone="finding")
        for name, caveats in self.caveats.items():
            report.text(f"{name}:", *caveats, tone="warning")
        report.text(f"{scope}.", COLUMNS[score])
        rows = [{"run": name, **spread_columns(figures)} for name, figures in self.summary.items()]
        report.table(score, rows, {"run": "Its folder's name, or its MLflow id."})
        report_differences(report, self.differences, score)
        report.text("This compares these models, not their methods: another seed would give other models.")
        plot = patients_plot(self.scores, with_unit(self.metric))
        report.plot(score, plot, "Each line is a patient, and each bar their mean.")
        methods = Methods()
        methods.say(f"{self.scores.shape[1]} models were scored against the same outlines, by {scope}.")
        methods.tests()
        methods.add_to(report)
        return report

    def save(self, folder: Path) -> None:
        """Write `results.csv`, with a row for each run and patient."""
        rows = self.scores.rename_axis(columns="arm").unstack().reset_index(name=self.metric)
        write_csv(folder / "results.csv", rows)


def compare(
    sources: Sequence[str | Path], *, metric: str = "dice", only: str | None = None, tracking_uri: str | None = None
) -> Comparison:
    """Test every pair of runs, given as run folders, output folders of `evaluate`, or MLflow ids.

    Args:
        sources: two or more.
        metric: one of the scores by patient, such as dice or hd95.
        tracking_uri: the MLflow store that knows the ids.
        only: one class. By default, the mean over the classes that all runs have.
    """
    require_metric(metric)
    if len(sources) < 2:
        raise UserError("A comparison needs at least two runs. Give another.")
    names = distinct_names([Path(source) for source in sources])
    recorded = [_load(str(source), tracking_uri) for source in sources]
    if metric == "nsd" and (len(tolerances := {each.get("tolerance") for each in recorded}) > 1 or None in tolerances):
        raise UserError(
            "These runs have no NSD at one tolerance. Score each with `monai-surg evaluate RUN DATA --out DIR`, "
            "and compare those folders."
        )
    shared = in_common((each["classes"] for each in recorded), only)
    tables = []
    for index, each in enumerate(recorded):
        table = pd.DataFrame(each["patients"]).astype({metric: float})
        common_name = {names_of_class[index]: names_of_class[0] for names_of_class in shared}
        tables.append(table.assign(**{"class": table["class"].map(common_name)}).dropna(subset="class"))
    for source, table in zip(sources[1:], tables[1:], strict=True):
        _require_same_masks(tables[0], table, f"{sources[0]} and {source}")
    # Pseudonyms differ between machines, but a patient's masks do not.
    pseudonym_of = tables[0].set_index(["class", "masks"])["patient"]
    if pseudonym_of.index.is_unique:
        tables = [table.drop(columns="patient").join(pseudonym_of, on=["class", "masks"]) for table in tables]
    scores = pd.DataFrame({name: t.groupby("patient")[metric].mean() for name, t in zip(names, tables, strict=True)})
    pairs = [(later, earlier) for earlier, later in combinations(names, 2)]
    differences = paired_differences(dict(scores.items()), pairs, lower_is_better=metric == "hd95")
    caveats = {name: each["caveats"] for name, each in zip(names, recorded, strict=True) if each["caveats"]}
    return Comparison(metric, [names_of_class[0] for names_of_class in shared], scores, differences, caveats)


def _require_same_masks(first: pd.DataFrame, second: pd.DataFrame, both: str) -> None:
    if sorted(first["class"] + first["masks"]) != sorted(second["class"] + second["masks"]):
        what = "masks or frames" if set(first["patient"]) == set(second["patient"]) else "patients"
        raise UserError(
            f"{both} were scored on different {what}. Score each with `monai-surg evaluate RUN DATA --out DIR` "
            "on the same held-out data, and compare those folders."
        )


def _load(source: str, tracking_uri: str | None) -> dict[str, Any]:
    """Return `Scores.shareable()` of a source."""
    if (Path(source) / "scores.json").is_file():
        return Scores.load(Path(source)).shareable()
    if is_run_id(source):
        data = fetch_run(source, tracking_uri).data
        recorded, selected = from_tags(data.tags), data.params.get("select_checkpoint") == "True"
    else:
        training = open_run(source).training
        recorded, selected = training.get("patient_scores"), bool(training.get("selected_on_validation"))
    if not recorded or recorded["format_version"] != FORMAT_VERSION:
        raise UserError(
            f"{source} holds no scores by patient. Score it with `monai-surg evaluate RUN DATA --out DIR` on patients "
            "that it has not seen, and compare that folder."
        )
    return recorded | {"caveats": ["These patients chose its checkpoint, which flatters it."] if selected else []}
