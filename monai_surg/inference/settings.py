"""What `predict` draws and saves."""

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

from monai_surg.errors import UserError

if TYPE_CHECKING:
    from monai_surg.data.intervals import Intervals


class Style(StrEnum):
    """How a prediction is drawn over its frame."""

    OUTLINE = "outline"
    FILL = "fill"
    HEATMAP = "heatmap"
    SIDE_BY_SIDE = "side-by-side"


@dataclass(frozen=True, kw_only=True)
class PredictSettings:
    """The options of `predict`. Those from `masks` on concern videos alone.

    Args:
        style: how to draw.
        legend: whether to name the colours in a corner.
        overlay: whether to draw at all.
        heatmaps: whether to save each class's probability, as 0 to 255.
        masks: whether to save a video's masks. Those of still frames are always saved.
        smooth: whether to steady the prediction over time.
        start: the first time to cover, in seconds from the video's first frame.
        end: the time at which to stop.
        stride: take every nth frame.
        intervals: the only times at which to draw.
        exclude: times at which not to draw.
    """

    style: Style = Style.OUTLINE
    legend: bool = True
    overlay: bool = True
    heatmaps: bool = False
    masks: bool = False
    smooth: bool = True
    start: float = 0.0
    end: float = float("inf")
    stride: int = 1
    intervals: "Intervals | None" = None
    exclude: "Intervals | None" = None

    def __post_init__(self) -> None:
        if not 0 <= self.start < self.end:
            raise UserError(f"The range {self.start:g} s to {self.end:g} s is empty. Give an end after the start.")
        if self.stride < 1:
            raise UserError(f"A stride of {self.stride} takes no frames. Give 1 or more.")
