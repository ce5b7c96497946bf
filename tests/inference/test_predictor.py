import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from monai_surg.inference import ModelSpec, Prediction, Predictor
from monai_surg.inference.predictor import fill_holes
from monai_surg.media.field_of_view import FieldOfView
from tests.recorders import disc, on_canvas, through_scope, tissue
from tests.toy_models import red_finder, red_patch


def test_a_border_is_cropped_and_restored():
    frame = np.pad(red_patch(), ((3, 9), (20, 4), (0, 0))).transpose(2, 0, 1)
    assert np.array_equal(red_finder((48, 80))(frame).mask(), frame[0] > 127)


def test_a_black_frame_is_all_background():
    prediction = red_finder()(np.zeros((3, 30, 50), np.uint8))
    assert not prediction.mask().any() and (prediction.probability(0) == 1).all()


@given(st.integers(0, 999), st.integers(3, 7))
def test_the_mask_is_the_argmax_of_the_enlarged_probabilities(seed, count):
    logits = 3 * torch.randn(1, count, 5, 9, generator=torch.Generator().manual_seed(seed))
    logits[:, 2] -= seed % 9
    scores = logits.softmax(1)
    prediction = Prediction(scores[0].numpy(), FieldOfView.whole((23, 31)), ModelSpec(("a",) * (count - 1), (5, 9)))
    best = torch.nn.functional.interpolate(scores, (23, 31), mode="bilinear")[0].topk(2, 0)
    clear = (best.values[0] - best.values[1] > 1e-5).numpy()
    assert np.array_equal(prediction.mask()[clear], best.indices[0].numpy()[clear])


@given(st.integers(0, 999))
def test_holes_are_filled_as_scipy_fills_them(seed):
    labels = (np.random.default_rng(seed).random((9, 14)) < 0.6).astype(np.uint8)
    assert np.array_equal(fill_holes(labels), ndimage.binary_fill_holes(labels))


def test_nothing_is_predicted_outside_the_scopes_circle():
    spec = ModelSpec(("liver",), (8, 8), fill_holes=True)
    always = Predictor(lambda pixels: np.tile(np.float32([0, 1])[:, None, None], (len(pixels), 1, 8, 8)), spec)
    prediction = always(on_canvas(through_scope(tissue(0), 120, 150, 110), "settings"))
    for found in (prediction.mask() > 0, prediction.probability(1) > 0):
        assert found[disc(found.shape, 130, 315, 107)].all() and not found[~disc(found.shape, 130, 315, 113)].any()
