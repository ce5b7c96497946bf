"""Overlapping the stages of a stream. The libraries that do the work release the interpreter's lock."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

READERS = min(os.cpu_count() or 1, 8)
"""The threads that decode frames. Each holds a few, which bounds their number."""


def in_threads[T, U](work: Callable[[T], U], items: Iterable[T], workers: int) -> Generator[U]:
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


class Newest[T]:
    """Hands the newest of a producer's items to other threads. Items that nobody took in time are dropped."""

    def __init__(self) -> None:
        self.count = 0
        self._item: T
        self._error: Exception | None = None
        self._changed = threading.Condition()

    def put(self, item: T) -> None:
        """Replace the item. Items are numbered from 1."""
        with self._changed:
            self._item, self.count = item, self.count + 1
            self._changed.notify_all()

    def fail(self, error: Exception) -> None:
        """Have every later call of `after` raise the producer's error."""
        with self._changed:
            self._error = error
            self._changed.notify_all()

    def after(self, number: int, seconds: float) -> tuple[int, T] | None:
        """Return the newest item with its number as soon as that is not `number`, or None after `seconds`."""
        with self._changed:
            fresh = self._changed.wait_for(lambda: self._error or self.count not in (0, number), seconds)
            if self._error:
                raise self._error
            return (self.count, self._item) if fresh else None
