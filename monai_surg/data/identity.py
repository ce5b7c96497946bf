"""Keys made from content, for the cache and for a data set's fingerprint."""

import hashlib
import os
from functools import lru_cache
from pathlib import Path

_BLOCK = 1 << 20
_BLOCKS = 32


def digest(*parts: object) -> str:
    """Hash values whose `repr` is stable."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    """Hash a file's content. Past 32 MiB, which means a video, hash its size and 32 evenly spread MiB."""
    status = path.stat()
    return _hash_file(os.fspath(path), status.st_size, status.st_ctime_ns)


@lru_cache(maxsize=256)
def _hash_file(path: str, size: int, _changed: int) -> str:
    hashed = hashlib.sha256(str(size).encode())
    with Path(path).open("rb") as file:
        if size <= _BLOCK * _BLOCKS:
            hashed.update(file.read())
        else:
            for block in range(_BLOCKS):
                file.seek((size - _BLOCK) * block // (_BLOCKS - 1))
                hashed.update(file.read(_BLOCK))
    return hashed.hexdigest()[:32]
