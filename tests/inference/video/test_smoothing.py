import cv2
import numpy as np
import pytest

from monai_surg.inference import LivePredictor, ModelSpec, Predictor, TemporalSmoother


def texture(seed, size=(64, 112)):
    coarse = np.random.default_rng(seed).integers(40, 256, (size[0] // 6 + 1, size[1] // 6 + 1, 3), np.uint8)
    return cv2.resize(coarse, size[::-1]).transpose(2, 0, 1)


def scripted(*probabilities):
    """A live predictor whose network gives these probabilities, one a frame."""
    script = iter(probabilities)

    def runtime(pixels):
        value = next(script)
        return np.array([1 - value, value], np.float32)[None, :, None, None] * np.ones(pixels.shape[2:], np.float32)

    return LivePredictor(Predictor(runtime, ModelSpec(("liver",), (32, 56))))


def test_one_doubtful_frame_does_not_blink():
    live = scripted(0.9, 0.9, 0.4, 0.9)
    found = [live(texture(0)).probability(1).mean() for _ in range(4)]
    assert found == pytest.approx([0.9, 0.9, 0.8, 0.82], abs=1e-3)  # four parts of the past to one of the present


@pytest.mark.parametrize("event", ["cut", "black", "reset"])
def test_the_past_is_forgotten(event):
    live = scripted(*[0.9] * (1 + (event == "black")), 0.4)
    live(texture(0))
    if event == "black":
        assert not live(np.zeros((3, 64, 112), np.uint8)).mask().any()
    if event == "reset":
        live.reset()
    assert live(texture(event == "cut" and 1)).probability(1) == pytest.approx(0.4)


@pytest.mark.parametrize("textured", [True, False])
@pytest.mark.parametrize("speed", [1, 5])
def test_a_moving_edge_trails_by_less_than_a_frame(speed, textured):
    smoother = TemporalSmoother()
    for step in range(10):
        inside = np.broadcast_to(np.arange(112) < 20 + speed * step, (64, 112))
        pixels = np.roll(texture(0), speed * step, 2) if textured else np.stack([inside * np.uint8(150) + 50] * 3)
        smoothed = smoother(pixels, np.stack([~inside, inside]).astype(np.float32))
        assert abs((smoothed[1] > 0.5).sum(1).mean() - inside[0].sum()) < speed
        assert smoothed.sum(0) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("size", [(8, 8), (16, 400), (400, 16)])
def test_any_shape_of_network_is_smoothed(size):
    smoother, pixels = TemporalSmoother(), texture(0, size)
    smoother(pixels, np.stack([np.zeros(size), np.ones(size)]).astype(np.float32))
    assert smoother(pixels, np.stack([np.ones(size), np.zeros(size)]).astype(np.float32))[1] == pytest.approx(0.8)
