"""Whether more labels still help: how well each proposal matched the label that was then saved."""

from collections.abc import Mapping, Sequence
from statistics import mean, variance
from typing import Any

import numpy as np

from monai_surg.label.validation import counted
from monai_surg.media.images import IGNORE

_FEWEST_FRAMES = 3  # that show a class, before its proposals mean anything
_FEWEST_MATCHES, _WINDOW = 4, 10  # in each of the two halves that are compared
_GOOD = 0.9
_WORTH_LABELLING = 0.05  # the gain in Dice from one half to the next
_LAGGING = 0.15  # how far a patient's proposals lie below the others'


def match(proposal: np.ndarray, label: np.ndarray, classes: Mapping[str, int]) -> dict[str, float]:
    """The Dice of each class that either (H, W) map shows, on the pixels that are not marked unsure."""
    sure = (label != IGNORE) | (IGNORE in classes.values())
    dice = {}
    for name, value in classes.items():
        proposed, saved = (proposal == value) & sure, label == value
        if total := np.count_nonzero(proposed) + np.count_nonzero(saved):
            dice[name] = round(float(2 * np.count_nonzero(proposed & saved) / total), 4)
    return dice


def trend(dice: Sequence[float]) -> str:
    """Compare a class's latest matches with those before: "good", "rising", "level", or "unknown" within the noise."""
    half = min(len(dice) // 2, _WINDOW)
    if half < _FEWEST_MATCHES:
        return "unknown"
    before, after = dice[-2 * half : -half], dice[-half:]
    gain, error = mean(after) - mean(before), ((variance(after) + variance(before)) / half) ** 0.5
    if mean(after) >= _GOOD:
        return "good"
    if gain > max(error, _WORTH_LABELLING / 2):
        return "rising"
    return "level" if gain + error < _WORTH_LABELLING else "unknown"


def advise(matches: Sequence[Mapping[str, Any]], frames_showing: Mapping[str, int], unlabelled: Sequence[str]) -> str:
    """Say whether to go on labelling, and what.

    Args:
        matches: for each saved proposal, in order, its `patient` and its `dice` by class.
        frames_showing: for each class, the number of labels that show it.
        unlabelled: the patients who have no label.
    """
    series = {name: [m["dice"][name] for m in matches if name in m["dice"]] for name in frames_showing}
    trends = {name: trend(dice) for name, dice in series.items()}

    def those(*kinds: str) -> str:
        return ", ".join(name for name, kind in trends.items() if kind in kinds)

    rare = [name for name, count in frames_showing.items() if count < _FEWEST_FRAMES]
    lagging = _lagging(matches[-2 * _WINDOW :])
    if not those("good", "rising", "level"):
        verdict = "It is too early to tell whether more labels help. Keep going."
        rare = rare if len(rare) < len(frames_showing) else []
    elif those("rising"):
        verdict = f"More labels still help: the proposals for {those('rising')} are getting better."
    elif those("unknown"):
        verdict = (
            f"It is too early to tell for {those('unknown')}; more labels add little for {those('good', 'level')}."
        )
    elif those("level"):
        verdict = f"More labels have stopped helping {those('level')}. Train a longer model, or add other operations."
    else:
        verdict = "The proposals are already close to what you save, so more labels add little."
        verdict += "" if unlabelled or lagging or rare else " You can stop, and train a longer model."
    if rare:
        fewest = min(rare, key=lambda name: frames_showing[name])
        return f"{verdict} Look for {fewest}: it is outlined in {counted(frames_showing[fewest], 'frame')}."
    if lagging:
        return f"{verdict} The model does worst on {lagging}: label more of that patient."
    if unlabelled and matches:
        others = f" and {len(unlabelled) - 1} more have" if unlabelled[1:] else " has"
        return f"{verdict} {unlabelled[0]}{others} no label yet."
    return verdict


def _lagging(matches: Sequence[Mapping[str, Any]]) -> str | None:
    """The patient whose last two proposals or more were clearly worse than everyone else's."""
    by_patient: dict[str, list[float]] = {}
    for entry in matches:
        if entry["dice"]:
            by_patient.setdefault(entry["patient"], []).append(mean(entry["dice"].values()))
    means = {patient: mean(values[-3:]) for patient, values in by_patient.items() if len(values) > 1}
    if len(means) < 2:
        return None
    worst = min(means, key=lambda patient: means[patient])
    return worst if means.pop(worst) < mean(means.values()) - _LAGGING else None
