from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_surg.data.intervals import Interval, Intervals, parse_time, read_intervals
from monai_surg.errors import UserError
from tests.videos import encode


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


@pytest.mark.parametrize("heading", ["operation", "Recording", "Case No", "file name"])
def test_the_videos_column_has_many_names_and_totals_are_no_interval(tmp_path, heading):
    found = table(
        tmp_path, f"{heading},start,end,duration\nop1.mp4,0,10,10\nop2.mp4,50,60,10\nTotal,50,70,20\n,,Sum:,20"
    )
    assert found.rows == (Interval("op1.mp4", 0, 10), Interval("op2.mp4", 50, 60))


def test_an_unknown_column_may_name_the_videos(tmp_path):
    with pytest.raises(UserError, match=r"column 'Film'.*Head it 'video'.*'note'"):
        table(tmp_path, "Film,start,end\nop1,0,10\n")
    assert table(tmp_path, "video,start,end\nop1,0,10\n").rows == (Interval("op1", 0, 10),)
    assert table(tmp_path, "note,start,end\nop1,0,10\n").rows == (Interval("", 0, 10),)


@pytest.mark.parametrize(
    "times", ["00:10:00,00:20:00", "0:00:00,0:20:00", "0:10:00,1:02:30", "0.006944444,0.013888889"]
)
def test_times_that_a_spreadsheet_may_have_changed_are_refused(tmp_path, times):
    with pytest.raises(UserError, match=r"spreadsheet.*in seconds"):
        table(tmp_path, f"start,end\n{times}\n")


def test_an_interval_past_the_end_of_its_video_is_refused(tmp_path):
    video = encode(tmp_path / "op1.mp4", [np.zeros((16, 32, 3), np.uint8)] * 30, rate=1)
    table(tmp_path, "video,start,end\nop1,0:10,5:00\n").require_fit([video])
    with pytest.raises(UserError, match="from 600 s, but op1 lasts only 30 s"):
        table(tmp_path, "video,start,end\nop1,0:10:00,0:10:05\n").require_fit([video])
