import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from monai_surg.transforms import Draws, RandAffineNoised, RandWindowd

STILL = RandAffineNoised(degrees=0, scale=(1, 1), shift=0)


def with_a_spot(top, left, samples):
    """Frames whose first two channels are their pixels' row and column, and whose one class covers 0.8% of them."""
    rows, columns = torch.meshgrid(torch.arange(80.0), torch.arange(100.0), indexing="ij")
    spot = torch.zeros(80, 100)
    spot[top : top + 8, left : left + 8] = 1
    maps = {"image": torch.stack([rows, columns, spot]), "label": torch.stack([1 - spot, spot])}
    return {key: value.expand(samples, -1, -1, -1) for key, value in maps.items()} | {"draws": Draws(range(samples))}


@given(st.integers(0, 72), st.integers(0, 92))
def test_a_window_is_an_unscaled_part_of_the_frame_and_its_label_goes_with_it(top, left):
    out = RandWindowd(size=(20, 30), noise=STILL)(with_a_spot(top, left, 8))
    rows, columns, spot = out["image"].unbind(1)
    torch.testing.assert_close(rows.diff(dim=1), torch.ones(8, 19, 30), atol=2e-3, rtol=0)
    torch.testing.assert_close(columns.diff(dim=2), torch.ones(8, 20, 29), atol=2e-3, rtol=0)
    torch.testing.assert_close(out["label"][:, 1], spot)
    assert out["label"].sum(1).min() > 0.999


def test_a_class_with_a_25th_of_the_frame_draws_five_windows_in_six():
    batch = with_a_spot(0, 0, 600)
    spot = torch.zeros(80, 100)
    spot[20:36, 60:80] = 1
    label = torch.stack([1 - spot, spot]).expand(600, -1, -1, -1)
    centres = RandWindowd(size=(3, 3), noise=STILL)(batch | {"label": label})["label"][:, 1, 1, 1]
    assert centres.mean() == pytest.approx(24**0.5 / (24**0.5 + 1), abs=0.05)


def test_a_frame_with_no_known_pixel_gives_a_window_that_counts_for_nothing():
    batch = with_a_spot(0, 0, 2)
    out = RandWindowd(size=(20, 30), noise=RandAffineNoised())(batch | {"label": batch["label"] * 0})
    assert out["image"].isfinite().all()
    assert not out["label"].any()
