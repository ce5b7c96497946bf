"""From a decoded frame to the picture that a player shows."""

from functools import cache
from typing import TYPE_CHECKING

import cv2
import numpy as np

if TYPE_CHECKING:
    from av import VideoFrame

_BT709, _UNSPECIFIED, _BT601 = 1, 2, 6  # FFmpeg's numbers for colour matrices
_RED_AND_BLUE_IN_LUMA = {_BT709: (0.2126, 0.0722), 5: (0.299, 0.114), _BT601: (0.299, 0.114)}
_FULL_RANGE = 2


class Display:
    """Turns one stream's frames into (3, H, W) RGB with square pixels, turned and mirrored as its first frame asks.

    Args:
        size: the stream's coded (H, W). Frames of another size are scaled to it.
        aspect: the stream's sample aspect ratio.
    """

    def __init__(self, first: "VideoFrame", size: tuple[int, int], aspect: float) -> None:
        from av.video.reformatter import Interpolation, VideoReformatter

        self._reformatter = VideoReformatter()
        self._exactly = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
        self._size = round(size[1] * aspect), size[0]
        matrix = first.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
        self._transposed = abs(b) > abs(a)  # the matrix shows (x, y) at (ax + cy, bx + dy)
        across, down = (c, b) if self._transposed else (a, d)
        self._flips = [axis for axis, sign in enumerate((down, across)) if sign < 0]

    def __call__(self, frame: "VideoFrame") -> np.ndarray:
        pixels = self._to_rgb(frame)
        if pixels.shape[1::-1] != self._size:
            pixels = cv2.resize(pixels, self._size)
        if self._transposed:
            pixels = cv2.transpose(pixels)
        for axis in self._flips:
            pixels = cv2.flip(pixels, axis)
        return np.ascontiguousarray(pixels).transpose(2, 0, 1)

    def _to_rgb(self, frame: "VideoFrame") -> np.ndarray:
        if frame.colorspace == _UNSPECIFIED:  # players go by size, where FFmpeg alone would always take BT.601
            frame.colorspace = _BT709 if frame.width >= 1280 or frame.height > 576 else _BT601
        usual = frame.format.name == "yuv420p" and frame.width % 2 == frame.height % 2 == 0
        if not usual or frame.colorspace not in _RED_AND_BLUE_IN_LUMA:
            return self._reformatter.reformat(
                frame, format="rgb24", interpolation=self._exactly, threads=1
            ).to_ndarray()
        # FFmpeg's quick conversion darkens every channel by over a level, and its exact one is slower than this.
        luma, *chroma = (np.frombuffer(p, np.uint8).reshape(p.height, -1)[:, : p.width] for p in frame.planes)  # type: ignore[call-overload]
        planes = [luma, *(cv2.resize(plane, (frame.width, frame.height)) for plane in chroma)]
        return cv2.transform(cv2.merge(planes), _yuv_to_rgb(frame.colorspace, frame.color_range == _FULL_RANGE))


@cache
def _yuv_to_rgb(colorspace: int, full_range: bool) -> np.ndarray:
    """The 3x4 affine map, as the inverse of the standard's map from RGB."""
    red, blue = _RED_AND_BLUE_IN_LUMA[colorspace]
    luma = np.array([red, 1 - red - blue, blue])
    forward = np.stack([luma, (np.eye(3)[2] - luma) / (2 - 2 * blue), (np.eye(3)[0] - luma) / (2 - 2 * red)])
    inverse = np.linalg.inv(forward if full_range else forward * np.array([[219], [224], [224]]) / 255)
    return np.column_stack([inverse, -inverse @ (0 if full_range else 16, 128, 128)])
