"""What `predict` draws and saves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING

from monai_surg.errors import UserError
from monai_surg.media.crop import Crop

if TYPE_CHECKING:
    from monai_surg.data.intervals import Intervals


class Style(StrEnum):
    """How a prediction is drawn over its frame."""

    OUTLINE = "outline"
    FILL = "fill"
    HEATMAP = "heatmap"
    SIDE_BY_SIDE = "side-by-side"


@dataclass(frozen=True, kw_only=True)
class OverlaySettings:
    """How an overlay looks.

    Args:
        style: how to draw.
        legend: whether to name the colours in a corner.
        classes: the classes to draw. By default, all.
        colours: for any class, a colour's name or its "#rrggbb".
        opacity: from 0 to 1, of the tint, or in the outline style of the line.
        keep_surround: whether to show what lies outside the field of view, where recorders write patients' names.
    """

    style: Style = Style.OUTLINE
    legend: bool = True
    classes: Sequence[str] = ()
    colours: Mapping[str, str] = field(default_factory=dict)
    opacity: float | None = None
    keep_surround: bool = False

    def __post_init__(self) -> None:
        if self.opacity is not None and not 0 <= self.opacity <= 1:
            raise UserError(f"The opacity cannot be {self.opacity:g}. Give a number from 0 to 1, such as 0.5.")


@dataclass(frozen=True, kw_only=True)
class PredictSettings(OverlaySettings):
    """The options of `predict`, beside those of `OverlaySettings`. Those from `masks` on concern videos alone.

    Args:
        crop: the field of view, in place of the one that would be found.
        overlay: whether to draw at all.
        heatmaps: whether to save each class's probability, as 0 to 255.
        masks: whether to save a video's masks. Those of still frames are always saved.
        smooth: whether to carry results from frame to frame, or else to predict each as a still.
        start: the first time to cover, in seconds from the video's first frame.
        end: the time at which to stop.
        stride: take every nth frame.
        intervals: the only times at which to draw.
        exclude: times at which not to draw.
    """

    crop: Crop | None = None
    overlay: bool = True
    heatmaps: bool = False
    masks: bool = False
    smooth: bool = True
    start: float = 0.0
    end: float = float("inf")
    stride: int = 1
    intervals: Intervals | None = None
    exclude: Intervals | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.start < self.end:
            raise UserError(f"The range {self.start:g} s to {self.end:g} s is empty. Give an end after the start.")
        if self.stride < 1:
            raise UserError(f"A stride of {self.stride} takes no frames. Give 1 or more.")
