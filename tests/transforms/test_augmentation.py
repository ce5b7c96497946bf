import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.data import MetaTensor
from monai.transforms import Compose
from monai.utils import set_determinism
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


def sample():
    label = torch.zeros(1, 24, 40)
    label[:, 4:12, 6:20], label[:, 14:20, 22:36] = 1, 3
    return {"img": MetaTensor((label / 3).expand(3, -1, -1), meta={"case": "a"}), "seg": label, "age": 61}


MOVING = {"RandAffineNoised": {}, "RandWindowd": {"size": (16, 24), "label_key": "seg"}}


@pytest.mark.parametrize("keys", [["img", "seg"], None])
@pytest.mark.parametrize("name", MOVING)
def test_an_index_label_under_any_key_moves_with_its_image_and_keeps_its_values(name, keys):
    out = getattr(transforms, name)(keys, **MOVING[name]).set_random_state(3)(sample())
    assert set(out["seg"].unique().tolist()) <= {0, 1, 3}
    assert ((out["img"][:1] * 3).round() == out["seg"]).float().mean() > 0.9
    assert out["seg"].shape != (1, 24, 40) or not torch.equal(out["seg"], sample()["seg"])
    assert (out["img"].meta["case"], out["age"]) == ("a", 61)


def test_the_mode_is_chosen_by_key_and_a_missing_key_is_an_error():
    out = RandAffineNoised(["img", "seg"], ["nearest", "bilinear"]).set_random_state(0)(sample())
    assert len(out["img"].unique()) == 3 < len(out["seg"].unique())
    with pytest.raises(KeyError, match="mask"):
        RandAffineNoised(["img", "mask"])(sample())
    assert "mask" not in RandAffineNoised(["img", "mask"], allow_missing_keys=True)(sample())


@pytest.mark.parametrize("name", [name for name in transforms.__all__ if re.fullmatch(r"Rand\w+d", name)])
def test_every_random_transform_takes_keys_and_follows_set_determinism(name):
    def outputs(seed):
        set_determinism(seed)
        keys = ["img", "seg"] if name in (*MOVING, "RandCutMixd") else "img"
        pipeline = Compose([getattr(transforms, name)(keys=keys, **MOVING.get(name, {}))])
        mirrored = {key: sample()[key].flip(-1) for key in ("img", "seg")}
        return torch.stack([pipeline(each)["img"].as_tensor() for each in (sample(), mirrored) * 5])

    try:
        first, same, other = map(outputs, (1, 1, 2))
    finally:
        set_determinism(None)
    assert torch.equal(first, same)
    assert not torch.equal(first, other)


def test_an_image_that_is_not_in_the_unit_range_is_refused_and_not_clipped():
    with pytest.raises(ValueError, match="ScaleIntensityRanged"):
        transforms.RandSurgicalLightd("img")({"img": np.full((3, 8, 8), 200, np.uint8)})
