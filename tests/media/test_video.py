import wave
from fractions import Fraction

import av
import numpy as np
import pytest

from monai_surg.errors import UserError
from monai_surg.media.video import decode_video, frame_times, read_video_frames, sample_indices
from monai_surg.media.video_index import index_video
from monai_surg.media.video_writer import VideoWriter, write_video
from tests.videos import decode, encode, number_of, numbered

REORDERED = {"g": 12, "bf": 3, "x264-params": "b-adapt=0:scenecut=0"}
OPEN_GROUPS = {"g": 12, "bf": 3, "x264-params": "b-adapt=0:scenecut=0:open-gop=1"}
KINDS = {
    "b_frames.mp4": REORDERED,
    "b_frames.mkv": REORDERED,
    "b_frames.avi": REORDERED,
    "b_frames.ts": REORDERED,
    "raw.h264": REORDERED,
    "open.mp4": OPEN_GROUPS,
    "open.ts": OPEN_GROUPS,
    "mpeg4.avi": {"codec": "mpeg4", "bf": 2},
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "mpeg2.mpg": {"codec": "mpeg2video", "bf": 2},
    "mpeg2.ts": {"codec": "mpeg2video", "bf": 2},
    "windows.wmv": {"codec": "wmv2"},
}


def numbers(path, indices):
    return [number_of(frame) for frame in read_video_frames(path, indices)]


def read_all(path):
    frames = [frame for _, frame in decode_video(path, range(len(frame_times(path))))]
    return [number_of(frame) for frame in frames if frame is not None], sum(frame is None for frame in frames)


@pytest.mark.parametrize("name", KINDS)
def test_frame_n_is_the_nth_shown_however_it_is_reached(tmp_path, name):
    path = encode(tmp_path / name, map(numbered, range(75)), **KINDS[name])
    assert frame_times(path) == pytest.approx(np.arange(75) / 25, abs=1e-3)
    assert index_video(path).missing == 0
    assert sample_indices(path, 1) == [0, 25, 50]
    for indices in (range(75), [0, 25, 50], [11], [12], [23, 24, 24, 70], [47], [74]):
        assert numbers(path, indices) == list(indices)
    with pytest.raises(UserError, match="0 to 74, and no frame 75"):
        numbers(path, [75])


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_a_variable_rate_keeps_each_time(tmp_path, suffix):
    times = np.append(0, np.random.default_rng(1).choice([20, 40, 300], 59).cumsum())
    path = encode(tmp_path / f"v.{suffix}", map(numbered, range(60)), milliseconds=times, **REORDERED)
    assert frame_times(path) == pytest.approx(times / 1000)
    assert numbers(path, [7, 31, 59]) == [7, 31, 59]
    assert index_video(path).missing == 0


@pytest.mark.parametrize("name", ["b_frames.ts", "open.ts", "mpeg2.ts"])
def test_a_stream_that_starts_inside_a_group_counts_from_its_first_whole_frame(tmp_path, name):
    path = encode(tmp_path / name, map(numbered, range(75)), **KINDS[name])
    data = path.read_bytes()
    path.write_bytes(data[len(data) // 188 // 4 * 188 :])
    shown, damaged = read_all(path)
    assert 0 < shown[0] < 40 and shown == list(range(shown[0], 75)) and damaged == 0
    assert numbers(path, [30]) == [shown[30]]


def test_joined_recordings_play_one_after_the_other(tmp_path):
    parts = [encode(tmp_path / f"{at}.ts", map(numbered, range(at, at + 30)), **REORDERED) for at in (0, 30)]
    (path := tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert frame_times(path) == pytest.approx(np.arange(60) / 25)
    assert numbers(path, [5, 45]) == [5, 45]


def flat_yuv(rgb, matrix, full, size):
    """A frame of one colour, from the standards' own equations."""
    red, blue = {601: (0.299, 0.114), 709: (0.2126, 0.0722)}[matrix]
    luma = red * rgb[0] + (1 - red - blue) * rgb[1] + blue * rgb[2]
    chroma = np.array([(rgb[2] - luma) / (1 - blue), (rgb[0] - luma) / (1 - red)]) / 2
    values = [luma, *(128 + chroma)] if full else [16 + luma * 219 / 255, *(128 + chroma * 224 / 255)]
    count = size[0] * size[1]
    planes = np.repeat(np.round(values), [count, count // 4, count // 4]).astype(np.uint8)
    frame = av.VideoFrame.from_ndarray(planes.reshape(-1, size[1]), "yuv420p")
    return frame


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("matrix", [601, 709])
def test_colour_is_decoded_by_its_tags_and_survives_writing(tmp_path, matrix, full):
    def tag(_, stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = {601: 6, 709: 1}[matrix], 1 + full

    path = encode(tmp_path / "in.mp4", [flat_yuv((200, 40, 40), matrix, full, (48, 80))], prepare=tag, qp=0)
    (frame,) = read_video_frames(path, [0])
    assert np.abs(frame[:, 20, 30] - np.array([200, 40, 40])).max() <= 3
    write_video(tmp_path / "out.mp4", [frame])
    assert np.abs(decode(tmp_path / "out.mp4")[1][0][20, 30] - np.array([200, 40, 40])).max() <= 3


@pytest.mark.parametrize(("matrix", "size"), [(601, (480, 854)), (709, (720, 1280))])
def test_untagged_colour_goes_by_size_as_in_players(tmp_path, matrix, size):
    path = encode(tmp_path / "in.mp4", [flat_yuv((200, 40, 40), matrix, False, size)], qp=0, preset="ultrafast")
    assert np.abs(next(read_video_frames(path, [0]))[:, 20, 30] - np.array([200, 40, 40])).max() <= 3


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_frames_are_turned_and_mirrored_for_display(tmp_path, degrees, mirrored):
    pixels = np.random.default_rng(0).integers(0, 256, (48, 80, 3), np.uint8)
    path = encode(
        tmp_path / "v.mp4",
        [pixels] * 30,
        codec="libx264rgb",
        pix_fmt="rgb24",
        qp=0,
        g=5,
        prepare=lambda _, stream: stream.set_display_rotation(degrees, hflip=mirrored),
    )
    turned = np.rot90(pixels, degrees // 90)
    assert np.array_equal(next(read_video_frames(path, [27])).transpose(1, 2, 0), turned[:, :: -1 if mirrored else 1])


def test_wide_pixels_become_square_before_turning(tmp_path):
    def widen(_, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)
        stream.set_display_rotation(90)

    (frame,) = read_video_frames(encode(tmp_path / "v.mp4", [numbered(37)], prepare=widen), [0])
    assert frame.shape == (3, 120, 48)
    assert number_of(np.rot90(frame, -1, (1, 2))) == 37


@pytest.mark.parametrize("name", ["b_frames.mp4", "b_frames.mkv", "mjpeg.avi"])
def test_a_truncated_file_gives_its_good_part_and_a_count(tmp_path, name):
    path = encode(tmp_path / name, map(numbered, range(75)), **KINDS[name])
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    shown, damaged = read_all(path)
    assert shown[:30] == list(range(30))
    assert len(shown) + damaged + index_video(path).missing == 75


@pytest.mark.parametrize("name", ["b_frames.mp4", "b_frames.mkv", "b_frames.ts"])
def test_reading_goes_on_after_damage_in_the_middle(tmp_path, name):
    path = encode(tmp_path / name, map(numbered, range(150)), **KINDS[name])
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 3000] = bytes(3000)
    path.write_bytes(data)
    shown, damaged = read_all(path)
    assert shown[:40] == list(range(40)) and shown[-10:] == list(range(140, 150))
    assert damaged + index_video(path).missing == 150 - len(shown) > 0


def test_files_that_are_no_videos_are_named(tmp_path):
    (tmp_path / "junk.mp4").write_bytes(b"not a film" * 99)
    (tmp_path / "notes.txt").write_text("some notes\n" * 999)
    with wave.open(str(tmp_path / "sound.avi"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(8000))
    for name, cause in {"junk.mp4": "cannot be read", "notes.txt": "has no video", "sound.avi": "has no video"}.items():
        with pytest.raises(UserError, match=f"{name} {cause}"):
            frame_times(tmp_path / name)


def test_written_video_keeps_uneven_times_and_pads_odd_sides(tmp_path):
    times = [0, 0.04, 0.5, 0.533, 2.0, 2.04]
    with VideoWriter(tmp_path / "v.mp4", 25) as writer:
        for index, seconds in enumerate(times):
            writer.write(numbered(index, (49, 81)).transpose(2, 0, 1), seconds)
    found, frames = decode(tmp_path / "v.mp4")
    assert found == pytest.approx(times, abs=1e-4)
    assert frames[0].shape == (50, 82, 3)
    assert [number_of(frame.transpose(2, 0, 1)) for frame in frames] == list(range(6))


def test_a_title_that_is_not_utf8_does_not_stop_a_video(tmp_path):
    def titled(container, stream):
        container.metadata["title"] = "Ganges"

    path = encode(tmp_path / "ward.mp4", map(numbered, range(3)), prepare=titled)
    before, after = path.read_bytes().split(b"Ganges")
    path.write_bytes(before + "Gänges".encode("latin-1") + after)
    assert numbers(path, [0, 2]) == [0, 2]
