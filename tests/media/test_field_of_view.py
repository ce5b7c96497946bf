import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_surg.errors import UserError
from monai_surg.media.crop import Crop
from monai_surg.media.field_of_view import Box, FieldOfView, FieldTracker, find_field, shareable, track_video
from monai_surg.media.video import frame_times, read_video_frames
from monai_surg.media.video_writer import VideoWriter
from tests.recorders import SURROUNDS, disc, on_canvas, through_scope, tissue

SHAPE = (270, 480)


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


def scope(seed, radius=160, x=240, gain=1.0):
    return through_scope((tissue(seed, SHAPE) * gain).astype(np.uint8), 135, x, radius).transpose(2, 0, 1)


def in_shadow(frame):
    """Only a patch near the middle is lit."""
    light = cv2.GaussianBlur(disc(SHAPE, 135, 270, 60).astype(np.float32), (0, 0), 15)
    return (frame * light).astype(np.uint8)


def written(path, frames):
    with VideoWriter(path, 5) as writer:
        for index, frame in enumerate(frames):
            writer.write(frame, index / 5)
    return list(read_video_frames(path, range(len(frames))))


@pytest.mark.parametrize("surround", SURROUNDS)
def test_a_picture_is_found_on_a_recorders_canvas(surround):
    field = find_field(on_canvas(tissue(1), surround))
    assert field.circle is None and np.abs(np.subtract(field.box, (10, 165, 250, 465))).max() <= 1


@pytest.mark.parametrize("surround", SURROUNDS)
def test_a_scopes_circle_is_found_on_a_recorders_canvas(surround):
    field = find_field(on_canvas(through_scope(tissue(2), 120, 150, 140, black=3), surround))
    assert field.circle == pytest.approx((130, 315, 140), abs=2)
    assert field.box == pytest.approx((10, 175, 250, 455), abs=3)


@given(st.integers(110, 160), st.integers(200, 280), st.integers(110, 240), st.integers(0, 24), st.integers(0, 99))
def test_any_circle_is_found(y, x, radius, black, seed):
    frame = through_scope(tissue(seed, SHAPE), y, x, radius, black).transpose(2, 0, 1)
    assert iou(find_field(frame).mask(), disc(SHAPE, y, x, radius)) > 0.97


def test_a_dark_side_stays_in_the_circle():
    frame = (scope(3) * np.linspace(-1, 1.5, SHAPE[1]).clip(0, 1)).astype(np.uint8)
    assert find_field(frame).circle == pytest.approx((135, 240, 160), abs=8)


@given(st.integers(1, 70), st.integers(1, 70), st.integers(0, 255), st.integers(0, 255))
def test_any_frame_has_a_field_inside_it(height, width, low, spread):
    frame = np.random.default_rng(low).integers(low, min(low + spread, 255) + 1, (3, height, width), np.uint8)
    field = find_field(frame)
    assert field.box.crop(frame).shape[1:] == field.box.shape and field.mask().any()


def test_a_frame_without_a_surround_is_kept_whole():
    backdrop = np.full((*SHAPE, 3), (30, 90, 120), np.uint8)
    backdrop[60:200, 100:300] = (225, 40, 40)
    for picture in (tissue(4, SHAPE), backdrop, backdrop * 0):
        assert find_field(picture.transpose(2, 0, 1)) == FieldOfView.whole(SHAPE)


def test_shades_of_a_monochrome_picture_are_not_taken_for_a_canvas():
    shades = np.maximum(tissue(4, SHAPE)[..., 0] // 16 + np.linspace(-60, 60, SHAPE[1]), 0) + 90
    frame = np.random.default_rng(0).normal(shades, 2, (1, *SHAPE)).astype(np.uint8).repeat(3, 0)
    assert find_field(frame) == FieldOfView.whole(SHAPE)


def test_blanking_keeps_the_picture_and_nothing_else():
    frame = on_canvas(tissue(5), "settings")
    assert np.array_equal(find_field(frame).blank(frame), on_canvas(tissue(5), "black"))


def test_a_name_beside_an_unlit_picture_is_not_shared():
    for surround in ("caption", "settings"):
        frame = on_canvas(tissue(0) * 0, surround)
        assert find_field(frame).blank(frame).any() and not shareable(frame, find_field(frame)).any()
    frame = tissue(0).transpose(2, 0, 1)
    assert np.array_equal(shareable(frame, find_field(frame)), frame)


def test_a_field_holds_still_through_dark_frames_and_follows_a_zoom():
    track = FieldTracker()
    first = track(scope(0))
    for frame in (scope(1), scope(2, x=242), in_shadow(scope(3)), scope(4, gain=0), scope(5, gain=0.3)):
        assert track(frame) is first
    assert track(scope(6, radius=200)).circle.radius == pytest.approx(200, abs=2)
    assert track(tissue(7, SHAPE).transpose(2, 0, 1)) == FieldOfView.whole(SHAPE)
    assert track(scope(8)) is first
    assert track(scope(9)[:, ::2, ::2]).shape == (135, 240)


def test_a_full_screen_menu_does_not_become_the_field():
    track = FieldTracker()
    first = track(scope(0))
    assert track(tissue(1, SHAPE).transpose(2, 0, 1)[::-1]) == FieldOfView.whole(SHAPE)
    assert track(in_shadow(scope(2))) is first


def test_an_unlit_picture_is_found_on_a_grey_canvas():
    assert find_field(on_canvas(tissue(0) * 0, "grey")).box == (10, 165, 250, 465)


def test_a_video_that_starts_in_the_dark_has_its_circle_from_the_start(tmp_path):
    frames = written(tmp_path / "a.mp4", [in_shadow(scope(0)), *map(scope, range(1, 6))])
    assert find_field(frames[0]).box.shape[1] < 250
    assert track_video(tmp_path / "a.mp4")(frames[0]).circle == pytest.approx((135, 240, 160), abs=3)


def test_a_surround_that_looks_like_a_picture_is_told_by_its_stillness(tmp_path):
    canvases = [tissue(50, SHAPE) for _ in range(8)]
    for seed, canvas in enumerate(canvases):
        canvas[10:250, 164:464] = tissue(seed)
    frames = written(tmp_path / "a.mp4", [canvas.transpose(2, 0, 1) for canvas in canvases])
    assert find_field(frames[0]) == FieldOfView.whole(SHAPE)
    assert track_video(tmp_path / "a.mp4")(frames[0]).box == pytest.approx((10, 164, 250, 464), abs=3)


def test_an_instrument_that_moves_before_a_still_camera_is_not_the_field(tmp_path):
    canvases = [tissue(50, SHAPE) for _ in range(8)]
    for step, canvas in enumerate(canvases):
        cv2.line(canvas, (480, 270), (120 + 30 * step, 60 + 10 * step), (180, 180, 190), 30)
    frames = written(tmp_path / "a.mp4", [canvas.transpose(2, 0, 1) for canvas in canvases])
    assert track_video(tmp_path / "a.mp4")(frames[0]) == FieldOfView.whole(SHAPE)


def test_a_crop_is_obeyed():
    frame = scope(0)
    assert find_field(frame, Crop.parse(" 10, 20,100,50")) == FieldOfView(SHAPE, Box(20, 10, 70, 110))
    assert FieldTracker(Crop.parse("None"))(frame) == FieldOfView.whole(SHAPE)
    assert np.array_equal(find_field(frame, Crop.parse("circle:200,100,150")).mask(), disc(SHAPE, 100, 200, 150))
    with pytest.raises(UserError, match="400,0,100,50 lies outside a frame of 480x270"):
        find_field(frame, Crop.parse([400, 0, 100, 50]))


@pytest.mark.parametrize("text", ["", "1,2,3", "0,0,0,50", "-1,0,50,50", "0.1,0.1,0.8,0.8", "circle:1,2", "80:60:0:0"])
def test_a_crop_that_cannot_be_read_is_refused(text):
    with pytest.raises(UserError, match="X,Y,WIDTH,HEIGHT"):
        Crop.parse(text)


def test_a_real_zoom_is_followed_and_nothing_else(real_data):
    path = real_data / "unlabelled" / "VID70.mp4"
    track, indices = track_video(path), range(0, len(frame_times(path)), 3)
    fields = [track(frame) for frame in read_video_frames(path, indices)]
    assert [index for index, a, b in zip(indices[1:], fields, fields[1:], strict=False) if a != b] == [111]
    assert fields[0].circle and not fields[-1].circle
