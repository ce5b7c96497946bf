"""The usual mask file, an 8-bit grey or palette PNG, through FFmpeg's decoder: it takes half of Pillow's time."""

import struct
import threading
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from monai_surg.errors import UserError
from monai_surg.media.limits import require_frame_size, require_small

_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_GREY_OR_PALETTE = (b"\x08\x00", b"\x08\x03")  # bit depth and colour type
_thread = threading.local()  # a decoder that is used again keeps its buffers, and fresh pages cost a third of the time


def read_index_png(path: Path) -> np.ndarray | None:
    """Return the (H, W) values, or None for any other kind of file, such as one that may be stored on its side."""
    require_small(path)
    data = path.read_bytes()
    if not (data.startswith(_START) and data[24:26] in _GREY_OR_PALETTE and _has_av()):
        return None
    if b"eXIf" in data or (data[25] == 0 and b"tRNS" in data):
        return None
    import av

    width, height = struct.unpack_from(">II", data, len(_START))
    require_frame_size(path, height, width)
    if not hasattr(_thread, "decoder"):
        _thread.decoder = av.CodecContext.create("png", "r")
        _thread.decoder.thread_count = 1
        _thread.decoder.options = {"err_detect": "crccheck+explode"}
    packet = av.Packet(data)
    packet.is_keyframe = True  # or the decoder adds it to the picture before, as in a PNG video
    try:
        plane = _thread.decoder.decode(packet)[0].planes[0]
    except (av.FFmpegError, IndexError) as error:
        del _thread.decoder
        raise UserError(f"{path} cannot be read, as it is damaged or cut short. Replace it or remove it.") from error
    return np.frombuffer(memoryview(plane), np.uint8).reshape(height, -1)[:, :width].copy()


@cache
def _has_av() -> bool:
    """Stills can be trained on without PyAV."""
    return find_spec("av") is not None
