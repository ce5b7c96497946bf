"""Where a video's frames are, found from its packets with next to no decoding."""

from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import dropwhile, islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from monai_surg.errors import UserError
from monai_surg.media.dicom_video import DicomStream, is_dicom_video
from monai_surg.media.limits import require_frame_size

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream
    from av.container import InputContainer

_PROBED_PACKETS = 16
_LARGEST_HEADER = 1024  # bytes between two packets of a sound Matroska file
_NO_STAMP = -(2**63)


@dataclass(frozen=True)
class VideoIndex:
    """The frames of a video, in display order.

    Attributes:
        times: each frame's time in seconds from the first.
        stamps: each frame's timestamp, or None where timestamps do not identify frames, which must then be counted.
        keys: the indices of the key frames, where there are stamps.
        step: the usual seconds between frames.
        missing: how many more frames the file should hold.
        other_streams: how many further video streams it has, which are not read.
    """

    times: np.ndarray
    stamps: np.ndarray | None
    keys: np.ndarray
    step: float
    missing: int
    other_streams: int = 0


@contextmanager
def open_video(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    """Yield a file's container and its first video stream."""
    import av

    try:
        with (
            DicomStream(path) if is_dicom_video(path) else nullcontext(str(path.absolute())) as source,
            av.open(source, "r") as container,
        ):
            streams = _video_streams(container)
            if not streams or container.format.name == "tty":  # FFmpeg would play a text file
                raise UserError(f"{path} has no video stream. Give a file with pictures in it.")
            codec = streams[0].codec_context
            if codec is None:
                raise UserError(f"{path} uses a codec that FFmpeg cannot decode. Export it as H.264.")
            require_frame_size(path, codec.height, round(codec.width * (streams[0].sample_aspect_ratio or 1)))
            codec.thread_count = 1  # with threads, the H.264 decoder does not mark damaged frames
            yield container, streams[0]
    except av.FFmpegError as error:
        raise UserError(f"{path} cannot be read as a video ({error.strerror}). Replace it or remove it.") from error


def _video_streams(container: InputContainer) -> list[VideoStream]:
    import av

    return [stream for stream in container.streams.video if not stream.disposition & av.stream.Disposition.attached_pic]


def stored_shape(path: Path) -> tuple[int, int] | None:
    """Return the (H, W) in which an anamorphic video stores its frames, or None if its pixels are square."""
    with open_video(path) as (_, stream):
        return (
            (stream.codec_context.height, stream.codec_context.width)
            if stream.sample_aspect_ratio not in (None, 0, 1)
            else None
        )


def read_packets(container: InputContainer, *streams: VideoStream) -> Iterator[Packet]:
    """Yield the packets that hold data, up to the end of the file or of its readable part."""
    import av

    with suppress(av.FFmpegError):
        yield from (packet for packet in container.demux(*streams) if packet.size)


def decode_packets(stream: VideoStream, packets: Iterable[Packet]) -> Iterator[VideoFrame]:
    """Decode from the first key frame on, passing over packets that the decoder refuses."""
    import av

    for packet in dropwhile(lambda packet: not packet.is_keyframe, packets):
        with suppress(av.FFmpegError):
            yield from stream.decode(packet)
    with suppress(av.FFmpegError):
        yield from stream.decode(None)


def index_video(path: Path) -> VideoIndex:
    """Return a video's index, which is remembered while the file stays the same."""
    if not path.is_file():
        raise UserError(f"{path} is not a file. Check the path, or where the link points.")
    return _index(path, path.stat().st_ctime_ns)


@lru_cache(maxsize=1024)
def _index(path: Path, _changed: int) -> VideoIndex:
    with open_video(path) as (container, stream):
        unit, rate = float(stream.time_base or 1), float(stream.guessed_rate or 25)
        table, broken = _scan(container, stream)
        promised_end, promised_count = _promised_end(container, stream), stream.frames
        others = len(_video_streams(container)) - 1
    count = len(table)
    table = table[np.maximum.accumulate(table[:, 3]) > 0]  # nothing decodes before the first key frame
    if not len(table):
        raise UserError(f"{path} holds no frame that can be decoded. Replace it or remove it.")
    pts, dts, durations, is_key, hidden = table.T
    with open_video(path) as (container, stream):
        packets = dropwhile(lambda packet: not packet.is_keyframe, read_packets(container, stream))
        first = [(f.pts, f.interlaced_frame) for f in decode_packets(stream, islice(packets, _PROBED_PACKETS))]
    probed = [stamp for stamp, _ in first]

    in_order = (np.diff(dts[dts != _NO_STAMP]) >= 0).all()  # not so where recordings were joined
    shown = hidden == 0
    if pts[0] not in probed[1:]:  # an open group's first frames refer to one that was cut off
        shown[:_PROBED_PACKETS] &= (pts[:_PROBED_PACKETS] >= pts[0]) | (pts[:_PROBED_PACKETS] == _NO_STAMP)
    expected = np.sort(pts[:_PROBED_PACKETS][shown[:_PROBED_PACKETS]]).tolist()
    stamps = np.sort(pts[shown])
    if not len(stamps):
        raise UserError(f"{path} holds no frame that is shown. Replace it or remove it.")
    in_fields = 0 < len(probed) <= len(expected) / 2 and first[0][1]  # interlaced, with a packet for each field
    stamped = in_order and stamps[0] != _NO_STAMP and (np.diff(stamps) > 0).all() and not in_fields
    stamped = stamped and probed == [stamp for stamp in expected if stamp in probed]
    ticks = stamps if stamped else dts[shown][:: 1 + in_fields]

    gaps = np.diff(ticks.astype(np.float64)) * unit
    sound = (gaps > 0) & (ticks[:-1] != _NO_STAMP)
    step = float(np.median(gaps[sound])) if sound.any() else 1 / rate
    times = (stamps - stamps[0]) * unit if stamped else np.append(0, np.where(sound, gaps, step).cumsum())
    end = float(ticks[-1]) * unit + max(float(durations[pts.argmax()]) * unit, step)
    missing = round((promised_end - end) / step) if promised_end and ticks[-1] != _NO_STAMP else 0
    if promised_count:
        missing = min(missing, promised_count - count)
    missing = max(missing, 0) + (max(round(times[-1] / step) + 1 - len(times), 0) if broken else 0)
    keys = np.searchsorted(stamps, np.sort(pts[is_key > 0]))
    return VideoIndex(times, stamps if stamped else None, keys, step, missing, others)


def _scan(container: InputContainer, stream: VideoStream) -> tuple[np.ndarray, bool]:
    """Return (pts, dts, duration, key, hidden) for each packet, and whether the demuxer stepped over damage."""
    table, broken, reached = array("q"), False, 0
    packed = "matroska" in container.format.name
    for packet in read_packets(container):
        if packed and packet.pos is not None:
            broken |= reached > 0 and packet.pos - reached > _LARGEST_HEADER
            reached = max(reached, packet.pos) + packet.size
        if packet.stream_index == stream.index:
            broken |= packet.is_corrupt
            table.extend(_NO_STAMP if stamp is None else stamp for stamp in (packet.pts, packet.dts))
            table.extend((packet.duration or 0, packet.is_keyframe, packet.is_discard))
    return np.array(table, np.int64).reshape(-1, 5), broken


def _promised_end(container: InputContainer, stream: VideoStream) -> float | None:
    """The time at which the header says that the stream ends. Formats without a header promise nothing."""
    kind, unit = container.format.name, float(stream.time_base or 1)
    if kind == "avi":
        return stream.frames * unit
    if "mp4" in kind and stream.duration:
        return ((stream.start_time or 0) + stream.duration) * unit
    if "matroska" in kind:
        with suppress(KeyError, ValueError):
            hours, minutes, seconds = map(float, stream.metadata["DURATION"].split(":"))
            return 3600 * hours + 60 * minutes + seconds
        if container.duration and len(container.streams) == 1:
            return container.duration / 1e6
    return None
