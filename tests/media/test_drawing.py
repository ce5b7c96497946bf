from itertools import combinations

import cv2
import numpy as np
import pytest

from monai_surg.media.drawing import PALETTE, draw_heatmap, draw_mask

GREY = np.full((3, 40, 70), 100, np.uint8)


def two_classes():
    labels = np.zeros((40, 70), np.uint8)
    labels[10:30, :25], labels[10:30, 25:50] = 1, 2
    return labels


def test_an_outline_lies_inside_each_class_and_leaves_the_rest():
    drawn = draw_mask(GREY, two_classes())
    cyan, yellow, plain = PALETTE[1].tolist(), PALETTE[2].tolist(), [100] * 3
    assert drawn[:, 20, [0, 23, 24, 25, 26, 49, 50, 51]].T.tolist() == [
        *(plain, plain, cyan, yellow),
        *(plain, yellow, [50] * 3, plain),
    ]
    assert (GREY == 100).all()


def test_fill_tints_the_inside_alone():
    drawn = draw_mask(GREY, two_classes(), fill=True)
    assert drawn[:, 20, 10] == pytest.approx(65 + 0.35 * PALETTE[1], abs=1)
    assert (drawn[:, :8] == 100).all()


def test_heat_grows_with_probability_inside_its_box():
    scores = np.array([[[0, 0, 0.5, 0.5, 1, 1]]], np.float32)
    drawn = draw_heatmap(GREY, scores, box=(5, 10, 35, 70))
    for column, opacity in ((3, 0), (15, 0), (40, 0.35), (65, 0.7)):
        assert drawn[:, 20, column] == pytest.approx(100 * (1 - opacity) + opacity * PALETTE[1], abs=1.5)


def test_the_legend_shows_each_colour_and_fits_any_frame():
    empty = np.zeros((40, 70), np.uint8)
    colours = draw_mask(GREY, empty, names=["foie", "vésicule"]).reshape(3, -1).T.astype(int)
    assert all(np.abs(colours - PALETTE[value]).max(1).min() <= 25 for value in (1, 2))
    assert draw_mask(GREY, empty, names=["a long name" * 9] * 30).shape == GREY.shape


def test_every_colour_is_light_enough_for_dark_tissue_and_differs_from_the_others():
    lab = cv2.cvtColor(PALETTE[None, 1:13].astype(np.float32) / 255, cv2.COLOR_RGB2Lab)[0]
    assert lab[:, 0].min() > 58
    assert min(np.linalg.norm(a - b) for a, b in combinations(lab, 2)) > 30


# Viénot, Brettel and Mollon's reductions, on linear RGB.
@pytest.mark.parametrize("seen", [(0.11238, 0.88762, 0.00401), (0.29275, 0.70725, -0.02234)], ids=["protan", "deutan"])
def test_the_first_colours_stay_apart_for_red_green_colour_blindness(seen):
    tissue = [(120, 42, 48), (205, 130, 120)]
    linear = (np.array([*PALETTE[1:6], *tissue]) / 255) ** 2.2
    reduced = linear @ np.array([[*seen[:2], 0], [*seen[:2], 0], [seen[2], -seen[2], 1]]).T
    lab = cv2.cvtColor(reduced.clip(0, 1).astype(np.float32)[None], cv2.COLOR_LRGB2Lab)[0]
    assert min(np.linalg.norm(a - b) for a, b in combinations(lab, 2)) > 25
