import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from monai_surg.media.framing import Box, lit_box, resize


@given(st.integers(0, 60), st.integers(0, 200), st.integers(0, 200), st.integers(0, 24))
def test_the_box_holds_all_that_is_lit_and_little_more(top, left, right, black):
    frame = np.full((3, 480, 854), black, np.uint8)
    frame[0, top:, left : 854 - right] = 90
    box, lit = lit_box(frame), Box(top, left, 480, 854 - right)
    assert np.count_nonzero(box.crop(frame) == 90) == np.prod(lit.shape)
    assert np.abs(np.subtract(box, lit)).max() < 4


def test_a_logo_or_a_line_in_the_border_is_cropped_away():
    y, x = np.mgrid[:480, :854]
    frame = np.where(np.hypot(y - 240, x - 400) < 300, 120, 17).astype(np.uint8)[None].repeat(3, 0)
    frame[:, 440:470, 810:840], frame[1, :, 0] = 255, 40
    assert np.abs(np.subtract(lit_box(frame), (0, 100, 480, 700))).max() <= 6


def test_a_black_frame_has_no_box():
    assert lit_box(np.random.default_rng(0).integers(14, 20, (3, 48, 80), np.uint8)) is None


def test_resizing_equals_pillows():
    pixels = np.random.default_rng(0).integers(0, 256, (90, 160, 3), np.uint8)
    expected = np.array(Image.fromarray(pixels).resize((48, 32), Image.Resampling.BILINEAR)).transpose(2, 0, 1)
    np.testing.assert_allclose(resize(pixels.transpose(2, 0, 1), (32, 48)), expected, atol=1)
