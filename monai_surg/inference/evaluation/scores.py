"""Scores by frame, by patient and overall."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from monai_surg.data.hashing import digest
from monai_surg.data.patients.names import pseudonyms
from monai_surg.data.tables import write_csv
from monai_surg.errors import UserError, suggest
from monai_surg.files import read_json, write_json
from monai_surg.metrics.intervals import Estimate, estimate_distance, estimate_pooled, estimate_score, mean_ratio
from monai_surg.metrics.overlap import Counts

FORMAT_VERSION = 1
PER_FRAME = ("dice", "nsd", "hd95")
"""The scores of each frame, which are averaged within each patient and then over patients."""
COUNTED = ("pixels", "pixels_band", "presence", "presence_band")
FRAME_COLUMNS = (
    *("frame", "patient", "class", "mask", *PER_FRAME),
    *(f"{kind}_{count}" for kind in COUNTED for count in Counts._fields),
)
POOLED = {
    **{f"{s}{band}": (f"pixels{band}", s) for band in ("", "_band") for s in ("iou", "precision", "recall")},
    **{f"presence_{s}{band}": (f"presence{band}", s) for band in ("", "_band") for s in ("precision", "recall", "f1")},
}
"""For each pooled score, the counts that it is made from and the property of `Counts` that makes it."""
METRICS = (*PER_FRAME, *POOLED)
_COUNTS = list(FRAME_COLUMNS[-3 * len(COUNTED) :])
_TAG = "monai_surg.patient_scores."
_LONGEST_TAG = 5000


@dataclass(frozen=True, eq=False)
class Scores:
    """How well a model's masks match the annotations.

    Attributes:
        frames: a row for each frame and each class that its annotation covers. `mask` is the annotation's digest.
        classes: for each scored class, the classes of the data that it stands for.
        unions: those of `classes` that are not outputs of the model but unions of them.
        caveats: why these scores may be too good, for whoever compares them.
        tolerance: that of NSD, in pixels at a frame height of 480. None for stored scores that have no NSD.
        notes: what a reader should know of how the frames were predicted.
    """

    frames: pd.DataFrame
    classes: Mapping[str, tuple[str, ...]]
    unions: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()
    tolerance: float | None = None
    notes: tuple[str, ...] = ()

    @cached_property
    def patients(self) -> pd.DataFrame:
        """A row for each class and patient: the means of `PER_FRAME`, and the scores pooled over their frames."""
        groups = self.frames.groupby(["class", "patient"])
        table = groups[list(PER_FRAME)].mean().astype(float)
        table["masks"], table["frames"] = groups["mask"].agg(lambda masks: digest(sorted(masks))), groups.size()
        table["undefined_frames"] = table["frames"] - groups["dice"].count()
        for metric, (part, whole) in self._fractions.items():
            table[metric] = (part / whole).unstack()
        return table.reset_index()[["patient", "class", "masks", "frames", "undefined_frames", *METRICS]]

    def summary(self) -> dict[str, Any]:
        """The overall figures, fit for JSON and free of names. What is undefined is None.

        `sd` is the standard deviation between patients, and `low` and `high` bound a 95% interval over them.
        """
        outputs = self.patients[~self.patients["class"].isin(self.unions)]
        dice = outputs.pivot(index="patient", columns="class", values="dice")
        overall = estimate_pooled(dice.fillna(0).to_numpy(), dice.notna().to_numpy())
        return {
            "patients": int(self.frames["patient"].nunique()),
            "frames": int(self.frames["frame"].nunique()),
            **_with_spread("dice", overall, dice.mean(axis=1).to_numpy()),
            "nsd_tolerance": self.tolerance,
            "classes": {name: self._summarise(name) for name in self.classes},
        }

    def pooled(self, metric: str, classes: Sequence[str]) -> dict[str, float | None]:
        """One of `POOLED` as the mean over `classes`, under its own name, with its `_sd`, `_low` and `_high`."""
        parts, wholes = self._fractions[metric]
        own = parts.columns.isin(classes)
        part, whole = parts.to_numpy()[:, own], wholes.to_numpy()[:, own]
        return _with_spread(metric, estimate_pooled(part, whole), mean_ratio(part, whole))

    def flat(self) -> dict[str, float]:
        """The defined figures under keys that MLflow accepts: `dice`, `liver/dice`, `liver/dice_worst`, `liver/iou`.

        `dice` is the mean over the model's classes. It is missing only if nothing was annotated or predicted.
        """
        summary = self.summary()
        flat = {key: summary[key] for key in ("dice", "dice_low", "dice_high")}
        taken: set[str] = set()
        for name, figures in summary["classes"].items():
            key = re.sub(r"[^\w-]+", "_", name.replace("+", "_and_"))[:200]
            while key in taken:
                key += "_"
            taken.add(key)
            if figures:
                for metric, part in product(PER_FRAME, ("mean", "median", "worst")):
                    flat[f"{key}/{metric}_{part}".removesuffix("_mean")] = figures[metric][part]
                flat |= {f"{key}/{metric}": figures[metric] for metric in POOLED}
        return {key: value for key, value in flat.items() if value is not None}

    def under_pseudonyms(self) -> pd.DataFrame:
        """`patients`, with a pseudonym in place of each name, and in their order."""
        table = self.patients.assign(patient=self.patients["patient"].map(pseudonyms(self.patients["patient"])))
        return table.sort_values(["class", "patient"]).round(8)

    def shareable(self) -> dict[str, Any]:
        """The table by patient under pseudonyms, fit for JSON. It is all that `compare` needs."""
        return {"format_version": FORMAT_VERSION, **self._about(), "patients": _columns(self.under_pseudonyms())}

    def tags(self) -> dict[str, str]:
        """`shareable()` as JSON, in pieces short enough for MLflow's tags. `from_tags` joins them again."""
        text = json.dumps(self.shareable(), separators=(",", ":"))
        starts = range(0, len(text), _LONGEST_TAG)
        return {f"{_TAG}{piece:04d}": text[start : start + _LONGEST_TAG] for piece, start in enumerate(starts)}

    def save(self, folder: Path) -> None:
        """Write `scores.json`, which `load` reads, `frames.csv` and `patients.csv`. They name files and patients."""
        write_csv(folder / "frames.csv", self.frames.drop(columns="mask"))
        patients = self.patients.drop(columns="masks")
        patients.insert(1, "pseudonym", patients["patient"].map(pseudonyms(patients["patient"])))
        write_csv(folder / "patients.csv", patients)
        content = {"summary": self.summary(), **self._about(), "frames": _columns(self.frames)}
        write_json(folder / "scores.json", {"format_version": FORMAT_VERSION, **content})

    @classmethod
    def load(cls, folder: Path) -> Scores:
        """Read what `save` wrote."""
        path = Path(folder) / "scores.json"
        saved = read_json(path)
        if not isinstance(saved, dict) or saved.get("format_version") != FORMAT_VERSION:
            raise UserError(f"{path} does not hold scores that this version of monai-surg reads. Evaluate again.")
        frames = pd.DataFrame(saved["frames"]).reindex(columns=FRAME_COLUMNS).astype(dict.fromkeys(PER_FRAME, float))
        classes = {name: tuple(parts) for name, parts in saved["classes"].items()}
        return cls(frames, classes, tuple(saved["unions"]), tuple(saved["caveats"]), saved.get("tolerance"))

    def _about(self) -> dict[str, Any]:
        classes = {name: list(parts) for name, parts in self.classes.items()}
        return {
            "classes": classes,
            "unions": list(self.unions),
            "caveats": list(self.caveats),
            "tolerance": self.tolerance,
        }

    @cached_property
    def _fractions(self) -> dict[str, tuple[pd.DataFrame, pd.DataFrame]]:
        """The numerator and the denominator of each pooled score: a row for each patient, a column for each class."""
        totals = self.frames.groupby(["patient", "class"])[_COUNTS].sum().unstack(fill_value=0).astype(float)
        counts = {kind: Counts(*(totals[f"{kind}_{count}"] for count in Counts._fields)) for kind in COUNTED}
        return {metric: counts[kind].fraction(score) for metric, (kind, score) in POOLED.items()}

    def _summarise(self, name: str) -> dict[str, Any] | None:
        patients = self.patients[self.patients["class"] == name]
        if patients.empty:
            return None
        figures = {
            "patients": int(patients["dice"].count()),
            "frames": int(patients["frames"].sum()),
            "undefined_frames": int(patients["undefined_frames"].sum()),
            **{metric: over_patients(patients[metric], metric) for metric in PER_FRAME},
        }
        return figures | {key: value for metric in POOLED for key, value in self.pooled(metric, [name]).items()}


def from_tags(tags: Mapping[str, str]) -> dict[str, Any] | None:
    """Return the `Scores.shareable()` that an MLflow run's tags hold, if they hold one."""
    return json.loads("".join(text for key, text in sorted(tags.items()) if key.startswith(_TAG)) or "null")


def require_metric(name: str) -> None:
    """Refuse a name that is not one of `METRICS`."""
    if name not in METRICS:
        raise UserError(f"There is no metric '{name}'.{suggest(name, METRICS)} Choose from {', '.join(METRICS)}.")


def plain_number(value: float) -> float | None:
    """A float for JSON, in which NaN is None."""
    return None if math.isnan(value) else float(value)


def over_patients(scores: pd.Series | pd.DataFrame, metric: str) -> dict[str, float | None]:
    """The mean, SD, 95% interval, median and worst of scores with a row for each patient, and a column a seed."""
    table = pd.DataFrame(scores).dropna().astype(float)
    mean, low, high = (estimate_distance if metric == "hd95" else estimate_score)(table.to_numpy())
    values = table.mean(axis=1)
    worst = values.max() if metric == "hd95" else values.min()
    figures = {"mean": mean, "sd": values.std(), "low": low, "high": high, "median": values.median(), "worst": worst}
    return {name: plain_number(value) for name, value in figures.items()}


def _with_spread(metric: str, overall: Estimate, by_patient: np.ndarray) -> dict[str, float | None]:
    figures = {"": overall.mean, "_sd": pd.Series(by_patient).std(), "_low": overall.low, "_high": overall.high}
    return {metric + suffix: plain_number(value) for suffix, value in figures.items()}


def _columns(table: pd.DataFrame) -> dict[str, list[Any]]:
    return table.astype(object).where(table.notna(), None).to_dict("list")
