"""A prediction as pictures: drawn over its frame, or saved as a mask and heatmaps."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import cv2
import numpy as np
from PIL import ImageColor

from monai_surg.data.catalogue import BACKGROUND, class_key
from monai_surg.errors import UserError, suggest
from monai_surg.files import atomic, write_json
from monai_surg.inference.predictor import Prediction
from monai_surg.inference.settings import OverlaySettings, Style
from monai_surg.inference.spec import ModelSpec
from monai_surg.media import drawing
from monai_surg.media.field_of_view import Box, Circle, FieldOfView, shareable
from monai_surg.media.images import write_image
from monai_surg.media.picture import Picture
from monai_surg.media.screening import Mark

_HALVED_FROM = 960  # lines
_OPACITY = {Style.OUTLINE: 1.0, Style.HEATMAP: drawing.HEAT_OPACITY}


class Overlay:
    """Draws one model's predictions in one look.

    Args:
        spec: the model's classes.
        settings: the look. A class or a colour that does not exist is refused here.
    """

    def __init__(self, spec: ModelSpec, settings: OverlaySettings) -> None:
        self.settings, self._style = settings, Style(settings.style)
        self.values = sorted({_value_of(name, spec) for name in settings.classes} or range(1, len(spec.classes) + 1))
        self.palette = drawing.PALETTE.copy()
        for name, colour in settings.colours.items():
            self.palette[_value_of(name, spec)] = _parse_colour(colour)
        self._names = [spec.classes[value - 1] for value in self.values]
        self._shown = np.where(np.isin(np.arange(256), self.values), np.arange(256), 0).astype(np.uint8)
        usual = _OPACITY.get(self._style, drawing.FILL_OPACITY)
        self.opacity = usual if settings.opacity is None else settings.opacity

    def __call__(
        self, picture: Picture, prediction: Prediction, labels: np.ndarray | None = None, *, drawn: bool = True
    ) -> Picture:
        """Return a new picture. A withheld frame is black, as it may show faces, and says why.

        Args:
            labels: the prediction's mask, if the caller has it. It may be half the size of the picture.
            drawn: False shows the picture without the prediction.
        """
        if prediction.withheld:
            canvas = drawing.black_like(picture)
        else:
            whole = self.settings.keep_surround
            if not whole and prediction.mark and prediction.mark.withheld:  # drawn always, with no field in sight
                picture = Picture(shareable(picture.rgb(), prediction.field))
            canvas = picture.copy() if whole else drawing.blank_outside(picture, prediction.field.mask)
        plain = canvas.copy() if self._style is Style.SIDE_BY_SIDE else None
        if drawn and not prediction.withheld:
            self._draw(canvas, prediction, labels)
        if prediction.mark and prediction.mark is not Mark.FAMILIAR and (drawn or prediction.withheld):
            drawing.write_note(canvas, prediction.mark.reason)
        if plain:
            return replace(canvas, planes=[cv2.hconcat(pair) for pair in zip(plain.planes, canvas.planes, strict=True)])
        return canvas

    def _draw(self, canvas: Picture, prediction: Prediction, labels: np.ndarray | None) -> None:
        colours = self.palette[self.values]
        if self._style is Style.HEATMAP:
            drawing.tint_by_probability(
                canvas, prediction.scores[self.values], colours, self.opacity, prediction.box, prediction.field.mask
            )
        else:
            labels = prediction.labels if labels is None else labels
            labels = cv2.LUT(labels, self._shown) if self.settings.classes else labels
            if self._style is not Style.OUTLINE:
                drawing.tint(canvas, labels, self.palette, self.opacity)
            drawing.outline(canvas, labels, self.palette, self.opacity if self._style is Style.OUTLINE else 1)
        if self.settings.legend:
            drawing.write_legend(canvas, self._names, colours)


def draw_overlay(
    frame: np.ndarray, prediction: Prediction | None, style: Style | str = Style.OUTLINE, **look: Any
) -> np.ndarray:
    """Draw a prediction over its (3, H, W) frame. `look` takes the other arguments of `OverlaySettings`."""
    if prediction is None:
        return np.concatenate([frame, frame], 2) if style == Style.SIDE_BY_SIDE else frame
    return Overlay(prediction.spec, OverlaySettings(style=Style(style), **look))(Picture(frame), prediction).rgb()


def at_drawing_size(prediction: Prediction) -> Prediction:
    """The prediction for a frame of half the size, if that is still far finer than the network. It is 4x quicker."""
    field = prediction.field
    if min(field.shape) < _HALVED_FROM or any(side % 2 for side in field.shape):
        return prediction
    circle = Circle(*(value / 2 for value in field.circle)) if field.circle else None
    box = Box(*(-(-side // 2) for side in field.box[:2]), *(side // 2 for side in field.box[2:]))
    return replace(prediction, field=FieldOfView((field.shape[0] // 2, field.shape[1] // 2), box, circle))


def _value_of(name: str, spec: ModelSpec) -> int:
    for value, known in enumerate(spec.classes, 1):
        if class_key(name) in map(class_key, (known, *spec.parts_of(known))):
            return value
    raise UserError(
        f"The model has no class '{name}'.{suggest(name, spec.classes)} Choose from {', '.join(spec.classes)}."
    )


def _parse_colour(colour: str) -> tuple[int, ...]:
    for spelling in (colour.replace(" ", ""), f"#{colour.strip()}"):
        with suppress(ValueError):
            return tuple(min(level, 255) for level in ImageColor.getrgb(spelling)[:3])
    raise UserError(f"'{colour}' is not a colour. Give a name such as lime, or six hex digits such as 00e6ff.")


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
