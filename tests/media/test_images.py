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


def test_a_mask_with_one_damaged_byte(tmp_path):
    data = bytearray(save(tmp_path / "m.png", LABELS, compress_level=0).read_bytes())
    data[len(data) // 2] ^= 1
    (tmp_path / "m.png").write_bytes(data)
    with pytest.raises(UserError, match="cannot be read"):
        read_values(tmp_path / "m.png")


@pytest.mark.parametrize("name", ["m.png", "m.bmp", "m.tif"])
@pytest.mark.parametrize("white_first", [False, True])
def test_a_black_and_white_palette_gives_what_it_shows(tmp_path, name, white_first):
    image = Image.fromarray(((LABELS > 0) ^ white_first).astype(np.uint8)).convert("P")
    image.putpalette([255 * white_first] * 3 + [255 * (not white_first)] * 3)
    np.testing.assert_array_equal(read_values(save(tmp_path / name, image)) > 0, LABELS > 0)


def write_deep(path, pixels):
    cv2.imwrite(str(path), np.rint(pixels[..., ::-1]).astype(np.uint16))
    return path


def test_deep_frames_share_the_scale_of_their_recording(tmp_path):
    twelve_bits = RGB * (4095 / 255)
    hot = twelve_bits.copy()
    hot[0, 0] = 65535
    for number, pixels in enumerate((twelve_bits, twelve_bits / 4, twelve_bits / 16, hot)):
        write_deep(tmp_path / f"case1_{number}.png", pixels)
    write_deep(tmp_path / "case2_0.png", RGB * 257.0)
    for name, gain in (("1_0", 1), ("1_1", 1 / 4), ("1_2", 1 / 16), ("1_3", 1), ("2_0", 1)):
        np.testing.assert_allclose(read(tmp_path / f"case{name}.png")[1:], RGB[1:] * gain, atol=0.6)


def test_a_lone_black_frame_stays_black(tmp_path):
    assert np.unique(read(write_deep(tmp_path / "a.png", np.full((H, W, 3), 100)))) == round(100 / 4095 * 255)


@pytest.mark.parametrize("deep", [False, True])
def test_each_page_of_a_tiff_is_a_frame(tmp_path, deep):
    pages = [picture(seed) for seed in range(3)]
    cv2.imwritemulti(str(tmp_path / "a.tif"), [page[..., ::-1] * (np.uint16(257) if deep else 1) for page in pages])
    for index in (2, 0, 1):
        np.testing.assert_array_equal(read_image(tmp_path / "a.tif", index).transpose(1, 2, 0), pages[index])
    with pytest.raises(UserError, match="holds 3 frames"):
        read_image(tmp_path / "a.tif")


def test_an_animated_png_is_not_taken_for_its_first_frame(tmp_path):
    with pytest.raises(UserError, match="animated PNG"):
        read_image(save(tmp_path / "a.png", RGB, save_all=True, append_images=[Image.fromarray(picture(1))]))


def test_the_limit_on_pixels(tmp_path):
    assert read_image(save(tmp_path / "4k.jpg", Image.new("L", (4096, 2160)))).shape == (3, 2160, 4096)
    with pytest.raises(UserError, match="8000x6000"):
        read_values(save(tmp_path / "huge.png", Image.new("1", (8000, 6000))))


def test_a_masks_key_follows_its_content_and_not_its_name(tmp_path):
    def key(name, pixels):
        return mask_digest(Annotation(save(tmp_path / name, pixels), {}, ()))

    assert key("a.bmp", LABELS) == key("b.bmp", LABELS) != key("b.bmp", LABELS[::-1])
