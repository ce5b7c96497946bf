"""Scores by frame, by patient and overall."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from monai_surg.data.hashing import digest
from monai_surg.data.patients import pseudonyms
from monai_surg.data.tables import write_csv
from monai_surg.errors import UserError, suggest
from monai_surg.files import read_json, write_json
from monai_surg.metrics.overlap import Counts

FORMAT_VERSION = 1
COUNTED = ("pixels", "pixels_band", "presence", "presence_band")
FRAME_COLUMNS = (
    *("frame", "patient", "class", "mask", "dice", "hd95"),
    *(f"{kind}_{count}" for kind in COUNTED for count in Counts._fields),
)
POOLED = {
    **{f"{s}{band}": (f"pixels{band}", s) for band in ("", "_band") for s in ("iou", "precision", "recall")},
    **{f"presence_{s}{band}": (f"presence{band}", s) for band in ("", "_band") for s in ("precision", "recall", "f1")},
}
"""For each pooled score, the counts that it is made from and the property of `Counts` that makes it."""
METRICS = ("dice", "hd95", *POOLED)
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
    """

    frames: pd.DataFrame
    classes: Mapping[str, tuple[str, ...]]
    unions: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()

    @cached_property
    def patients(self) -> pd.DataFrame:
        """A row for each class and patient: mean Dice and HD95 over frames, and the scores pooled over them."""
        rows = [
            {"patient": patient, "class": name, "masks": digest(sorted(frames["mask"])), **_over_frames(frames)}
            for (name, patient), frames in self.frames.groupby(["class", "patient"])
        ]
        return pd.DataFrame(rows, columns=["patient", "class", "masks", "frames", "undefined_frames", *METRICS])

    def summary(self) -> dict[str, Any]:
        """The overall figures, fit for JSON and free of names. What is undefined is None."""
        classes = {name: self._summarise(name) for name in self.classes}
        means = [c["dice"]["mean"] for name, c in classes.items() if c and name not in self.unions]
        return {
            "patients": int(self.frames["patient"].nunique()),
            "frames": int(self.frames["frame"].nunique()),
            "dice": plain_number(pd.Series(means, dtype=float).mean()),
            "classes": classes,
        }

    def flat(self) -> dict[str, float]:
        """The defined figures under keys that MLflow accepts: `dice`, `liver/dice`, `liver/dice_worst`, `liver/iou`.

        `dice` is the mean over the model's classes. It is missing only if nothing was annotated or predicted.
        """
        summary = self.summary()
        flat = {"dice": summary["dice"]}
        taken: set[str] = set()
        for name, figures in summary["classes"].items():
            key = re.sub(r"[^\w-]+", "_", name.replace("+", "_and_"))[:200]
            while key in taken:
                key += "_"
            taken.add(key)
            for metric in METRICS if figures else ():
                parts = figures[metric] if isinstance(figures[metric], dict) else {"mean": figures[metric]}
                flat |= {f"{key}/{metric}_{part}".removesuffix("_mean"): value for part, value in parts.items()}
        return {key: value for key, value in flat.items() if value is not None}

    def shareable(self) -> dict[str, Any]:
        """The table by patient under pseudonyms, fit for JSON. It is all that `compare` needs."""
        table = self.patients.assign(patient=self.patients["patient"].map(pseudonyms(self.patients["patient"])))
        table = table.sort_values(["class", "patient"]).round(8)
        return {"format_version": FORMAT_VERSION, **self._about(), "patients": _columns(table)}

    def tags(self) -> dict[str, str]:
        """`shareable()` as JSON, in pieces short enough for MLflow's tags. `from_tags` joins them again."""
        text = json.dumps(self.shareable(), separators=(",", ":"))
        starts = range(0, len(text), _LONGEST_TAG)
        return {f"{_TAG}{piece:04d}": text[start : start + _LONGEST_TAG] for piece, start in enumerate(starts)}

    def save(self, folder: Path) -> None:
        """Write `scores.json`, which `load` reads, `frames.csv` and `patients.csv`. They name files and patients."""
        write_csv(folder / "frames.csv", self.frames.drop(columns="mask"))
        write_csv(folder / "patients.csv", self.patients.drop(columns="masks"))
        content = {"summary": self.summary(), **self._about(), "frames": _columns(self.frames)}
        write_json(folder / "scores.json", {"format_version": FORMAT_VERSION, **content})

    @classmethod
    def load(cls, folder: Path) -> "Scores":
        """Read what `save` wrote."""
        path = Path(folder) / "scores.json"
        saved = read_json(path)
        if not isinstance(saved, dict) or saved.get("format_version") != FORMAT_VERSION:
            raise UserError(f"{path} does not hold scores that this version of monai-surg reads. Evaluate again.")
        frames = pd.DataFrame(saved["frames"]).astype({"dice": float, "hd95": float})
        classes = {name: tuple(parts) for name, parts in saved["classes"].items()}
        return cls(frames, classes, tuple(saved["unions"]), tuple(saved["caveats"]))

    def _about(self) -> dict[str, Any]:
        classes = {name: list(parts) for name, parts in self.classes.items()}
        return {"classes": classes, "unions": list(self.unions), "caveats": list(self.caveats)}

    def _summarise(self, name: str) -> dict[str, Any] | None:
        frames, patients = (table[table["class"] == name] for table in (self.frames, self.patients))
        if frames.empty:
            return None
        pooled = _over_frames(frames)
        return {
            "patients": int(patients["dice"].count()),
            "frames": len(frames),
            "undefined_frames": pooled["undefined_frames"],
            "dice": _over_patients(patients["dice"], worst="min"),
            "hd95": _over_patients(patients["hd95"], worst="max"),
            **{metric: plain_number(pooled[metric]) for metric in POOLED},
        }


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


def _over_frames(frames: pd.DataFrame) -> dict[str, float]:
    totals = {kind: Counts(*(int(frames[f"{kind}_{count}"].sum()) for count in Counts._fields)) for kind in COUNTED}
    return {
        "frames": len(frames),
        "undefined_frames": int(frames["dice"].isna().sum()),
        "dice": frames["dice"].mean(),
        "hd95": frames["hd95"].mean(),
        **{metric: getattr(totals[kind], score) for metric, (kind, score) in POOLED.items()},
    }


def _over_patients(values: pd.Series, *, worst: str) -> dict[str, float | None]:
    statistics = {"mean": "mean", "median": "median", "worst": worst}
    return {name: plain_number(values.dropna().agg(statistic)) for name, statistic in statistics.items()}


def _columns(table: pd.DataFrame) -> dict[str, list[Any]]:
    return table.astype(object).where(table.notna(), None).to_dict("list")
