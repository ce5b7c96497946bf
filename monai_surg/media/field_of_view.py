"""The camera's picture within a frame: of a still, a live feed or a video file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from monai_surg.errors import UserError
from monai_surg.media.crop import Crop
from monai_surg.media.field_search import GRID, NO_CIRCLE, search
from monai_surg.media.video import decode_video
from monai_surg.media.video_index import index_video

# How far a boundary may seem to move before it is followed, in frame heights. Glare makes it seem to move outward.
_OUTWARD, _INWARD = 0.02, 0.012
_LEAST_TISSUE = 0.15
_REMEMBERED = 8
_SURVEYED = 16
_FEW_KEY_FRAMES = 6
_DECODED_PIXELS = 1e8  # to look through a video with few key frames: 50 frames at 1080p


class Box(NamedTuple):
    """A rectangle of pixels; `bottom` and `right` lie just outside it."""

    top: int
    left: int
    bottom: int
    right: int

    def crop(self, array: np.ndarray) -> np.ndarray:
        """Return a view of the box in an array whose last axes are (H, W)."""
        return array[..., self.top : self.bottom, self.left : self.right]

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left


class Circle(NamedTuple):
    """A circle, in pixels from the frame's top left corner. The first pixel's centre is at (0.5, 0.5)."""

    y: float
    x: float
    radius: float


@dataclass(frozen=True)
class FieldOfView:
    """The part of a frame that the camera filled. The rest is the surround.

    Args:
        shape: the frame's (H, W).
        box: the rectangle that holds the picture.
        circle: the scope's circle, where it cuts that rectangle.
    """

    shape: tuple[int, int]
    box: Box
    circle: Circle | None = None

    @classmethod
    def whole(cls, shape: tuple[int, int]) -> FieldOfView:
        """The field of a frame of this (H, W) that has no surround."""
        return cls(shape, Box(0, 0, *shape))

    def mask(self, size: tuple[int, int] | None = None) -> np.ndarray:
        """Which pixels of the frame are inside, as read-only booleans at the frame's size or at `size`."""
        return _inside(self, Box(0, 0, *self.shape), tuple(size or self.shape))

    def box_mask(self, size: tuple[int, int] | None = None) -> np.ndarray:
        """Which pixels of the box are inside, as read-only booleans at the box's size or at `size`."""
        return _inside(self, self.box, tuple(size or self.box.shape))

    def blank(self, frame: np.ndarray) -> np.ndarray:
        """Return a copy of a (3, H, W) frame with a black surround."""
        return keep(frame, self.mask(frame.shape[1:]))


def keep(pixels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return a copy of (3, H, W) uint8 pixels that is black outside an (H, W) boolean mask."""
    kept = np.zeros((*mask.shape, 3), np.uint8)
    return cv2.copyTo(pixels.transpose(1, 2, 0), mask.view(np.uint8), kept).transpose(2, 0, 1)


@lru_cache(maxsize=16)
def _inside(field: FieldOfView, over: Box, size: tuple[int, int], margin: float = 0) -> np.ndarray:
    y = over.top + (np.arange(size[0]) + 0.5) * (over.shape[0] / size[0])
    x = over.left + (np.arange(size[1]) + 0.5) * (over.shape[1] / size[1])
    top, left, bottom, right = field.box
    centre_y, centre_x, radius = field.circle or (0, 0, NO_CIRCLE)
    room = np.where((y > top - margin) & (y < bottom + margin), (radius + margin) ** 2 - (y - centre_y) ** 2, -1)
    inside = np.where((x > left - margin) & (x < right + margin), (x - centre_x) ** 2, np.inf) <= room[:, None]
    inside.setflags(write=False)
    return inside


def find_field(frame: np.ndarray, crop: Crop | None = None) -> FieldOfView:
    """Return the field of view of one (3, H, W) RGB uint8 frame, or the one that `crop` gives."""
    return _given(crop, (frame.shape[1], frame.shape[2])) if crop else _look(frame).field


def shareable(frame: np.ndarray, field: FieldOfView) -> np.ndarray:
    """Return a copy of a still with a black surround, also where it is too dark for its field to be found."""
    found = search(frame)
    if found.sure or field.circle:
        return field.blank(frame)
    solid = cv2.resize(found.solid.view(np.uint8), field.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return keep(frame, field.mask() & solid.view(bool))


def _given(crop: Crop, shape: tuple[int, int]) -> FieldOfView:
    height, width = shape
    if crop.circle:
        x, y, radius = crop.circle
        box = Box(max(y - radius, 0), max(x - radius, 0), min(y + radius, height), min(x + radius, width))
        field, fits = FieldOfView(shape, box, Circle(y, x, radius)), x < width and y < height
    else:
        x, y, across, down = crop.rectangle or (0, 0, width, height)
        field, fits = FieldOfView(shape, Box(y, x, y + down, x + across)), x + across <= width and y + down <= height
    if not fits:
        raise UserError(f"The crop {crop} lies outside a frame of {width}x{height}. Correct it, or leave out --crop.")
    return field


class _Sighting(NamedTuple):
    """One frame's own field of view, whether it showed its boundary, and the cells of the `GRID` with picture."""

    field: FieldOfView
    sure: bool
    lit: np.ndarray

    def fits(self, known: FieldOfView) -> bool:
        """Whether nothing in the frame speaks against `known`: no picture outside it, and no boundary inside it."""
        if known.shape != self.field.shape:
            return False
        frame, height = Box(0, 0, *known.shape), known.shape[0]
        seen = self.field.mask(GRID)
        wrong = self.lit & seen & ~_inside(known, frame, GRID, _OUTWARD * height)
        if self.sure:
            wrong |= known.mask(GRID) & ~_inside(self.field, frame, GRID, _INWARD * height)
        return bool(np.count_nonzero(wrong) <= (0.002 if self.sure else 0.03) * np.count_nonzero(seen))


def _look(frame: np.ndarray, within: Box | None = None, *, any_colour: bool = False) -> _Sighting:
    shape = frame.shape[1], frame.shape[2]
    within = within or Box(0, 0, *shape)
    found = search(within.crop(frame))
    box = Box(*(int(side) + within[index % 2] for index, side in enumerate(found.box)))
    y, x, radius = map(float, found.circle)
    circle = Circle(y + within.top, x + within.left, radius) if radius < NO_CIRCLE else None
    # A full-screen menu fills the frame too. To remember that would show the surround of the next dark frames.
    sure = bool(found.sure) and (circle is not None or any_colour or found.tissue > _LEAST_TISSUE)
    lit = found.lit if within.shape == shape else np.full(GRID, sure)
    return _Sighting(FieldOfView(shape, box, circle), bool(sure), lit)


class Survey(NamedTuple):
    """What frames from all over a recording show.

    Args:
        fields: those that were seen clearly, the likeliest first.
        moving: the only part that ever changes, where a single frame does not tell it from its surround.
    """

    fields: list[FieldOfView]
    moving: Box | None = None


class FieldTracker:
    """Follow the field of view through the frames of one camera or video. Frames may be skipped.

    A field that was seen clearly is kept until a frame shows picture outside it, or a clear boundary inside it. So it
    holds still through noise and dark frames, and follows a zoom at once.

    Args:
        crop: the field to use, whatever the frames show.
        survey: looks through the whole recording. It is called once, at the first frame without a clear circle.
    """

    def __init__(self, crop: Crop | None = None, *, survey: Callable[[], Survey] | None = None) -> None:
        self._crop, self._survey = crop, survey
        self._known: list[FieldOfView] = []
        self._guess: FieldOfView | None = None
        self._moving: Box | None = None

    def __call__(self, frame: np.ndarray) -> FieldOfView:
        """Return the field of the next (3, H, W) RGB uint8 frame."""
        if self._crop:
            return find_field(frame, self._crop)
        seen = _look(frame, self._moving)
        if self._survey and not (seen.sure and seen.field.circle):
            (fields, self._moving), self._survey = self._survey(), None
            self._known += fields
            seen = _look(frame, self._moving) if self._moving else seen
        field = next(filter(seen.fits, self._known), seen.field if seen.sure else None)
        if field is None:  # no boundary in sight, so keep one guess for as long as it holds the picture
            whole = FieldOfView.whole(seen.field.shape)  # what a dark frame or a menu gives, and all others fit
            if self._guess is None or self._guess == whole or not seen.fits(self._guess):
                self._guess = seen.field
            return self._guess
        self._known, self._guess = [field, *(other for other in self._known if other != field)][:_REMEMBERED], None
        return field


def track_video(path: Path, first_index: int = 0, crop: Crop | None = None) -> FieldTracker:
    """Return a tracker for a video's frames from `first_index` on, which also draws on the rest of the file."""

    def survey() -> Survey:
        status = path.stat()
        fields, moving = _survey_video(path, status.st_size, status.st_mtime_ns)
        return Survey([fields[index] for index in sorted(fields, key=lambda index: abs(index - first_index))], moving)

    return FieldTracker(crop, survey=survey)


@lru_cache(maxsize=64)
def _survey_video(path: Path, _size: int, _changed: int) -> tuple[dict[int, FieldOfView], Box | None]:
    """The clear fields of some frames that are cheap to reach, by index, and the part of the frame that moves."""
    video = index_video(path)
    indices = video.keys if video.stamps is not None else np.zeros(1, int)
    if len(indices) < _FEW_KEY_FRAMES:
        first = next((frame for _, frame in decode_video(path, [0]) if frame is not None), np.zeros((1, 1080, 1920)))
        reach = min(len(video.times) - 1, _DECODED_PIXELS / first[0].size)
        indices = np.union1d(indices, np.linspace(0, reach, _SURVEYED - len(indices)).astype(int))
    indices = np.unique(indices[np.linspace(0, len(indices) - 1, _SURVEYED).astype(int)]).tolist()

    def frames() -> Iterator[tuple[int, np.ndarray]]:
        return ((index, frame) for index, frame in decode_video(path, indices) if frame is not None)

    seen, lowest, highest = {}, None, None
    for index, frame in frames():
        seen[index], pixels = _look(frame), frame.transpose(1, 2, 0)
        lowest = pixels if lowest is None else cv2.min(lowest, pixels)
        highest = pixels if highest is None else cv2.max(highest, pixels)
    if highest is None or lowest is None:
        return {}, None
    moving = _moving_part(cv2.subtract(highest, lowest).transpose(2, 0, 1), [each.field for each in seen.values()])
    if moving:
        seen = {index: _look(frame, moving) for index, frame in frames()}
    return {index: each.field for index, each in seen.items() if each.sure}, moving


def _moving_part(ranges: np.ndarray, fields: list[FieldOfView]) -> Box | None:
    """The box of the pixels with a range over time, if it has a clear boundary and single frames reach beyond it."""
    change = _look(ranges, any_colour=True)
    area = np.prod(change.field.box.shape)
    fooled = np.median([np.prod(field.box.shape) for field in fields]) > 1.05 * area
    return change.field.box if change.sure and fooled and area > 0.2 * np.prod(change.field.shape) else None
