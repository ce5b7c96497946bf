"""Reading video through PyAV. Frame n is the nth frame in display order."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from monai_surg.errors import UserError

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".mkv", ".avi", ".webm", ".mpg", ".mpeg", ".wmv", ".mts"})


@contextmanager
def open_video(path: Path) -> Iterator[tuple["InputContainer", "VideoStream"]]:
    """Yield a file's container and its first video stream."""
    import av

    try:
        with av.open(str(path.absolute())) as container:
            if not container.streams.video:
                raise UserError(f"{path} has no video stream. Give a file with pictures in it.")
            yield container, container.streams.video[0]
    except av.FFmpegError as error:
        raise UserError(f"{path} cannot be read as a video ({error.strerror}). Replace it or remove it.") from error


def to_rgb(frame: "VideoFrame") -> np.ndarray:
    """Return a decoded frame as (3, H, W) RGB, turned as a player shows it."""
    pixels = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
    return np.ascontiguousarray(pixels).transpose(2, 0, 1)


@lru_cache(maxsize=64)
def _timestamps(path: Path, _changed: int) -> tuple[np.ndarray, float]:
    with open_video(path) as (container, stream):
        stamps = [packet.pts for packet in container.demux(stream) if packet.pts is not None and not packet.is_discard]
        return np.sort(stamps), float(stream.time_base or 1)


def frame_times(path: Path) -> np.ndarray:
    """Return each frame's time in seconds from the first, without decoding."""
    stamps, unit = _timestamps(path, path.stat().st_ctime_ns)
    return (stamps - stamps[:1]) * unit


def sample_indices(path: Path, rate: float) -> list[int]:
    """Return the first frame of every 1 / `rate` seconds: 0, 25, 50 for 75 frames at 25 fps and a rate of 1."""
    return np.unique(np.floor(frame_times(path) * rate + 1e-6), return_index=True)[1].tolist()


def read_video_frames(path: Path, indices: Sequence[int]) -> Iterator[np.ndarray]:
    """Yield the frames at ascending `indices`, after one seek to the first."""
    stamps, _ = _timestamps(path, path.stat().st_ctime_ns)
    if indices[-1] >= len(stamps):
        raise UserError(f"{path} has frames 0 to {len(stamps) - 1}, and no frame {indices[-1]}. Number masks from 0.")
    with open_video(path) as (container, stream):
        container.seek(int(stamps[indices[0]]), stream=stream)
        decoded = container.decode(stream)
        for index in indices:
            frame = next((frame for frame in decoded if frame.pts == stamps[index]), None)
            if frame is None:
                raise UserError(f"{path} is damaged at frame {index}. Replace it or remove it.")
            yield to_rgb(frame)
