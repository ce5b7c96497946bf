"""What each score and each column is called, and the line that explains it. Every report uses these words."""

from monai_surg.metrics.overlap import MARGIN

_UP = "0 to 1, higher is better."
_SCORES = {
    "dice": ("Dice", f"Twice the overlap of the predicted and the true outline, divided by their two areas. {_UP}"),
    "nsd": (
        "NSD",
        "Normalised surface Dice: the share of the predicted and the true boundary that lies within a tolerance of "
        f"the other. {_UP}",
    ),
    "hd95": (
        "HD95",
        "The 95th-percentile Hausdorff distance: 95% of each boundary lies within this of the other. In the frame's "
        "own pixels, lower is better. A miss or a false alarm counts as the frame's diagonal.",
    ),
    "iou": (
        "IoU",
        f"Intersection over union: pixels that are both predicted and true, of those that are either. {_UP}",
    ),
    "precision": ("precision", f"The share of the predicted pixels that are true. {_UP}"),
    "recall": ("recall", f"The share of the true pixels that are predicted. {_UP}"),
    "presence_precision": (
        "presence precision",
        f"The share of the predicted regions that are a structure, at an IoU of 0.5 or more. {_UP}",
    ),
    "presence_recall": (
        "presence recall",
        f"The share of the true structures that were found, at an IoU of 0.5 or more. {_UP}",
    ),
    "presence_f1": (
        "presence F1",
        "Whether structures were found at an IoU of 0.5 or more, and nothing else was drawn: the harmonic mean of "
        f"that precision and recall. {_UP}",
    ),
}
BAND = (
    f"The band is a margin just outside each true structure, {MARGIN:g} pixels wide at a frame height of 480. "
    "Ignoring it forgives an outline that is drawn too wide, so quote both figures."
)
COLUMNS = {
    **dict(_SCORES.values()),
    **{f"{name}, band ignored": f"{line} {BAND}" for name, line in _SCORES.values()},
    "band": f"Whether pixels predicted in the band count as errors or are ignored. {BAND}",
    "class": "The structure. Names joined by + are scored as one.",
    "patient": "A pseudonym.",
    "patients": "How many patients have a score.",
    "frames": "How many frames were scored.",
    "empty frames": "Frames in which the class is neither outlined nor predicted. They have no score.",
    "mean": "The mean over patients, each of whom counts once.",
    "SD": "The standard deviation between patients.",
    "95% interval": "The confidence interval: where the mean of many more such patients probably lies.",
    "median": "The middle patient's score.",
    "worst patient": "The score of the patient who fared worst.",
    "arm": "One way to train.",
    "steps": "Optimiser steps in each training.",
    "fold": "The training that this patient was kept out of.",
    "status": "Whether that training finished.",
}


def label(metric: str) -> str:
    """A score's name for a reader."""
    return _SCORES[metric.removesuffix("_band")][0] + ", band ignored" * metric.endswith("_band")


def with_unit(metric: str) -> str:
    """A score's name on an axis or in a heading."""
    return f"{label(metric)} ({'pixels, lower' if metric == 'hd95' else 'higher'} is better)"


def counted(count: int, noun: str) -> str:
    """Such as "1 patient" and "1,200 frames"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
