import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.data import MetaTensor
from monai.transforms import Compose, Flipd
from scipy import ndimage

from monai_surg.transforms import RelaxLabel, RelaxLabeld


def with_scipy(labels, structures, t, d):
    heat = np.zeros(labels.shape)
    for structure in structures:
        grown = ndimage.binary_dilation(labels == structure, np.ones((t, t), bool))
        if grown.all():
            return np.ones(labels.shape)
        if grown.any():
            rise = 1 - np.exp(-ndimage.distance_transform_edt(grown) / d)
            heat = np.maximum(heat, rise / rise.max())
    return heat


@st.composite
def label_maps(draw):
    labels = np.zeros((draw(st.integers(3, 40)), draw(st.integers(3, 60))), np.uint8)
    for _ in range(draw(st.integers(0, 5))):
        top, left = (draw(st.integers(0, side - 1)) for side in labels.shape)
        labels[top : top + draw(st.integers(1, 20)), left : left + draw(st.integers(1, 30))] = draw(st.integers(0, 3))
    return labels


@given(label_maps(), st.integers(1, 16), st.floats(0.5, 20))
def test_equals_scipy_on_the_whole_frame(labels, t, d):
    heat = RelaxLabel([1, 2], t, d)(labels[None])
    np.testing.assert_allclose(heat[0], with_scipy(labels, [1, 2], t, d), atol=1e-5)


def test_one_pixel_gives_the_values_worked_out_on_paper():
    labels = np.zeros((1, 31, 41))
    labels[0, 15, 20] = 4
    rim = (1 - np.exp(-0.1)) / (1 - np.exp(-0.8))
    assert RelaxLabel(4)(labels)[0, 15, [20, 27, 28]] == pytest.approx([1, rim, 0], abs=1e-6)


@pytest.mark.parametrize("value", [0, 1])
def test_empty_gives_zeros_and_full_gives_ones(value):
    assert (RelaxLabel(1)(np.full((1, 9, 14), value)) == value).all()


def test_works_in_a_monai_pipeline_and_keeps_metadata():
    labels = torch.zeros(1, 30, 50, dtype=torch.int64)
    labels[0, 4:9, 5:12] = 3
    out = Compose([Flipd("label", 1), RelaxLabeld("label", [3], t=5)])({"label": MetaTensor(labels, meta={"a": 1})})
    assert out["label"].dtype == torch.float32
    assert out["label"].meta["a"] == 1
    np.testing.assert_allclose(out["label"][0], with_scipy(labels[0].flip(1).numpy(), [3], 5, 10), atol=1e-5)


def test_a_map_without_a_channel_is_refused():
    with pytest.raises(ValueError, match=r"\(1, H, W\)"):
        RelaxLabel(1)(np.zeros((8, 9)))
