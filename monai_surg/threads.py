"""Overlapping the stages of a stream. The libraries that do the work release the interpreter's lock."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")

READERS = min(os.cpu_count() or 1, 8)
"""The threads that decode frames. Each holds a few, which bounds their number."""


def in_threads(work: Callable[[T], U], items: Iterable[T], workers: int) -> Generator[U, None, None]:
    """Yield `work(item)` in order, holding a bounded number of items. One worker also does the work in order."""
    pending: deque[Future[U]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > workers + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
