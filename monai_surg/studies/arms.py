"""The arms of a study, and those of the two papers' ablations."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from monai_surg.engines.workflow.settings import PATHS


@dataclass(frozen=True)
class Arm:
    """One way to train.

    Args:
        name: what tables and MLflow call it.
        settings: the bundle's ids in which it differs from the study's.
        tune: "iou" or "iou_band", to score it at the threshold that is best for that on the patients set aside.
    """

    name: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    tune: str | None = None


@dataclass(frozen=True)
class Preset:
    """A paper's ablation. The first arm is the baseline."""

    bundle: str
    arms: tuple[Arm, ...]
    metrics: tuple[str, ...] = ("dice",)
    set_aside: float = 0


def _owen(labels: str, method: str = "supervised", tune: str | None = None) -> Arm:
    name = labels + " + self-training" * (method == "self_training")
    tuned = {None: "", "iou": " at tuned threshold", "iou_band": " at band-tuned threshold"}[tune]
    return Arm(name + tuned, {"labels": labels, "method": method}, tune)


PRESETS = {
    "fu": Preset(
        "liver_mean_teacher",
        (
            Arm("supervised", {"method": "supervised"}),
            Arm("supervised + affine", {"method": "supervised_affine"}),
            Arm("mean teacher without unlabelled", {"method": "mean_teacher", "unlabelled_fraction": 0}),
            Arm("mean teacher", {"method": "mean_teacher", "unlabelled_fraction": 1}),
        ),
    ),
    "owen": Preset(
        "critical_structures",
        (
            *(_owen(labels, method) for labels in ("hard", "relaxed") for method in ("supervised", "self_training")),
            _owen("dilated"),
            _owen("dilated", "self_training"),
            _owen("hard", tune="iou"),
            _owen("hard", tune="iou_band"),
        ),
        metrics=("iou", "iou_band"),
        set_aside=0.2,
    ),
}


def arms_of(choices: Sequence[Mapping[str, Any]]) -> list[Arm]:
    """Name an arm after each set of settings. A path may name a patient, so it appears as a number."""
    paths: dict[str, int] = {}

    def shown(key: str, value: Any) -> str:
        text = str(value)
        if value is not None and (key in PATHS or text.startswith((os.sep, "~")) or Path(text[:255]).is_file()):
            return f"path {paths.setdefault(text, len(paths) + 1)}"
        return text

    return [Arm(" ".join(f"{k}={shown(k, v)}" for k, v in choice.items()) or "default", choice) for choice in choices]


def cross(first: Sequence[Arm], second: Sequence[Arm]) -> list[Arm]:
    """Every arm of `first` with every arm of `second`."""
    return [Arm(f"{a.name} {b.name}", {**a.settings, **b.settings}, a.tune or b.tune) for b in second for a in first]
