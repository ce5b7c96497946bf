"""A camera, a capture card or a stream, of which only the newest frame is kept."""

import logging
import re
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import cv2

from monai_surg.errors import UserError
from monai_surg.media.limits import require_frame_size
from monai_surg.media.picture import Display, Picture
from monai_surg.media.video import decode_pictures, frame_times
from monai_surg.threads import Newest

if TYPE_CHECKING:
    from av import Packet, VideoStream

logger = logging.getLogger(__name__)

_CAMERA = re.compile(r"[0-9]{1,3}|/dev/(video[0-9]+|v4l/.+)")
_PROBING = {"analyzeduration": "1000000"}  # a second, and not five, to find the format
_TIMEOUTS = (15, 5)  # seconds to connect, and to wait for data
_RETRY_SECONDS = 1
_LONGEST_BACKLOG = 0.5  # seconds


class Arrival(NamedTuple):
    """A frame, and the `time.monotonic` at which it reached this computer."""

    picture: Picture
    seconds: float


class Feed:
    """Read a source on a thread of its own, so that a slow consumer drops frames and never falls behind.

    A source that cannot be opened at first is an error. One that breaks off later is tried again every second.

    Args:
        source: a camera's number or device, a stream's address, or a video file, which plays in a loop at its own pace.
    """

    def __init__(self, source: str) -> None:
        self.name = re.sub(r"(?<=://)[^/]*@|\?.*", "", source) if "://" in source else source  # without a password
        self.frames: Newest[Arrival] = Newest()
        self._source = source
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._read, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        try:
            while self.frames.after(0, _RETRY_SECONDS) is None:
                pass
        except BaseException:
            self._stopped.set()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join(_TIMEOUTS[1])

    def _read(self) -> None:
        source, warned_at = self._source, 0
        read = self._camera if _CAMERA.fullmatch(source) else self._stream if "://" in source else self._file
        while not self._stopped.is_set():
            try:
                read()
            except Exception as error:
                if not (self.frames.count and isinstance(error, UserError)):
                    self.frames.fail(error)
                    return
                if warned_at != self.frames.count:
                    logger.warning(f"{self.name} has stopped sending. Waiting for it to come back.")
                warned_at = self.frames.count
                self._stopped.wait(_RETRY_SECONDS)

    def _camera(self) -> None:
        camera = cv2.VideoCapture(int(self._source) if self._source.isdecimal() else self._source)
        try:
            camera.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))  # over USB 2, raw HD is 5 frames a second
            camera.set(cv2.CAP_PROP_FRAME_WIDTH, 1920)  # the driver takes the nearest size that it has
            camera.set(cv2.CAP_PROP_FRAME_HEIGHT, 1080)
            while not self._stopped.is_set():
                if not camera.grab():
                    raise UserError(
                        f"Camera {self.name} gives no picture. Connect it, close any program that is using it, or try "
                        "another number."
                    )
                arrived, (found, pixels) = time.monotonic(), camera.retrieve()
                if found:
                    frame = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB).transpose(2, 0, 1)
                    self.frames.put(Arrival(Picture(frame), arrived))
        finally:
            camera.release()

    def _file(self) -> None:
        path, count = Path(self._source), self.frames.count
        if not path.is_file():
            raise UserError(f"{path} is not a source. Give a camera's number, a stream's address or a video file.")
        times, started = frame_times(path), time.monotonic()
        for index, picture in decode_pictures(path, range(len(times))):
            started += max(time.monotonic() - started - times[index] - _LONGEST_BACKLOG, 0)  # if decoding is too slow
            if self._stopped.wait(started + times[index] - time.monotonic()):
                return
            if picture:
                self.frames.put(Arrival(picture, time.monotonic()))
        if self.frames.count == count:
            raise UserError(f"{path} holds no frame that can be decoded. Replace it.")
        self._stopped.wait(0.04)

    def _stream(self) -> None:
        """Packets are taken as they come and decoded on another thread, so none waits unseen in the network."""
        import av

        cause = "it sent no picture"
        options = _PROBING | (
            {"rtsp_flags": "prefer_tcp"} if self._source.startswith("rtsp") else {}
        )  # UDP loses parts
        try:
            with av.open(self._source, container_options=options, timeout=_TIMEOUTS) as container:
                for stream in container.streams.video[:1]:
                    decoder, opened = _Decoder(stream, self.frames, self.name), time.monotonic()
                    with ThreadPoolExecutor(1) as pool:
                        for packet in container.demux(stream):
                            if self._stopped.is_set():
                                return
                            if not self.frames.count and time.monotonic() - opened > _TIMEOUTS[0]:
                                break
                            if packet.size:
                                pool.submit(decoder, packet, time.monotonic())
        except av.FFmpegError as error:
            cause = str(error.strerror)
        raise UserError(f"{self.name} cannot be read ({cause}). Check the address, and that the stream is running.")


class _Decoder:
    """Decodes a stream's packets in order. Once it is behind, it passes over all up to the next fresh key frame."""

    def __init__(self, stream: VideoStream, frames: Newest[Arrival], name: str) -> None:
        self._stream, self._frames, self._name = stream, frames, name
        self._display: Display | None = None
        self._in_step = False

    def __call__(self, packet: Packet, arrived: float) -> None:
        self._in_step = (self._in_step or packet.is_keyframe) and time.monotonic() - arrived < _LONGEST_BACKLOG
        try:
            for picture in self._decode(packet) if self._in_step else ():
                self._frames.put(Arrival(picture, arrived))
        except Exception as error:
            self._frames.fail(error)

    def _decode(self, packet: Packet) -> Iterator[Picture]:
        import av

        with suppress(av.FFmpegError):  # a damaged packet
            for frame in self._stream.decode(packet):
                require_frame_size(Path(self._name), frame.height, frame.width)
                aspect = float(self._stream.sample_aspect_ratio or 1)
                self._display = self._display or Display(frame, (frame.height, frame.width), aspect)
                yield self._display(frame)
