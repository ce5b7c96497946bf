"""A frame as three planes, and how a decoded frame becomes the picture that a player shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import cv2
import numpy as np

if TYPE_CHECKING:
    from av import VideoFrame

BT709, _UNSPECIFIED, _BT601 = 1, 2, 6  # FFmpeg's numbers for colour matrices
_RED_AND_BLUE_IN_LUMA = {BT709: (0.2126, 0.0722), 5: (0.299, 0.114), _BT601: (0.299, 0.114)}
_FULL_RANGE = 2


@dataclass(frozen=True)
class Picture:
    """A frame as RGB, or as the planes that a decoder gave. Drawing on those saves two conversions of colour.

    Args:
        planes: a (3, H, W) RGB uint8 frame, or limited-range Y, U and V with the last two at half the size.
        colorspace: FFmpeg's number for the matrix of Y, U and V, or None for RGB.
    """

    planes: Sequence[np.ndarray] | np.ndarray
    colorspace: int | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.planes[0].shape

    def rgb(self) -> np.ndarray:
        """The (3, H, W) RGB frame."""
        if isinstance(self.planes, np.ndarray):
            return self.planes
        pixels = _yuv_to_rgb(self.planes, self.colorspace) if self.colorspace else cv2.merge(self.planes)
        return pixels.transpose(2, 0, 1)

    def copy(self) -> Picture:
        """A picture with planes of its own, each contiguous, to draw on."""
        if isinstance(self.planes, np.ndarray):
            return Picture(cv2.split(self.planes.transpose(1, 2, 0)))
        return Picture([plane.copy() for plane in self.planes], self.colorspace)

    def levels(self, colours: np.ndarray) -> np.ndarray:
        """Convert RGB colours, along the last axis, to uint8 values of the three planes."""
        colours = np.asarray(colours, np.uint8)
        if not self.colorspace:
            return colours
        return cv2.transform(colours.reshape(1, -1, 3), _matrices(self.colorspace)[0]).reshape(colours.shape)

    def thumbnail(self, box: tuple[int, int, int, int], size: tuple[int, int]) -> np.ndarray:
        """The (top, left, bottom, right) box as (h, w, 3) RGB of `size`. It is quick, and only roughly antialiased."""

        def shrink(plane: np.ndarray, step: int = 1) -> np.ndarray:
            top, left, bottom, right = (side // step for side in box)
            part = plane[top : max(bottom, top + 1), left : max(right, left + 1)]
            if len(part) > 3 * size[0]:
                part = cv2.resize(part, (2 * size[1], 2 * size[0]))
            return cv2.resize(part, size[::-1])

        if not self.colorspace:
            return shrink(self.rgb().transpose(1, 2, 0))
        return _yuv_to_rgb([shrink(*pair) for pair in zip(self.planes, (1, 2, 2), strict=True)], self.colorspace)


class Display:
    """Turns one stream's frames into pictures with square pixels, turned and mirrored as its first frame asks.

    Args:
        first: the first frame.
        size: the stream's coded (H, W). Frames of another size are scaled to it.
        aspect: the stream's sample aspect ratio.
    """

    def __init__(self, first: VideoFrame, size: tuple[int, int], aspect: float) -> None:
        from av.video.reformatter import Interpolation, VideoReformatter

        self._reformatter = VideoReformatter()
        self._exactly = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
        self._size = round(size[1] * aspect), size[0]
        matrix = first.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
        self._transposed = abs(b) > abs(a)  # the matrix shows (x, y) at (ax + cy, bx + dy)
        across, down = (c, b) if self._transposed else (a, d)
        self._flips = [axis for axis, sign in enumerate((down, across)) if sign < 0]

    def __call__(self, frame: VideoFrame) -> Picture:
        if frame.colorspace == _UNSPECIFIED:  # players go by size, where FFmpeg alone would always take BT.601
            frame.colorspace = BT709 if frame.width >= 1280 or frame.height > 576 else _BT601
        usual = frame.format.name == "yuv420p" and frame.width % 2 == frame.height % 2 == 0
        if usual and frame.colorspace in _RED_AND_BLUE_IN_LUMA:
            planes = [np.frombuffer(p, np.uint8).reshape(p.height, -1)[:, : p.width] for p in frame.planes]
            full_range = frame.color_range == _FULL_RANGE
            if not (full_range or self._transposed or self._flips) and (frame.width, frame.height) == self._size:
                return Picture(planes, frame.colorspace)
            pixels = _yuv_to_rgb(planes, frame.colorspace, full_range)
        else:
            rgb = self._reformatter.reformat(frame, format="rgb24", interpolation=self._exactly, threads=1)
            pixels = rgb.to_ndarray()
        if pixels.shape[1::-1] != self._size:
            pixels = cv2.resize(pixels, self._size)
        if self._transposed:
            pixels = cv2.transpose(pixels)
        for axis in self._flips:
            pixels = cv2.flip(pixels, axis)
        return Picture(np.ascontiguousarray(pixels).transpose(2, 0, 1))


def _yuv_to_rgb(planes: Sequence[np.ndarray], colorspace: int, full_range: bool = False) -> np.ndarray:
    """FFmpeg's quick conversion darkens every channel by over a level, and its exact one is slower than this."""
    luma, *chroma = planes
    merged = cv2.merge([luma, *(cv2.resize(plane, luma.shape[::-1]) for plane in chroma)])
    return cv2.transform(merged, _matrices(colorspace, full_range)[1])


@cache
def _matrices(colorspace: int, full_range: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The standard's 3x4 affine map from RGB to YUV, and its inverse."""
    red, blue = _RED_AND_BLUE_IN_LUMA[colorspace]
    luma = np.array([red, 1 - red - blue, blue])
    forward = np.stack([luma, (np.eye(3)[2] - luma) / (2 - 2 * blue), (np.eye(3)[0] - luma) / (2 - 2 * red)])
    forward = forward if full_range else forward * np.array([[219], [224], [224]]) / 255
    black, inverse = (0 if full_range else 16, 128, 128), np.linalg.inv(forward)
    return np.column_stack([forward, black]), np.column_stack([inverse, -inverse @ black])
