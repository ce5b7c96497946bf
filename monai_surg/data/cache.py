"""Arrays on disk under keys made from content, one file each, so that runs can share them."""

import os
import struct
import time
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from monai_surg.files import atomic, cache_entries, cache_folder

_HEADER = struct.Struct("<3I?I")  # channels, height, width, whether compressed, CRC-32 of what follows
_FRAMES_VERSION = "v2"


class ArrayStore:
    """A folder of (C, H, W) uint8 arrays. A missing or damaged entry reads as None."""

    def __init__(self, folder: Path, version: str = "v1") -> None:
        self.folder = folder
        self.version = version

    def _path(self, key: str) -> Path:
        return self.folder / self.version / key[:2] / key

    def put(self, key: str, array: np.ndarray, *, compress: bool = False) -> None:
        body = zlib.compress(array.tobytes(), 1) if compress else array.tobytes()
        with atomic(self._path(key), durable=False) as scratch:
            scratch.write_bytes(_HEADER.pack(*array.shape, compress, zlib.crc32(body)) + body)

    def get(self, key: str) -> np.ndarray | None:
        try:
            content = memoryview(self._path(key).read_bytes())
            *shape, compressed, checksum = _HEADER.unpack_from(content)
        except FileNotFoundError, struct.error:
            return None
        body = content[_HEADER.size :]
        if zlib.crc32(body) != checksum:
            return None
        return np.frombuffer(zlib.decompress(body) if compressed else body, np.uint8).reshape(shape)

    def touch(self, key: str) -> bool:
        """Mark an entry as just used, and say whether it is there."""
        try:
            os.utime(self._path(key))
        except FileNotFoundError:
            return False
        return True


class FrameCache(ArrayStore):
    """Decoded frames and targets in the user's private cache folder, up to a size limit.

    Args:
        folder: where to keep it, in place of the user's cache folder.
        gigabytes: the limit.
    """

    def __init__(self, *, folder: str | Path | None = None, gigabytes: float = 20) -> None:
        super().__init__(cache_folder("frames", folder), _FRAMES_VERSION)
        self.limit = int(gigabytes * 1e9)
        self._opened = time.time() - 2  # file systems round their times down

    def trim(self) -> None:
        """Evict the least recently used entries until the cache fits, but none that this run has used."""
        entries = []
        for path in cache_entries(self.folder.parent, "frames"):
            with suppress(FileNotFoundError):
                status = path.stat()
                entries.append((status.st_mtime, status.st_size, os.fspath(path)))
        excess = sum(size for _, size, _ in entries) - self.limit
        for used, size, name in sorted(entries):
            if excess <= 0 or used >= self._opened:
                break
            Path(name).unlink(missing_ok=True)
            excess -= size
