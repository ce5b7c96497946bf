"""What the benchmarks share."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    """One measurement, with the bound that it should keep, if it has one."""

    name: str
    value: float
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None

    def __str__(self) -> str:
        text = f"{self.name}: {self.value:.4g} {self.unit}".rstrip()
        if self.at_least is not None:
            text += f" (target {self.at_least:g} or more: {'met' if self.value >= self.at_least else 'MISSED'})"
        if self.at_most is not None:
            text += f" (target {self.at_most:g} or less: {'met' if self.value <= self.at_most else 'MISSED'})"
        return text


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The shortest wall time of `work` over some repeats."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)
