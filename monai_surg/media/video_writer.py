"""Writing H.264 video that plays everywhere, holds no tags, and survives an interruption."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Self

import cv2
import numpy as np

from monai_surg.media.picture import BT709, Picture

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream

_TICKS = 90_000  # a second; whole numbers of these make up a frame at 24, 25, 30000/1001, 50 and 60 a second
_LIMITED_RANGE = 1
# The file is a playable chain of fragments while it grows, and becomes an ordinary MP4 when it is closed.
_CONTAINER = {"movflags": "hybrid_fragmented", "frag_duration": "1000000", "flush_packets": "1", "fflags": "bitexact"}
# Trimmed like this, superfast costs little more than ultrafast and halves the file.
_ENCODER = {"preset": "superfast", "crf": "22", "g": "100", "bf": "0", "x264-params": "aq-mode=0:weightp=0"}


class VideoWriter:
    """Writes frames, each with its own time, as an MP4. An odd side gains a pixel, as H.264 needs.

    Args:
        path: the file to write.
        rate: the usual frames a second, which also says how long the last frame lasts.
    """

    def __init__(self, path: Path, rate: float) -> None:
        import av
        from av.video.reformatter import VideoReformatter

        path.parent.mkdir(parents=True, exist_ok=True)
        self._path = path
        self._rate = Fraction(rate).limit_denominator(1001) or Fraction(1, 1001)
        self._container = av.open(str(path.absolute()), "w", format="mp4", container_options=_CONTAINER)
        self._reformatter = VideoReformatter()
        self._stream: VideoStream | None = None
        self._colorspace = BT709
        self._last_tick = -1
        self._failed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(self, frame: np.ndarray | Picture, seconds: float) -> None:
        """Add a (3, H, W) RGB frame or a picture, shown from `seconds` on. The first one sets the colour matrix."""
        source = frame if isinstance(frame, Picture) else Picture(frame)
        if self._stream is None:
            self._colorspace = source.colorspace or BT709
        picture = self._to_yuv(source)
        self._last_tick = max(round(seconds * _TICKS), self._last_tick + 1)
        picture.pts, picture.time_base = self._last_tick, Fraction(1, _TICKS)
        self._stream = self._stream or self._add_stream(picture)
        self._encode(self._stream, picture)

    def close(self) -> None:
        """Write the frames that the encoder still holds, and finish the file."""
        try:
            if self._stream and not self._failed:
                self._encode(self._stream, None)
        finally:
            self._stream = None
            with suppress(OSError) if self._failed else self._naming_the_file():
                self._container.close()

    def _to_yuv(self, picture: Picture) -> VideoFrame:
        import av

        if picture.colorspace == self._colorspace:
            stacked = np.concatenate([plane.ravel() for plane in picture.planes]).reshape(-1, picture.shape[1])
            return av.VideoFrame.from_numpy_buffer(stacked, "yuv420p")
        pixels = np.ascontiguousarray(picture.rgb().transpose(1, 2, 0))
        odd_height, odd_width = (side % 2 for side in picture.shape)
        if odd_height or odd_width:
            pixels = cv2.copyMakeBorder(pixels, 0, odd_height, 0, odd_width, cv2.BORDER_REPLICATE)
        return self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(pixels, "rgb24"),
            format="yuv420p",
            dst_colorspace=BT709 if self._colorspace == BT709 else "ITU601",
            dst_color_range=_LIMITED_RANGE,
            threads=1,
        )

    def _add_stream(self, picture: VideoFrame) -> VideoStream:
        stream = self._container.add_stream("libx264", rate=self._rate, options=_ENCODER)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = picture.width, picture.height, "yuv420p"
        stream.time_base = codec.time_base = Fraction(1, _TICKS)
        codec.colorspace = self._colorspace
        codec.color_primaries = codec.color_trc = BT709
        codec.color_range = _LIMITED_RANGE
        codec.thread_type = "FRAME"
        return stream

    def _encode(self, stream: VideoStream, picture: VideoFrame | None) -> None:
        with self._naming_the_file():
            for packet in stream.encode(picture):
                packet.duration = round(_TICKS / self._rate)
                self._container.mux(packet)

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        import av

        try:
            yield
        except av.FFmpegError as error:
            self._failed = True
            raise OSError(error.errno, error.strerror, str(self._path)) from None


def write_video(path: Path, frames: Iterable[np.ndarray], rate: float = 25) -> None:
    """Write (3, H, W) RGB frames at a steady rate."""
    with VideoWriter(path, rate) as writer:
        for index, frame in enumerate(frames):
            writer.write(frame, index / rate)
