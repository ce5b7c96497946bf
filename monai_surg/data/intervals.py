"""Tables of time intervals, which say when to draw on a video or what to leave out of training."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from monai_surg.data.catalogue import Record
from monai_surg.data.frames import is_video
from monai_surg.data.tables import Row, read_table
from monai_surg.errors import UserError, some_of
from monai_surg.media.video import frame_times

_COLUMNS = {
    column: tuple(f"{word}{unit}" for word in words for unit in ("", " time", " s", " sec", " seconds", " time s"))
    for column, words in {"start": ("start", "from", "begin"), "end": ("end", "to", "stop")}.items()
} | {
    "video": tuple(
        f"{word}{ending}"
        for word in ("video", "file", "recording", "clip")
        for ending in ("", " name", " file", " path", " id", " no", " number")
    ),
    "case": tuple(
        f"{word}{ending}"
        for word in ("operation", "op", "surgery", "case", "patient")
        for ending in ("", " name", " id", " no", " number")
    ),
}
_REMARK = re.compile(
    r"(notes?|comments?|remarks?|reasons?|why|what|descriptions?|labels?|phases?|steps?|events?|types?|durations?|length"
    r"|seconds|minutes|annotator|by|no|nr|row|index|unnamed)\b|\W*$",
    re.IGNORECASE,
)
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|average|mean|count)( [a-z ]+)?:?", re.IGNORECASE)
_WHOLE_MINUTES = re.compile(r"\d+:\d\d:00")
_PAST_AN_HOUR = re.compile(r"0?[1-9]:\d\d:(?!00)")  # typed in full, however the shorter times were
_SHARE_OF_A_DAY = re.compile(r"0[.,]\d{7,}")
_SPREADSHEET = "A spreadsheet turns a typed 0:10 into 00:10:00, which is ten minutes."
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
    """The rows of a table. A row names its video by the end of its path, with or without the suffix, in any case.

    Args:
        rows: the intervals.
        source: the table, for messages.
    """

    rows: tuple[Interval, ...]
    source: str = field(default="The table of times", compare=False)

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

    def require_fit(self, videos: Iterable[Path]) -> None:
        """Refuse a row that names none of `videos`, or that starts after its video has ended."""
        videos = list(videos)
        if unmatched := self.unmatched(videos):
            raise UserError(
                f"{self.source} names {some_of(unmatched, 8)}, which is not among the videos. Correct or remove it."
            )
        self.require_within(videos)

    def require_within(self, videos: Iterable[Path]) -> None:
        """Refuse a row that starts after the end of every video that it concerns, and so would do nothing."""
        lengths: dict[Interval, float] = {}
        for video in filter(is_video, videos):
            with suppress(UserError):  # whoever reads the video reports it
                if rows := self.of(video):
                    length = float(frame_times(video)[-1]) + 1
                    lengths |= {row: max(lengths.get(row, 0), length) for row in rows}
        for row, length in lengths.items():
            if row.start > length:
                raise UserError(
                    f"{self.source} has an interval from {row.start:g} s, but {row.video or 'the longest video'} lasts "
                    f"only {length:.0f} s. {_SPREADSHEET} Write the times in seconds, or remove the row."
                )

    def outside(self, records: Sequence[Record]) -> tuple[Record, ...]:
        """Leave out the frames of videos that lie in an interval, unless they have a mask."""
        videos = filter(is_video, {record.image for record in records} if self.rows else ())
        covered = {video: self.covers(video, frame_times(video)) for video in videos}
        return tuple(r for r in records if r.mask or r.image not in covered or not covered[r.image][r.frame])


def read_exclusions(path: Path, records: Iterable[Record]) -> Intervals:
    """Read a table of the times to leave out of these records' videos."""
    intervals = read_intervals(path)
    intervals.require_fit(filter(is_video, {record.image for record in records}))
    return intervals


def read_intervals(path: Path) -> Intervals:
    """Read a table with the columns `start`, `end` and, if it differs by video, `video`."""
    rows = read_table(path, _COLUMNS, optional=("video", "case"), skip=_SUMMARY)
    if not rows:
        raise UserError(f"{path} lists no interval. Add a row with a start and an end.")
    if not any(row["video"] for row in rows):
        for row in rows:
            row["video"] = row["case"]
    unnamed = [row for row in rows if not row["video"]]
    if 0 < len(unnamed) < len(rows):
        raise UserError(f"{unnamed[0].where} names no video, though other rows do. Name the video in every row.")
    if unnamed and (unknown := [name for name in rows[0].others if not _REMARK.match(name.replace("_", " "))]):
        raise UserError(
            f"{path} has a column '{unknown[0]}' and none called video, so every row would apply to every video. "
            "Head it 'video' if it names the videos, and 'note' if it does not."
        )
    _refuse_spreadsheet_times(rows)
    decimal_commas = any("," in row["start"] + row["end"] for row in rows)
    return Intervals(tuple(_interval(row, ",." if decimal_commas else ",") for row in rows), str(path))


def _refuse_spreadsheet_times(rows: Sequence[Row]) -> None:
    """A spreadsheet reads m:ss as h:mm, and saves that as h:mm:00 or as a share of a day."""
    cells = [(row, row[column]) for row in rows for column in ("start", "end")]
    clock = [(row, cell) for row, cell in cells if ":" in cell and cell.strip("0:") and not _PAST_AN_HOUR.match(cell)]
    if clock and all(_WHOLE_MINUTES.fullmatch(cell) for _, cell in clock):
        row, cell = clock[0]
        seconds = round(parse_time(cell, row.where))
        raise UserError(
            f"{row.where}: '{cell}' could be {seconds} seconds or {seconds // 60}, as the table's times end in "
            f":00. {_SPREADSHEET} Write the times in seconds."
        )
    for row, cell in cells:
        if _SHARE_OF_A_DAY.fullmatch(cell) and all(":" not in other and other[0] in "0eE" for _, other in cells):
            raise UserError(f"{row.where}: '{cell}' looks like a spreadsheet's share of a day. Write times in seconds.")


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
