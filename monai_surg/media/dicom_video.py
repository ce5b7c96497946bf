"""DICOM files whose pixel data is one MPEG-2, H.264 or HEVC stream, as hospitals archive surgery."""

import io
import re
import struct
from bisect import bisect_right
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

from monai_surg.errors import UserError

_VIDEO_SYNTAX = re.compile(r"1\.2\.840\.10008\.1\.2\.4\.10[0-8](\.1)?")
_PIXEL_DATA, _ITEM = b"\xe0\x7f\x10\x00", b"\xfe\xff\x00\xe0"
_MOST_FRAGMENTS = 4_000_000  # one for each frame of 18 hours at 60 a second


def is_dicom_video(path: Path) -> bool:
    """Whether a file is DICOM with a video stream inside."""
    return path.suffix.lower() in (".dcm", ".dicom") and path.is_file() and _is_video(path, path.stat().st_ctime_ns)


@lru_cache(maxsize=4096)
def _is_video(path: Path, _changed: int) -> bool:
    from pydicom.errors import InvalidDicomError
    from pydicom.filereader import read_file_meta_info

    try:
        return bool(_VIDEO_SYNTAX.fullmatch(str(read_file_meta_info(path).get("TransferSyntaxUID"))))
    except InvalidDicomError, OSError, EOFError, ValueError, NotImplementedError, struct.error:
        return False  # the reader of still DICOM says what is wrong


class DicomStream(io.RawIOBase):
    """The video stream in a DICOM file, as a seekable file that is read from disk in place.

    Args:
        path: a file for which `is_dicom_video` holds.
    """

    def __init__(self, path: Path) -> None:
        self._file = path.open("rb")
        self._at = 0
        try:
            self._offsets, lengths = _fragments(path, self._file)
        except BaseException:
            self.close()
            raise
        self._starts = [0, *accumulate(lengths)]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max((0, self._at, self._starts[-1])[whence] + offset, 0)
        return self._at

    def readinto(self, buffer: Any) -> int:
        if self._at >= self._starts[-1]:
            return 0
        fragment = bisect_right(self._starts, self._at) - 1
        self._file.seek(self._offsets[fragment] + self._at - self._starts[fragment])
        count = self._file.readinto(memoryview(buffer)[: self._starts[fragment + 1] - self._at])
        self._at += count
        return count

    def close(self) -> None:
        self._file.close()
        super().close()


def _fragments(path: Path, file: io.BufferedReader) -> tuple[list[int], list[int]]:
    """Return where each fragment of the pixel data starts in the file, and its length."""
    from pydicom import dcmread

    damaged = UserError(f"{path} is a DICOM video whose stream is missing or damaged. Export it again.")
    try:
        dcmread(file, stop_before_pixels=True, defer_size=1 << 16)
    except (OSError, EOFError, ValueError, NotImplementedError, RecursionError, struct.error) as error:
        raise damaged from error
    if file.read(12)[:4] != _PIXEL_DATA:
        raise damaged
    offsets: list[int] = []
    lengths: list[int] = []
    while len(item := file.read(8)) == 8 and item[:4] == _ITEM and len(offsets) <= _MOST_FRAGMENTS:
        offsets.append(file.tell())
        lengths.append(int.from_bytes(item[4:], "little"))
        file.seek(lengths[-1], io.SEEK_CUR)
    if not 1 < len(offsets) <= _MOST_FRAGMENTS:
        raise damaged
    return offsets[1:], lengths[1:]  # the first item is a table of offsets
