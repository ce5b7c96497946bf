"""Test videos, written and read with PyAV alone."""

import threading
from contextlib import contextmanager, suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, HTTPServer

import av
import numpy as np


def numbered(index, size=(48, 80)):
    """An (H, W, 3) frame that spells its index in binary, in light and dark bars over a drifting texture."""
    height, width = size
    frame = np.repeat(np.where(index >> (np.arange(width) * 8 // width) & 1, 200, 70)[None], height, 0)
    frame[height // 2 :] = np.roll(np.random.default_rng(0).integers(60, 200, (height - height // 2, width)), index, 1)
    return np.repeat(frame[..., None], 3, 2).astype(np.uint8)


def number_of(frame):
    """Read the index back from a (3, H, W) frame."""
    row = frame[1, frame.shape[1] // 6]
    return sum(int(row[(2 * bit + 1) * len(row) // 16] > 135) << bit for bit in range(8))


def encode(path, frames, *, codec="libx264", pix_fmt="yuv420p", rate=25, milliseconds=None, prepare=None, **options):
    """Write (H, W, 3) arrays or video frames. `prepare(container, stream)` may set tags and the like."""
    frames = [f if isinstance(f, av.VideoFrame) else av.VideoFrame.from_ndarray(f, "rgb24") for f in frames]
    path.parent.mkdir(parents=True, exist_ok=True)
    muxing = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    with av.open(str(path), "w", container_options=muxing) as container:
        stream = container.add_stream(codec, rate=rate, options={key: str(value) for key, value in options.items()})
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = frames[0].width, frames[0].height, pix_fmt
        context.thread_count = 1
        if milliseconds is not None:
            context.time_base = Fraction(1, 1000)
        if prepare:
            prepare(container, stream)
        for index, frame in enumerate(frames):
            frame.pts = index if milliseconds is None else int(milliseconds[index])
            frame.time_base = 1 / Fraction(rate) if milliseconds is None else Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def decode(path):
    """Return a video's times and its (H, W, 3) frames."""
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
        return [frame.time for frame in frames], [frame.to_ndarray(format="rgb24") for frame in frames]


@contextmanager
def served(connections):
    """Yield the address of a stream on loopback. Each connection in turn gets the next iterable of bytes."""
    remaining = iter(connections)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            with suppress(OSError):
                for chunk in next(remaining, ()):
                    self.wfile.write(chunk)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/theatre"
        finally:
            server.shutdown()
