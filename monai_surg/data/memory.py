"""Small facts about files, worked out on all cores and remembered by content in the user's cache folder."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

from monai_surg.errors import UserError, explain
from monai_surg.files import cache_folder
from monai_surg.progress import track
from monai_surg.threads import READERS

T = TypeVar("T")
R = TypeVar("R")

_FILE = "facts-3.sqlite"  # the number is the format's version
_MOST_FACTS = 400_000
_BATCH = 32
_SAVED_EVERY = 4096


def recall(
    items: Sequence[T], key: Callable[[T], str], work: Callable[[Sequence[T]], Iterator[bytes]], title: str
) -> list[bytes | UserError]:
    """Return each item's fact, or the error that reading it gave.

    Args:
        key: changes whenever the fact would.
        work: yields the facts of consecutive items, so that frames of a video can share a pass.
    """
    path = cache_folder("checks") / _FILE
    with _database(path) as database:
        database.execute("CREATE TABLE IF NOT EXISTS facts (key TEXT UNIQUE, fact BLOB)")

    def batch(start: int) -> tuple[list[bytes | UserError], list[tuple[str, bytes]]]:
        some = items[start : start + _BATCH]
        keys = _attempt(some, lambda rest: map(key, rest))
        asked = [found for found in keys if isinstance(found, str)]
        with _database(path) as database:
            known = dict(database.execute(f"SELECT * FROM facts WHERE key IN ({','.join('?' * len(asked))})", asked))
        new = {k: item for k, item in zip(keys, some, strict=True) if isinstance(k, str) and k not in known}
        known.update(zip(new, _attempt(list(new.values()), work), strict=True))
        learnt = [(k, known[k]) for k in new if isinstance(known[k], bytes)]
        return [known[k] if isinstance(k, str) else k for k in keys], learnt

    results: list[bytes | UserError] = []
    unsaved: list[tuple[str, bytes]] = []
    starts = range(0, len(items), _BATCH)
    pool = ThreadPoolExecutor(READERS)
    try:
        for facts, learnt in track(pool.map(batch, starts), title, len(starts)):
            results += facts
            unsaved += learnt
            if unsaved and (len(unsaved) >= _SAVED_EVERY or len(results) == len(items)):
                _save(path, unsaved)
                unsaved = []
    finally:
        pool.shutdown(cancel_futures=True)
    return results


def _attempt(items: Sequence[T], work: Callable[[Sequence[T]], Iterator[R]]) -> list[R | UserError]:
    """Go on past an item that cannot be read."""
    results: list[R | UserError] = []
    while len(results) < len(items):
        try:
            for result in work(items[len(results) :]):
                results.append(result)
        except (UserError, OSError) as error:
            results.append(UserError(explain(error) or str(error)))
    return results[: len(items)]


def _save(path: Path, facts: list[tuple[str, bytes]]) -> None:
    with _database(path) as database:
        database.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", facts)
        database.execute("DELETE FROM facts WHERE rowid <= (SELECT max(rowid) FROM facts) - ?", (_MOST_FACTS,))


@contextmanager
def _database(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database, database:
            yield database
    except sqlite3.Error as error:
        raise UserError(f"{path} cannot be used ({error}). Delete it, and check the free space there.") from error
