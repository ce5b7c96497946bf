import math

import pytest
import torch
from ignite.engine import Engine
from monai.handlers import IgniteMetricHandler
from monai.metrics import compute_dice, compute_hausdorff_distance

from monai_surg.metrics import FrameDiceMetric, HD95Metric, PixelMetric, PresenceMetric


@pytest.fixture
def four_frames():
    """A hit, a false alarm, a miss and an empty frame."""
    prediction, truth = torch.zeros(2, 4, 1, 30, 40)
    prediction[[0, 1], :, 5:10, 8:20] = 1
    truth[[0, 2], :, 5:10, 8:20] = 1
    return prediction, truth


@pytest.mark.parametrize(
    ("metric", "expected"),
    [(FrameDiceMetric(), 1 / 3), (HD95Metric(), 100 / 3), (PixelMetric("iou"), 1 / 3), (PresenceMetric("f1"), 0.5)],
)
def test_under_monais_handler(four_frames, metric, expected):
    engine = Engine(lambda _, frame: ([four_frames[0][frame]], [four_frames[1][frame]]))
    IgniteMetricHandler(metric).attach(engine, "score")
    assert engine.run(range(4)).metrics["score"] == pytest.approx(expected)


def test_the_values_are_monais():
    torch.manual_seed(0)
    logits = torch.nn.functional.interpolate(torch.randn(8, 3, 4, 7), (70, 130), mode="bicubic")
    one_hot = torch.nn.functional.one_hot(logits.argmax(1), 3).movedim(-1, 1)
    prediction, truth = one_hot[:4], one_hot[4:]
    hausdorff = compute_hausdorff_distance(prediction, truth, percentile=95)
    torch.testing.assert_close(HD95Metric(2)(logits[:4], truth).float(), hausdorff)
    torch.testing.assert_close(FrameDiceMetric(2)(prediction, truth).float(), compute_dice(prediction, truth, False))


def test_merged_structures_ignored_pixels_and_an_absent_class():
    prediction, truth = torch.zeros(2, 1, 1, 48, 90)
    truth[..., :10], truth[..., 10:20], truth[..., 50:] = 3, 4, 255
    prediction[..., :10], prediction[..., 50:] = 1, 1
    metric = PresenceMetric("f1", [[3, 4], [5]], per_class=True)
    assert metric(prediction, truth).tolist() == [[[1, 0, 1], [0, 0, 0]]]
    found, absent = metric.aggregate().tolist()
    assert found == pytest.approx(2 / 3) and math.isnan(absent)


def test_probabilities_in_one_channel_are_refused(four_frames):
    with pytest.raises(ValueError, match="Threshold"):
        FrameDiceMetric()(four_frames[0] * 0.7, four_frames[1])
