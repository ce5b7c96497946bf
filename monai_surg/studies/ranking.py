"""Analysing the files that raters saved from a ranking page."""

import math
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from monai_surg.data.tables import write_csv
from monai_surg.errors import UserError
from monai_surg.files import read_json
from monai_surg.reports.glossary import counted
from monai_surg.reports.methods import Methods
from monai_surg.reports.plots import patients_plot
from monai_surg.reports.report import Report, figure, number
from monai_surg.studies.differences import finding, report_differences
from monai_surg.studies.statistics import paired_differences

FORMAT_VERSION = 1
_COLUMNS = {
    "model": "The run that drew the overlays.",
    "mean rank": "The mean over patients of its place among the overlays. 1 is the best.",
    "first or joint first": "The share of all answers in which no overlay was placed above it.",
    "rater": "The name that they gave.",
    "frames": "How many they ranked.",
}


def key_path(folder: Path) -> Path:
    return folder / "private" / "key.json"


def kendall_w(ranks: np.ndarray) -> float:
    """The agreement of (raters, models) mid-ranks: 1 when all rank alike, and about 1 / raters by chance."""
    centred = ranks - ranks.mean(axis=1, keepdims=True)
    spread = (centred**2).sum()  # ties lower it, which is the usual correction for them
    return float((centred.sum(0) ** 2).sum() / (len(ranks) * spread)) if spread else math.nan


class Ranking:
    """The raters' answers for the page in `folder`. Rank 1 is the best, and tied overlays share their mean rank.

    Args:
        folder: the output folder of `prepare_ranking`.
        files: what the raters downloaded from its page.

    Attributes:
        ranks: a row for each rater and frame, and a column for each model.
        patients: the mean rank of each model for each patient, which is the unit of the tests.
    """

    def __init__(self, folder: Path, files: Sequence[Path]) -> None:
        if not key_path(folder).is_file():
            raise UserError(f"{key_path(folder)} is missing. Give as --out the folder in which rank.html was made.")
        key = read_json(key_path(folder))
        if key["format_version"] != FORMAT_VERSION:
            raise UserError(f"{folder} was written by another version of monai-surg. Analyse it with that one.")
        self.frames = len(key["items"])
        rows: dict[tuple[str, str, str], dict[str, int]] = {}
        sources: dict[str, Path] = {}
        for path in files:
            rater, answers = _read_answers(path, key)
            if sources.setdefault(rater.casefold(), path) != path:
                raise UserError(f"{sources[rater.casefold()]} and {path} are both by {rater}. Give the later one only.")
            rows |= {(rater, key["items"][item]["patient"], item): ranks for item, ranks in answers.items()}
        index = pd.MultiIndex.from_tuples(list(rows), names=["rater", "patient", "item"])
        self.ranks = pd.DataFrame(list(rows.values()), index, key["models"]).rank(axis=1)
        self.patients = self.ranks.groupby(level="patient").mean()
        pairs = [(later, earlier) for earlier, later in combinations(key["models"], 2)]
        self.differences = paired_differences(dict(self.patients.items()), pairs, lower_is_better=True)
        shared = [ranks.to_numpy() for _, ranks in self.ranks.groupby(level="item") if len(ranks) > 1]
        self.agreement = float(pd.Series(list(map(kendall_w, shared)), dtype=float).mean())

    def report(self) -> Report:
        raters = self.ranks.groupby(level="rater")
        report, means = Report("Blind ranking"), self.patients.mean().sort_values()
        closest = next(d for d in self.differences if {d.first, d.second} == set(means.index[:2]))
        report.text(finding(closest, verb="was ranked higher"), tone="finding")
        design = (
            f"{counted(len(raters), 'rater')} ranked the overlays of {len(means)} models, blind and in random order, "
            f"on up to {counted(self.frames, 'frame')} of {counted(len(self.patients), 'patient')}. "
            "The frames are those on which the models disagree most, not typical ones."
        )
        report.text(design)
        first = self.ranks.eq(self.ranks.min(axis=1), axis=0).mean()
        rows = [
            {"model": m, "mean rank": means[m], "first or joint first": figure(first[m], ".0%")} for m in means.index
        ]
        report.table("ranks", rows, _COLUMNS)
        plot = patients_plot(self.patients, "mean rank (lower is better)")
        report.plot("ranks", plot, "Each line is a patient, and each bar their mean.")
        report.heading("Paired by patient")
        report_differences(report, self.differences, "rank")
        report.text("The conclusions hold for these raters: they are not a sample of all raters.")
        report.heading("Raters")
        rows = [
            {"rater": rater, "frames": len(ranks), **{f"rank of {m}": v for m, v in ranks.mean().items()}}
            for rater, ranks in raters
        ]
        report.table(
            "raters", rows, _COLUMNS | {f"rank of {m}": "Their mean for it. 1 is the best." for m in means.index}
        )
        report.text(
            "Agreement cannot be measured until two raters have told the overlays of one frame apart."
            if math.isnan(self.agreement)
            else f"Agreement, as Kendall's W averaged over frames, is {number(self.agreement)}. "
            f"Full agreement gives 1, and chance about {1 / len(raters):.2f}."
        )
        methods = Methods()
        methods.say(design, "Tied overlays shared their mean rank, and ranks were averaged within each patient.")
        methods.tests()
        methods.add_to(report)
        return report

    def save(self, folder: Path) -> None:
        """Write `results.csv`, with a row for each model and patient, and every answer in `details.csv`."""
        for name, table in (("results.csv", self.patients), ("details.csv", self.ranks)):
            rows = table.melt(var_name="arm", value_name="rank", ignore_index=False).reset_index()
            write_csv(folder / name, rows.set_index(["arm", *table.index.names]).sort_index().reset_index())


def _read_answers(path: Path, key: dict[str, Any]) -> tuple[str, dict[str, dict[str, int]]]:
    """Return the rater, and for each frame that they ranked, each model's place."""
    saved = read_json(path)
    if not isinstance(saved, dict) or saved.get("format_version") != FORMAT_VERSION or "study" not in saved:
        raise UserError(f"{path} was not saved by a ranking page. Give the files that the raters downloaded.")
    if saved["study"] != key["study"]:
        raise UserError(f"{path} belongs to another ranking page. Give as --out the folder in which that was made.")
    try:
        rater, answers = saved["rater"].strip(), {}
        for item, places in saved["rankings"].items():
            models = key["items"][item]["models"]
            answers[item] = {model: range(1, len(models) + 1).index(places[o]) for o, model in models.items()}
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise UserError(f"{path} was changed after it was saved. Ask the rater to download it again.") from error
    if not answers:
        raise UserError(f"{path} ranks no frame. Leave it out, or ask {rater} to finish and download it again.")
    return rater, answers
