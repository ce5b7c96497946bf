from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_surg.data.intervals import Interval, Intervals, parse_time, read_intervals
from monai_surg.errors import UserError


def table(tmp_path, text):
    (tmp_path / "times.csv").write_text(text, encoding="utf-8")
    return read_intervals(tmp_path / "times.csv")


@pytest.mark.parametrize(
    "text",
    [
        "start,end\n1.500,62\n",
        "start,end\n1.5,6.2E+01\n",
        "\ufeffPhases\n\nFrom;To;Note\n1,5;1:02;dissection\n;;\n",
        "End (s)\tStart (s)\n0:01:02\t1.5 s\n",
    ],
)
def test_spellings_of_one_table_agree(tmp_path, text):
    assert table(tmp_path, text).rows == (Interval("", 1.5, 62),)


def test_rows_find_their_videos(tmp_path):
    intervals = table(tmp_path, "video,start,end\nOp.1,0,1\nward\\op2.MP4,1,end\nop3,0,5\n")
    videos = [Path("/films/op.1.mp4"), Path("/films/ward/op2.mp4"), Path("/films/op2.mp4")]
    covered = [intervals.covers(video, [0, 1, 1e6]).tolist() for video in videos]
    assert covered == [[True, False, False], [False, True, True], [False] * 3]
    assert intervals.unmatched(videos) == ["op3"]


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 9))), st.integers(0, 40))
def test_overlapping_intervals_cover_their_union(spans, time):
    intervals = Intervals(tuple(Interval("", start, start + length) for start, length in spans))
    assert intervals.covers(Path("a.mp4"), time) == any(start <= time < start + length for start, length in spans)


@given(st.integers(0, 99), st.integers(0, 59), st.integers(0, 59_999))
def test_clock_times(hours, minutes, milliseconds):
    text = f"{hours}:{minutes:02d}:{milliseconds / 1000:06.3f}"
    assert parse_time(text, "") == pytest.approx(3600 * hours + 60 * minutes + milliseconds / 1000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("start,end\n5,2\n", "line 2 ends at 2"),
        ("start,end\n-1,2\n", "'-1' is not a time"),
        ("start,end\n0,1:75\n", "'1:75' is not a time"),
        ("start,end\n0,nan\n", "'nan' is not a time"),
        ("start;end\n0;1,200\n", "thousands"),
        ("start;end\n0,5;1.200\n", "thousands"),
        ("start,end\n", "lists no interval"),
        ("video,start,end\na,0,1\n,2,3\n", "line 3 names no video"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        table(tmp_path, text)
