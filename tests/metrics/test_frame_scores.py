import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.metrics import compute_surface_dice
from scipy import ndimage

from monai_surg.metrics import Counts, dice, hd95, nsd, pixel_counts, presence, score_frame
from monai_surg.metrics.geometry import within

SHAPE = (60, 150)


def box(top, left, bottom, right, shape=SHAPE):
    mask = np.zeros(shape, bool)
    mask[top:bottom, left:right] = True
    return mask


def blobs(seed, level):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=SHAPE), 5)
    return field > np.quantile(field, level)


masks = st.builds(blobs, st.integers(0, 10**6), st.sampled_from([0.02, 0.5, 0.9, 0.995]))


@given(masks, st.floats(0, 80) | st.floats(250, 260))
def test_the_neighbourhood_is_euclidean(mask, radius):
    assert np.array_equal(within(mask, radius), ndimage.distance_transform_edt(~mask) <= radius)


@given(masks, masks)
def test_hd95_equals_a_distance_transform_of_the_boundaries(first, second):
    edges = [mask ^ ndimage.binary_erosion(mask) for mask in (first, second)]
    directed = [np.percentile(ndimage.distance_transform_edt(~b)[a], 95) for a, b in (edges, edges[::-1])]
    assert hd95(first, second) == pytest.approx(max(directed))


@given(masks, masks, st.sampled_from([0, 1, 2.5, 5, 11.25, 200]))
def test_nsd_equals_monais(first, second, tolerance):
    tensors = (torch.from_numpy(mask)[None, None] for mask in (first, second))
    expected = compute_surface_dice(*tensors, [tolerance], include_background=True).item()
    assert nsd(first, second, tolerance) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("height", "expected"), [(480, 5 / 8), (960, 1)])
def test_the_tolerance_scales_with_the_height(height, expected):
    """Two lines of eight pixels, eight apart along one row: 1 to 8 pixels from each other's end."""
    assert score_frame(box(0, 0, 1, 8, (height, 90)), [box(0, 8, 1, 16, (height, 90))]).nsd == expected


def test_empty_masks():
    empty, shown = box(0, 0, 0, 0, (30, 40)), box(3, 5, 9, 20, (30, 40))
    assert math.isnan(dice(empty, empty)) and math.isnan(hd95(empty, empty))
    assert math.isnan(nsd(empty, empty, 5)) and nsd(empty, shown, 5) == nsd(shown, empty, 5) == 0
    assert dice(empty, shown) == dice(shown, empty) == 0
    assert hd95(empty, shown) == hd95(shown, empty) == 50


def test_the_band_forgives_only_what_lies_just_outside():
    truth, prediction = box(10, 10, 20, 30), box(10, 15, 20, 45)
    assert pixel_counts(prediction, truth) == Counts(150, 150, 50)
    assert pixel_counts(prediction, truth, 10) == Counts(150, 50, 50)


@pytest.mark.parametrize(("height", "forgiven"), [(480, 10), (240, 5), (1080, 22)])
def test_the_band_scales_with_the_height(height, forgiven):
    score = score_frame(box(0, 0, 1, 60, (height, 90)), [box(0, 0, 1, 20, (height, 90))])
    assert (score.pixels.fp, score.pixels_band.fp) == (40, 40 - forgiven)


@given(masks, masks, masks, masks)
def test_what_is_predicted_on_ignored_pixels_changes_nothing(prediction, truth, ignored, other):
    changed = np.where(ignored, other, prediction)
    np.testing.assert_equal(*(score_frame(each, [truth & ~ignored], ~ignored) for each in (prediction, changed)))


DUCT, ARTERY = box(10, 20, 40, 30), box(10, 30, 40, 40)


@pytest.mark.parametrize(
    ("prediction", "expected"),
    [
        (DUCT | ARTERY, Counts(2, 0, 0)),  # one region over two structures that touch
        (DUCT, Counts(1, 0, 1)),
        (box(10, 20, 25, 30), Counts(1, 0, 1)),  # an IoU of exactly 0.5
        (box(10, 20, 24, 30), Counts(0, 1, 2)),  # a poor overlap
        (DUCT | ARTERY | box(0, 100, 5, 105) | box(50, 120, 55, 125), Counts(2, 2, 0)),
        (DUCT | ARTERY | box(12, 0, 13, 60), Counts(2, 1, 0)),  # sticks out on both sides, and is one region
        (box(0, 0, 0, 0), Counts(0, 0, 2)),
    ],
)
def test_presence(prediction, expected):
    assert presence(prediction, [DUCT, ARTERY], reach=8) == expected


def test_a_fat_prediction_is_found_only_with_the_band():
    fat = box(5, 15, 45, 35)
    assert presence(fat, [DUCT], reach=20) == Counts(0, 1, 1)
    assert presence(fat, [DUCT], reach=20, margin=8) == Counts(1, 0, 0)
