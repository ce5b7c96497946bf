"""A prediction as pictures: drawn over its frame, or saved as a mask and heatmaps."""

from pathlib import Path
from urllib.parse import quote

import cv2
import numpy as np

from monai_surg.data.catalogue import BACKGROUND
from monai_surg.files import atomic, write_json
from monai_surg.inference.predictor import Prediction
from monai_surg.inference.settings import Style
from monai_surg.inference.spec import ModelSpec
from monai_surg.media.drawing import draw_heatmap, draw_mask
from monai_surg.media.images import write_image


def draw_overlay(
    frame: np.ndarray, prediction: Prediction | None, style: Style | str = Style.OUTLINE, *, legend: bool = True
) -> np.ndarray:
    """Draw a prediction over its (3, H, W) frame. Nothing is drawn on a black frame, or with no prediction."""
    style = Style(style)
    drawn = frame
    if prediction is not None and not prediction.withheld:
        names = prediction.spec.classes if legend else ()
        if style is Style.HEATMAP:
            drawn = draw_heatmap(frame, prediction.scores[1:], box=prediction.box, names=names)
        else:
            drawn = draw_mask(frame, prediction.labels, fill=style is not Style.OUTLINE, names=names)
    if style is Style.SIDE_BY_SIDE:
        return cv2.hconcat([frame.transpose(1, 2, 0), drawn.transpose(1, 2, 0)]).transpose(2, 0, 1)
    return drawn


def save_maps(prediction: Prediction, out: Path, name: str, *, mask: bool, heatmaps: bool) -> None:
    """Write `out/masks/<name>.png` and `out/heatmaps/<class>/<name>.png`, as asked."""
    if mask:
        save_image(out / "masks" / f"{name}.png", prediction.labels)
    for value, label in enumerate(prediction.spec.classes if heatmaps else (), 1):
        folder = quote(label, safe=" ").replace(".", "%2E")  # a class's name must not lead out of the folder
        heat = cv2.convertScaleAbs(prediction.probability(value), alpha=255)
        save_image(out / "heatmaps" / folder / f"{name}.png", heat)


def save_classes(out: Path, spec: ModelSpec) -> None:
    """Write `out/classes.json`, which gives each class's value in the masks."""
    write_json(out / "classes.json", {name: value for value, name in enumerate((BACKGROUND, *spec.classes))})


def save_image(path: Path, pixels: np.ndarray) -> None:
    """Write an image whole or not at all."""
    with atomic(path, durable=False) as scratch:
        write_image(scratch, pixels)
