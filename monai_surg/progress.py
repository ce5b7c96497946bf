"""Showing the package's log and its progress on standard error, so that standard output stays for results.

Every message goes to a logger below `monai_surg`. Progress is shown only while that logger passes `INFO`.
"""

import logging
import time
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bars

logger = logging.getLogger(__name__)


_SECONDS_BETWEEN_LINES = 15
_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class ConsoleHandler(logging.Handler):
    """A logging handler that prints each message as plain text, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        _console.print(self.format(record))


def show_messages() -> None:
    """Print the package's messages and progress from now on. Commands call this; a library call never does."""
    package = logging.getLogger(__package__)
    package.setLevel(logging.INFO)
    package.handlers, package.propagate = [ConsoleHandler()], False


class Progress:
    """A bar with the time remaining on a terminal, and a line now and then in a log."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._started = self._shown = time.monotonic()
        self._first: float | None = None
        self._live = _console.is_terminal and logger.isEnabledFor(logging.INFO)
        self._bars = Bars(
            BarColumn(bar_width=24),
            TextColumn("{task.description}", markup=False),
            console=_console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=2,
        )
        self._task = self._bars.add_task(title, total=1)

    def __enter__(self) -> Self:
        if self._live:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bars.stop()

    def update(self, done: float, note: str = "") -> None:
        """Report that the fraction `done` of the work is finished."""
        now = time.monotonic()
        if self._first is None:
            self._first, self._started = done, now
        if done <= self._first or now - self._shown < (0.2 if self._live else _SECONDS_BETWEEN_LINES):
            return
        self._shown = now
        left = timedelta(seconds=round((now - self._started) * max(1 - done, 0) / (done - self._first)))
        line = f"{self._title}: {done:.0%}, {left} left  {note}".rstrip()
        if self._live:
            self._bars.update(self._task, completed=done, description=line)
        else:
            logger.info(line)


def track[T](items: Iterable[T], title: str, total: int) -> Iterator[T]:
    """Yield `items`, showing progress."""
    with Progress(title) as progress:
        for count, item in enumerate(items, 1):
            yield item
            progress.update(count / max(total, 1))
