import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from monai_surg.data.catalogue import Annotation
from monai_surg.data.masks import count_values, mask_digest, read_labels
from monai_surg.errors import UserError
from monai_surg.media.images import image_shape, read_image, read_values
from tests.exports import KEYS, H, W, picture, save, truth

RGB = picture(0)
GREY = RGB[..., 0]
LABELS = truth(KEYS[0])


def read(path):
    pixels = read_image(path)
    assert (pixels.dtype, pixels.shape[1:]) == (np.uint8, image_shape(path))
    return pixels.transpose(1, 2, 0)


@pytest.mark.parametrize("name", ["a.png", "a.BMP", "a.tif"])
@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA"])
def test_any_mode_gives_three_channels(tmp_path, name, mode):
    path = save(tmp_path / name, Image.fromarray(GREY).convert(mode))
    np.testing.assert_array_equal(read(path), np.dstack([GREY] * 3))


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("white", [1023, 4095, 65535])
@pytest.mark.parametrize("pixels", [RGB, GREY])
def test_deep_frames_have_the_right_range(tmp_path, name, white, pixels):
    cv2.imwrite(str(tmp_path / name), np.rint(np.atleast_3d(pixels)[..., ::-1] * (white / 255)).astype(np.uint16))
    np.testing.assert_array_equal(read(tmp_path / name), np.broadcast_to(np.atleast_3d(pixels), RGB.shape))


@pytest.mark.parametrize("name", ["a.JPG", "a.png", "a.tif"])
def test_a_frame_is_the_way_up_that_a_viewer_shows_it(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = save(tmp_path / name, np.rot90(GREY), exif=exif)
    assert np.abs(read(path)[..., 0].astype(int) - GREY).mean() < 5
    assert np.abs(read_values(path).astype(int) - GREY).mean() < 5


def test_masks_give_their_values(tmp_path):
    palette = Image.fromarray(LABELS).convert("P")
    palette.putpalette([9, 9, 9, 255, 0, 0, 0, 255, 0])
    painted = np.dstack([np.full_like(RGB, 200), LABELS])
    for image in (palette, LABELS.astype(np.uint16), np.dstack([LABELS] * 3), painted):
        np.testing.assert_array_equal(read_values(save(tmp_path / "m.png", image)), LABELS)
    np.testing.assert_array_equal(read_values(save(tmp_path / "m.png", LABELS > 0)), LABELS > 0)


def test_values_past_8_bits(tmp_path):
    mask = Annotation(
        save(tmp_path / "m.png", LABELS * np.uint16(300)), {0: "background", 300: "a", 600: "b"}, ("a", "b")
    )
    np.testing.assert_array_equal(read_labels(mask, ("a", "b")), LABELS)


@given(arrays(st.sampled_from([np.uint8, np.int32]), (5, 7), elements=st.sampled_from([0, 1, 9, 255])))
def test_counts_are_numpys(values):
    assert count_values(values) == dict(zip(*np.unique(values, return_counts=True), strict=True))


@pytest.mark.parametrize(
    ("name", "pixels", "message"),
    [
        ("m.png", LABELS * 7, "no class: 7, 14"),
        ("m.jpg", (LABELS > 0) * np.uint8(255), "JPEG"),
        ("m.png", LABELS[:, 1:], f"{W - 1}x{H} but its frame is {W}x{H}"),
        ("m.tif", LABELS / np.float32(3), "not all whole numbers"),
    ],
)
def test_a_wrong_mask_is_named_with_its_values(tmp_path, name, pixels, message):
    mask = Annotation(save(tmp_path / name, pixels), {0: "background", 1: "a", 2: "a", 255: "a"}, ("a",))
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read_labels(mask, ("a",), (H, W))


@pytest.mark.parametrize("reader", [read_image, read_values])
def test_a_file_that_is_cut_short(tmp_path, reader):
    path = save(tmp_path / "m.png", GREY)
    path.write_bytes(path.read_bytes()[:400])
    with pytest.raises(UserError, match=r"m\.png cannot be read"):
        reader(path)


def test_one_mask_leaves_no_trace_in_the_next(tmp_path):
    for key in KEYS:
        np.testing.assert_array_equal(read_values(save(tmp_path / "m.png", truth(key))), truth(key))


def test_a_mask_with_one_damaged_byte(tmp_path):
    data = bytearray(save(tmp_path / "m.png", LABELS, compress_level=0).read_bytes())
    data[len(data) // 2] ^= 1
    (tmp_path / "m.png").write_bytes(data)
    with pytest.raises(UserError, match="damaged"):
        read_values(tmp_path / "m.png")


@given(arrays(np.uint8, st.tuples(st.integers(1, 9), st.integers(1, 70))), st.sampled_from("LP"), st.booleans())
def test_the_fast_decoder_agrees_with_pillow(tmp_path_factory, values, mode, transparent):
    options = {"transparency": 0} if transparent else {}
    path = save(tmp_path_factory.getbasetemp() / "m.png", Image.fromarray(values).convert(mode), **options)
    np.testing.assert_array_equal(read_values(path), np.asarray(Image.open(path)))


def test_the_limit_on_pixels(tmp_path):
    assert read_image(save(tmp_path / "4k.jpg", Image.new("L", (4096, 2160)))).shape == (3, 2160, 4096)
    with pytest.raises(UserError, match="8000x6000"):
        read_values(save(tmp_path / "huge.png", Image.new("1", (8000, 6000))))


def test_a_masks_key_follows_its_content_and_not_its_name(tmp_path):
    def key(name, pixels):
        return mask_digest(Annotation(save(tmp_path / name, pixels), {}, ()))

    assert key("a.bmp", LABELS) == key("b.bmp", LABELS) != key("b.bmp", LABELS[::-1])
