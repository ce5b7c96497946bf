"""The options that `predict` and `live` share."""

import re
from typing import Annotated

import typer

from monai_surg.errors import UserError
from monai_surg.inference import settings
from monai_surg.media.crop import CROP_HELP

Style = Annotated[settings.Style, typer.Option(help="How to draw the prediction.")]
Classes = Annotated[str, typer.Option(metavar="NAMES", help="Draw only these classes, as liver,gallbladder.")]
Colours = Annotated[
    str, typer.Option("--colours", "--colors", metavar="PAIRS", help="Such as liver=lime,gallbladder=#ff80ff.")
]
Opacity = Annotated[float | None, typer.Option(help="From 0 to 1: of the tint, or in the outline style of the line.")]
Crop = Annotated[str | None, typer.Option(help=CROP_HELP)]
KeepSurround = Annotated[
    bool, typer.Option("--keep-surround", help="Show what lies around the camera's picture. It may name the patient.")
]
DrawAlways = Annotated[
    bool, typer.Option("--draw-always", help="Show and draw on frames that are dark, in the trocar or not surgery.")
]
Smooth = Annotated[bool, typer.Option(help="Carry results from frame to frame. Without it, each frame is a still.")]
Runtime = Annotated[str, typer.Option(help="auto, onnxruntime or torch.")]


def parse_names(text: str) -> list[str]:
    """Split a list at its commas or semicolons."""
    return [name.strip() for name in re.split("[,;]", text) if name.strip()]


def parse_colours(text: str) -> dict[str, str]:
    """Read `CLASS=COLOUR,...`."""
    pairs = [pair.rpartition("=") for pair in parse_names(text)]
    if not all(name for name, _, _ in pairs):
        raise UserError(f"--colours cannot be '{text}'. Name each class and its colour, as liver=lime,fat=#ffaa00.")
    return {name.strip(): colour for name, _, colour in pairs}
