"""Running a contender in a process of its own, so that it inherits no allocator settings and no memory."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from typing import Any

import psutil


def isolated[T](work: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


@contextmanager
def peak_memory() -> Iterator[list[float]]:
    """Yield a list whose one item becomes the peak, in MB, of the memory that is not mapped files."""
    peak, done = [0.0], threading.Event()

    def watch() -> None:
        while not done.wait(0.05):
            memory = psutil.Process().memory_info()
            peak[0] = max(peak[0], (memory.rss - memory.shared) / 1e6)

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield peak
    finally:
        done.set()
        thread.join()
