"""Writing files so that nothing is lost, and the folders that belong to the user."""

import json
import os
import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock, Timeout

from monai_surg.errors import UserError

_CLAIM = ".monai-surg.lock"
_DIGEST = r"(?:[0-9a-f]{32}|\.[0-9a-f]{32}\.partial)"  # or what a killed `atomic` left in its place
CACHE_ENTRIES = {
    "embeddings": rf"{_DIGEST}\.pt",
    "frames": rf"v\d+/[0-9a-f]{{2}}/{_DIGEST}",
    "hashes": _DIGEST,
    "models": rf"{_DIGEST}\.onnx",
    "precision": _DIGEST,
    "rankings": rf"{_DIGEST}\.npz",
    "checks": rf"(?:contact_sheet|{_DIGEST})\.png|patients-[0-9a-f]+\.csv|[\w-]+\.sqlite(?:-\w+)?",
}
"""The cache's folders, and the paths that monai-surg writes in each. Nothing else there is ever deleted."""


@contextmanager
def atomic(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` on success. After a failure or a kill, `path` is as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial{path.suffix}")
    try:
        yield scratch
        if durable:
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
        scratch.replace(path)
    except OSError as error:
        error.filename = os.fspath(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    """Write JSON atomically. Paths become strings."""
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2, default=os.fspath) + "\n", encoding="utf-8")


def save_tensors(path: Path, content: Any) -> None:
    """Write with `torch.save`, atomically."""
    import torch

    with atomic(path) as scratch, scratch.open("wb") as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:  # torch reports a full disk as a fault in its archive
            raise error.__context__ or error from None


def read_json(path: Path) -> Any:
    """Read JSON, naming the file and the line when it is not valid."""
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON ({error}). Correct it or save it again.") from error


def require_vacant(folder: Path) -> None:
    """Refuse an output folder that already holds something."""
    if folder.exists() and (not folder.is_dir() or any(path.name != _CLAIM for path in folder.iterdir())):
        raise UserError(f"{folder} already exists and is not empty. Choose another output folder, or move it away.")


@contextmanager
def exclusive(lock_file: Path, refusal: str) -> Iterator[None]:
    """Hold `lock_file` during the block. If another process holds it, raise `refusal` as a `UserError` at once."""
    try:
        held = FileLock(lock_file).acquire(blocking=False)
    except Timeout as error:
        raise UserError(refusal) from error
    with held:
        yield


@contextmanager
def claim_folder(folder: Path) -> Iterator[None]:
    """Hold a new or empty output folder for this process during the block. If nothing is written, none is left."""
    require_vacant(folder)
    existed = folder.exists()
    with exclusive(folder / _CLAIM, f"Another command is writing to {folder}. Choose another output folder."):
        try:
            require_vacant(folder)  # the other may have finished in between
            yield
        finally:
            (folder / _CLAIM).unlink(missing_ok=True)
            if not existed and not any(folder.iterdir()):
                folder.rmdir()


def state_folder() -> Path:
    """The user's private folder for what must outlive the cache. `MONAI_SURG_HOME` moves it."""
    folder = Path(os.environ.get("MONAI_SURG_HOME") or platformdirs.user_state_path("monai-surg"))
    return _private(folder, "MONAI_SURG_HOME")


def cache_root(parent: str | Path | None = None) -> Path:
    """The folder of what can be rebuilt. `parent` or `MONAI_SURG_CACHE` moves it. It may hold the user's files too."""
    return Path(parent or os.environ.get("MONAI_SURG_CACHE") or platformdirs.user_cache_path()) / "monai-surg"


def cache_folder(kind: str, parent: str | Path | None = None) -> Path:
    """The private folder of one of `CACHE_ENTRIES`."""
    assert kind in CACHE_ENTRIES
    return _private(cache_root(parent) / kind, "cache_dir" if parent else "MONAI_SURG_CACHE")


def cache_entries(root: Path, *kinds: str) -> Iterator[Path]:
    """Yield the files that monai-surg wrote in the cache `root`, of some kinds or of all. Links are not followed."""
    for kind in kinds or CACHE_ENTRIES:
        for folder, _, names in os.walk(root / kind):
            for path in (Path(folder, name) for name in names):
                if re.fullmatch(CACHE_ENTRIES[kind], path.relative_to(root / kind).as_posix()):
                    yield path


def _private(folder: Path, setting: str) -> Path:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(
            f"{folder} cannot be written ({error.strerror}). Set {setting} to a folder that can."
        ) from error
    return folder
