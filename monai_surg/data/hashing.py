"""Hashes of values and of files' content, for cache keys and fingerprints."""

import hashlib
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from monai_surg.files import atomic, cache_folder

_MIB = 1 << 20
_LARGE = 32 * _MIB


def digest(*parts: object) -> str:
    """Hash values whose `repr` is stable."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    """Hash a file's size and all of its content, in the length of a `digest`."""
    return file_sha256(path, with_size=True)[:32]


def file_sha256(path: Path, *, with_size: bool = False) -> str:
    """Return the SHA-256 of a file's content, preceded by its size if `with_size`.

    The hash of a file over 32 MiB is cached on disk until its path, size, inode or times change.
    """
    status = path.stat()
    version = (status.st_ino, status.st_ctime_ns, status.st_mtime_ns)
    return _sha256(path.absolute(), status.st_size, version, str(status.st_size) if with_size else "")


def sampled_digest(path: Path) -> str:
    """Like `file_digest`, but of a file over 32 MiB only 32 evenly spread MiB count.

    It suits weights, which change everywhere at once. Format 1 of the resume state used it for all files.
    """
    if (size := path.stat().st_size) <= _LARGE:
        return file_digest(path)
    hashed = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for block in range(32):
            file.seek((size - _MIB) * block // 31)
            hashed.update(file.read(_MIB))
    return hashed.hexdigest()[:32]


@lru_cache(maxsize=256)
def _sha256(path: Path, size: int, version: tuple[int, ...], prefix: str) -> str:
    if size <= _LARGE:
        return hashlib.sha256(prefix.encode() + path.read_bytes()).hexdigest()
    entry = cache_folder("hashes") / digest(str(path), size, version, prefix)
    if entry.is_file() and len(cached := entry.read_text()) == 64:
        return cached
    with path.open("rb") as file:
        hashed = hashlib.file_digest(file, lambda: hashlib.sha256(prefix.encode())).hexdigest()
    with suppress(OSError), atomic(entry, durable=False) as scratch:  # a full cache costs only time
        scratch.write_text(hashed)
    return hashed
