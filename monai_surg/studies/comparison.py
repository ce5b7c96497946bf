"""Comparing finished runs by the scores that they recorded."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import pandas as pd

from monai_surg.data.tables import write_csv
from monai_surg.errors import UserError
from monai_surg.handlers.mlflow_store import is_missing, open_store, tracking_store
from monai_surg.inference.evaluation.scorer import in_common
from monai_surg.inference.evaluation.scores import FORMAT_VERSION, Scores, from_tags, require_metric
from monai_surg.inference.runs.run import open_run
from monai_surg.studies.plots import patients_plot
from monai_surg.studies.report import Report, distinct_names, label
from monai_surg.studies.statistics import Difference, paired_differences

_MLFLOW_ID = re.compile(r"[0-9a-f]{32}")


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

    def report(self) -> Report:
        report, score = Report("Comparison"), label(self.metric)
        report.text(f"{score} of {', '.join(self.classes)}, paired over {len(self.scores)} patients.")
        for name, caveats in self.caveats.items():
            report.text(f"{name}:", *caveats)
        worst = "max" if self.metric == "hd95" else "min"
        report.table(
            [
                {"run": name, f"mean {score}": values.mean(), "median": values.median(), "worst": values.agg(worst)}
                for name, values in self.scores.items()
            ]
        )
        report.differences(self.differences, score)
        report.text("This compares these models, not their methods: another seed would give other models.")
        return report

    def save(self, folder: Path) -> None:
        """Write `results.csv` and `report.html`."""
        rows = self.scores.rename_axis(columns="arm").unstack().reset_index(name=self.metric)
        write_csv(folder / "results.csv", rows)
        report = self.report()
        report.plot(patients_plot(self.scores, label(self.metric)), "Each line is a patient, and each bar their mean.")
        report.write(folder / "report.html")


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
    if _MLFLOW_ID.fullmatch(source) and not Path(source).exists():
        recorded, selected = _from_mlflow(source, tracking_uri)
    else:
        training = open_run(source).training
        recorded, selected = training.get("patient_scores"), bool(training.get("selected_on_validation"))
    if not recorded or recorded["format_version"] != FORMAT_VERSION:
        raise UserError(f"{source} holds no scores by patient. Give a finished run, or the output of evaluate.")
    return recorded | {"caveats": ["These patients chose its checkpoint, which flatters it."] if selected else []}


def _from_mlflow(run_id: str, tracking_uri: str | None) -> tuple[Any, bool]:
    from mlflow.exceptions import MlflowException

    uri = tracking_store(tracking_uri)
    missing = UserError(f"MLflow did not give the run {run_id}. Check the id, and name its store with --tracking-uri.")
    if is_missing(uri):
        raise missing
    try:
        data = open_store(uri).get_run(run_id).data
    except MlflowException as error:
        raise missing from error
    return from_tags(data.tags), data.params.get("select_checkpoint") == "True"
