"""Tables of time intervals, which say when to draw on a video or what to leave out of training."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from monai_surg.data.tables import Row, read_table
from monai_surg.errors import UserError

_COLUMNS = {
    column: tuple(f"{word}{unit}" for word in words for unit in ("", " time", " s", " sec", " seconds", " time s"))
    for column, words in {"start": ("start", "from", "begin"), "end": ("end", "to", "stop")}.items()
} | {"video": ("file", "file name", "video name", "video file")}
_SECONDS = r"(?:\d{1,9}(?:[.,]\d*)?|\.\d+)(?:e[-+]?\d\d?)?"
_TIME = re.compile(rf"(?:(?:(\d{{1,4}}):)?(\d{{1,5}}):)?({_SECONDS})\s*(?:s|secs?|seconds?)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")


class Interval(NamedTuple):
    """From `start` up to but not including `end`, in seconds. An empty `video` stands for every video."""

    video: str
    start: float
    end: float


@dataclass(frozen=True)
class Intervals:
    """The rows of a table. A row names its video by the end of its path, with or without the suffix, in any case."""

    rows: tuple[Interval, ...]

    def of(self, video: Path) -> list[Interval]:
        """The rows that concern a video."""
        names = _names(video)
        return [row for row in self.rows if _plain(row.video) in names]

    def covers(self, video: Path, seconds: ArrayLike) -> np.ndarray:
        """Whether an interval holds each time, counted from the video's first frame. One time gives one answer."""
        rows, times = self.of(video), np.asarray(seconds) + 1e-6
        begun = np.sort([row.start for row in rows]).searchsorted(times, "right")
        return begun > np.sort([row.end for row in rows]).searchsorted(times, "right")

    def unmatched(self, videos: Iterable[Path]) -> list[str]:
        """The names in the table that fit none of `videos`, which may be typing mistakes."""
        names = {""}.union(*map(_names, videos))
        return sorted({row.video for row in self.rows if _plain(row.video) not in names})


def read_intervals(path: Path) -> Intervals:
    """Read a table with the columns `start`, `end` and, if it differs by video, `video`."""
    rows = read_table(path, _COLUMNS, optional=("video",))
    if not rows:
        raise UserError(f"{path} lists no interval. Add a row with a start and an end.")
    unnamed = [row for row in rows if not row["video"]]
    if 0 < len(unnamed) < len(rows):
        raise UserError(f"{unnamed[0].where} names no video, though other rows do. Name the video in every row.")
    decimal_commas = any("," in row["start"] + row["end"] for row in rows)
    return Intervals(tuple(_interval(row, ",." if decimal_commas else ",") for row in rows))


def parse_time(text: str, where: str, doubtful: str = ",") -> float:
    """Read seconds, m:ss or h:mm:ss, with or without a fraction.

    Args:
        where: begins any message.
        doubtful: the marks that could group thousands.
    """
    match = _TIME.fullmatch(text.strip())
    if match:
        hours, minutes, seconds = (float((part or "0").replace(",", ".")) for part in match.groups())
        if match[2] is None and (grouped := _THOUSANDS.fullmatch(match[3])) and grouped[1] in doubtful:
            raise UserError(f"{where}: '{text}' could have thousands or a fraction. Write it as m:ss or h:mm:ss.")
        if (match[2] is None or seconds < 60) and (match[1] is None or minutes < 60):
            return 3600 * hours + 60 * minutes + seconds
    raise UserError(f"{where}: '{text}' is not a time. Write seconds (75.5), m:ss (1:15.5) or h:mm:ss.")


def _interval(row: Row, doubtful: str) -> Interval:
    start = parse_time(row["start"], row.where, doubtful)
    end = float("inf") if row["end"].casefold() == "end" else parse_time(row["end"], row.where, doubtful)
    if end <= start:
        raise UserError(f"{row.where} ends at {row['end']}, which is not after its start, {row['start']}. Correct it.")
    return Interval(row["video"], start, end)


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./").strip("/").casefold()


def _names(video: Path) -> set[str]:
    paths = (_plain(path.as_posix()).split("/") for path in (video.absolute(), video.absolute().with_suffix("")))
    return {""} | {"/".join(parts[first:]) for parts in paths for first in range(len(parts))}
