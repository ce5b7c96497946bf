"""Short videos for the page: the seconds around a frame, and a model's overlay on a patient."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np

from monai_surg.errors import UserError
from monai_surg.label.store import Store, patient_of
from monai_surg.media.images import read_image
from monai_surg.media.video import decode_video, frame_times
from monai_surg.media.video_writer import VideoWriter

_TALLEST = 720
_OVERLAY_SECONDS, _OVERLAY_RATE = 5, 10
_FEWEST_OVERLAID = 12  # frames, which a slow video takes longer to hold
_STILLS_RATE = 1.5

Timed = tuple[float, np.ndarray]


def has_video(studies: Store, name: str) -> bool:
    """Whether the video that a frame was imported from is still where it was."""
    source = studies.sources.read().get(name)
    return bool(source and (video := Path(source["video"])).is_file() and video.stat().st_size == source["bytes"])


def surrounding_clip(studies: Store, name: str) -> bytes:
    """An MP4 from a second before a frame to a second after it."""
    return _encode(_around(studies, name, seconds=2, rate=30, fewest=3))


def overlay_clip(studies: Store, name: str, draw: Callable[[np.ndarray], np.ndarray]) -> bytes:
    """An MP4 of the seconds around a frame, each drawn on. Without its video, it shows the patient's frames in turn."""
    if has_video(studies, name):
        frames = _around(studies, name, _OVERLAY_SECONDS, _OVERLAY_RATE, _FEWEST_OVERLAID)
    else:
        records = [record for record in studies.records() if record.patient == patient_of(name)][:_FEWEST_OVERLAID]
        frames = ((index / _STILLS_RATE, read_image(record.image)) for index, record in enumerate(records))
    return _encode((seconds, draw(frame)) for seconds, frame in frames)


def _around(studies: Store, name: str, seconds: float, rate: float, fewest: int) -> Iterator[Timed]:
    """Yield frames with their times, at `rate` or less, and none from a time that was excluded at import."""
    if not has_video(studies, name):
        raise UserError(f"The video of {name} is not known, or has moved. Import it into these studies again.")
    source = studies.sources.read()[name]
    video, at, (first, last) = Path(source["video"]), source["frame"], source["within"]
    times = frame_times(video)
    start = max(min(int(times.searchsorted(times[at] - seconds / 2 - 1e-6)), at - fewest // 2), first)
    stop = min(max(int(times.searchsorted(times[start] + seconds + 1e-6)), start + fewest), last + 1)
    indices = start + np.unique(np.floor((times[start:stop] - times[start]) * rate + 1e-6), return_index=True)[1]
    for index, frame in decode_video(video, indices.tolist()):
        if frame is not None:
            yield float(times[index] - times[start]), frame


def _encode(frames: Iterable[Timed]) -> bytes:
    shown: list[Timed] = []
    size = None
    for seconds, frame in frames:
        scale = min(_TALLEST / frame.shape[1], 1)
        size = size or (round(frame.shape[2] * scale), round(frame.shape[1] * scale))
        shown.append((seconds, cv2.resize(frame.transpose(1, 2, 0), size, interpolation=cv2.INTER_AREA)))
    if not shown:
        raise UserError("The video is damaged here. Copy it again.")
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "clip.mp4")
        with VideoWriter(path, (len(shown) - 1) / shown[-1][0] if shown[-1][0] else 1) as writer:
            for seconds, pixels in shown:
                writer.write(pixels.transpose(2, 0, 1), seconds)
        return path.read_bytes()
