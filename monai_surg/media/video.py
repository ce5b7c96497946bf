"""Reading video through PyAV. Frame n is the nth frame in display order, as a player shows it."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from monai_surg.errors import UserError
from monai_surg.media.picture import Display, Picture
from monai_surg.media.video_index import VideoIndex, decode_packets, index_video, open_video, read_packets

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

_CONTAINERS = "mp4 m4v mov 3gp mkv webm avi mpg mpeg vob mod tod mts m2ts m2t ts wmv asf mxf flv ogv dv"
_BARE_STREAMS = "h264 264 h265 265 hevc m2v mpv y4m"
VIDEO_SUFFIXES = frozenset(f".{name}" for name in f"{_CONTAINERS} {_BARE_STREAMS}".split())
_FRAMES_WORTH_A_SEEK = 8


def frame_times(path: Path) -> np.ndarray:
    """Return each frame's time in seconds from the first, without decoding the video."""
    return index_video(path).times


def sample_indices(path: Path, rate: float) -> list[int]:
    """Return the first frame of every 1 / `rate` seconds: 0, 25, 50 for 75 frames at 25 fps and a rate of 1."""
    return np.unique(np.floor(frame_times(path) * rate + 1e-6), return_index=True)[1].tolist()


def read_video_frames(path: Path, indices: Sequence[int]) -> Iterator[np.ndarray]:
    """Yield the frames at ascending `indices`, or raise `UserError` at one that is missing or damaged."""
    count = len(frame_times(path))
    if len(indices) and indices[-1] >= count:
        raise UserError(f"{path} has frames 0 to {count - 1}, and no frame {indices[-1]}. Number masks from 0.")
    for index, frame in decode_video(path, indices):
        if frame is None:
            raise UserError(f"{path} is damaged at frame {index}. Replace it or remove it.")
        yield frame


def decode_video(path: Path, indices: Sequence[int]) -> Iterator[tuple[int, np.ndarray | None]]:
    """Yield each of the ascending `indices` with its frame, or with None where the frame is damaged."""
    return ((index, picture.rgb() if picture else None) for index, picture in decode_pictures(path, indices))


def decode_pictures(path: Path, indices: Sequence[int]) -> Iterator[tuple[int, Picture | None]]:
    """`decode_video`, without converting to RGB where that can wait."""
    index = index_video(path)
    with open_video(path) as (container, stream):
        size, display = (stream.codec_context.height, stream.codec_context.width), None
        decoded = _numbered(container, stream, index)
        at, frame = -1, None
        for wanted in indices:
            if index.stamps is not None and wanted - at > _FRAMES_WORTH_A_SEEK:
                key = index.keys[max(int(index.keys.searchsorted(wanted, "right")) - 1, 0)]
                if key - at > _FRAMES_WORTH_A_SEEK:
                    decoded = _seek(container, stream, index, int(key))
            while at < wanted:
                at, frame = next(decoded, (len(index.times), None))
            if frame is None or at != wanted or frame.is_corrupt:
                yield wanted, None
                continue
            display = display or Display(
                frame, size if all(size) else (frame.height, frame.width), float(stream.sample_aspect_ratio or 1)
            )
            yield wanted, display(frame)


def _numbered(container: InputContainer, stream: VideoStream, index: VideoIndex) -> Iterator[tuple[int, VideoFrame]]:
    """Decode from where the container stands, and give each frame its index."""
    for count, frame in enumerate(decode_packets(stream, read_packets(container, stream))):
        if index.stamps is None:
            yield count, frame
        elif frame.pts is not None:
            at = int(index.stamps.searchsorted(frame.pts))
            if at < len(index.stamps) and index.stamps[at] == frame.pts:
                yield at, frame


def _seek(
    container: InputContainer, stream: VideoStream, index: VideoIndex, key: int
) -> Iterator[tuple[int, VideoFrame]]:
    """Decode from a key frame or earlier. Where a format has no seek table, a seek can land late: aim further back."""
    assert index.stamps is not None
    aim, back = key, 4
    while True:
        container.seek(int(index.stamps[max(aim, 0)]) - (aim < 0) * int(1 / (stream.time_base or 1)), stream=stream)
        decoded = _numbered(container, stream, index)
        first = next(decoded, None)
        if aim < 0 or (first and first[0] <= key):
            return chain([first] if first else [], decoded)
        aim, back = aim - back, back * 4
