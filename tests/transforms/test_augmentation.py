import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.transforms import Compose
from scipy import ndimage

from monai_surg import transforms
from monai_surg.transforms import Draws, RandAffineNoised, RandCutMixd
from monai_surg.transforms.affine import sampling_grid, warp

EACH_ALONE = ["RandAffineNoised", "RandBrightnessContrastd", "RandBlurNoised", "RandSurgicalLightd"]


@given(st.integers(0, 10**6), st.integers(8, 30), st.integers(8, 70))
def test_warp_equals_scipy_in_pixel_coordinates(seed, height, width):
    image = np.random.default_rng(seed).random((height, width), np.float32)
    matrix = RandAffineNoised(degrees=40, flip=0.5).draw(Draws([seed]), image.shape)
    linear, shift = matrix[0, :, :2].numpy()[::-1, ::-1], matrix[0, :, 2].numpy()[::-1]
    centre = (np.array(image.shape) - 1) / 2
    expected = ndimage.affine_transform(image, linear, centre + shift - linear @ centre, order=1, mode="grid-constant")
    warped = warp(torch.from_numpy(image)[None, None], sampling_grid(matrix, image.shape))
    np.testing.assert_allclose(warped[0, 0], expected, atol=1e-4)


@given(st.integers(0, 10**6))
def test_a_rotation_stays_a_rotation_on_a_wide_frame(seed):
    matrix = RandAffineNoised().draw(Draws([seed]), (128, 384))[0]
    first, second = torch.linalg.svdvals(matrix[:, :2]).tolist()
    assert first == pytest.approx(second, abs=1e-5)
    assert 0.9 - 1e-5 <= 1 / first <= 1.1 + 1e-5
    assert abs(torch.atan2(matrix[1, 0], matrix[0, 0]).rad2deg()) <= 10.001


def test_the_label_moves_with_the_image_and_padding_is_zero_in_every_class():
    liver = torch.zeros(1, 1, 20, 40)
    liver[..., 3:9, 5:17] = 1
    batch = {"image": liver.expand(1, 3, 20, 40), "label": torch.cat([1 - liver, liver], 1), "draws": Draws([3])}
    out = RandAffineNoised(scale=(0.5, 0.5), shift=0)(batch)
    torch.testing.assert_close(out["image"][:, :1], out["label"][:, 1:])
    assert out["label"].sum(1)[0, [0, 10], [0, 20]].tolist() == pytest.approx([0, 1])


@pytest.mark.parametrize("name", EACH_ALONE)
def test_what_happens_to_a_sample_depends_on_its_seed_alone(name):
    images, transform = torch.rand(6, 3, 12, 20), getattr(transforms, name)()
    whole = transform({"image": images, "draws": Draws(range(6))})["image"]
    torch.testing.assert_close(transform({"image": images[2:], "draws": Draws(range(2, 6))})["image"], whole[2:])
    assert not torch.allclose(whole, images, atol=1e-3)
    assert 0 <= whole.min() <= whole.max() <= 1


def test_single_samples_follow_monais_random_state():
    pipeline, sample = Compose([getattr(transforms, name)() for name in EACH_ALONE]), {"image": torch.rand(3, 12, 20)}
    first, same, other = (pipeline.set_random_state(seed)(sample)["image"] for seed in (1, 1, 2))
    assert first.shape == (3, 12, 20)
    assert torch.equal(first, same)
    assert not torch.equal(first, other)


def test_cutmix_moves_pixels_labels_and_coverage_together():
    source = torch.arange(2.0).view(2, 1, 1, 1)
    batch = {"image": source.expand(2, 3, 10, 20), "label": source.expand(2, 2, 10, 20), "covered": source > 0}
    out = RandCutMixd(probability=1)(batch | {"draws": Draws([0, 1])})
    assert 0.08 < out["image"][0].mean() < 0.65
    assert torch.equal(out["image"][:, 0], out["label"][:, 0])
    assert torch.equal(out["image"][:, 0] > 0, out["covered"][:, 0])
