"""A live feed and a recording go through the same keyframes, so most tests run both."""

import threading

import cv2
import numpy as np
import pytest
import torch

from monai_surg.inference import LivePredictor, ModelSpec, Predictor
from monai_surg.inference.runtimes import LoadedNetwork
from monai_surg.inference.video.recorded import predict_recorded
from monai_surg.media.crop import Crop
from monai_surg.media.field_of_view import FieldTracker, find_field
from monai_surg.media.picture import Picture
from monai_surg.media.screening import Mark

SIZE = (96, 160)


def texture(seed, size=SIZE):
    """Reddish blotches, in which blue stays below 120."""
    shape = (size[0] // 8 + 1, size[1] // 8 + 1, 3)
    coarse = np.random.default_rng(seed).integers((110, 20, 20), (256, 120, 120), shape, np.uint8)
    return cv2.resize(coarse, size[::-1]).transpose(2, 0, 1)


def constant(pixels, value):
    return np.array([1 - value, value], np.float32)[None, :, None, None] * np.ones_like(pixels[:, :1], np.float32)


def model(runtime, size=SIZE):
    return Predictor(runtime, ModelSpec(("tool",), size))


def scripted(*probabilities):
    """A network that gives these probabilities, one a call."""
    script = iter(probabilities)
    return model(lambda pixels: constant(pixels, next(script)))


def live(predictor, frames, step=0.04):
    feed = LivePredictor(predictor, fields=FieldTracker(Crop()))
    return [feed(frame, step * index) for index, frame in enumerate(frames)]


def recorded(predictor, frames, step=0.04):
    timed = ((Picture(frame), step * index) for index, frame in enumerate(frames))
    return list(predict_recorded(predictor, timed, fields=FieldTracker(Crop())))


def means(predictions):
    return [float(prediction.probability(1).mean()) for prediction in predictions]


both_ways = pytest.mark.parametrize("play", [live, recorded])


def test_a_live_feed_eases_towards_each_keyframe_and_one_doubt_does_not_blink():
    target = 0.4 * 0.9 + 0.6 * 0.4
    eased = [target + (0.9 - target) * 0.6**frames for frames in (1, 2, 3)]
    assert means(live(scripted(0.9, 0.4), [texture(0)] * 6)) == pytest.approx([0.9] * 3 + eased)


def test_in_the_background_frames_follow_the_tissue_while_the_network_is_busy():
    go, answers = threading.Event(), iter([1.0, 0.0])

    def left_half(pixels):
        answer = next(answers, 0.0)
        assert answer or go.wait(60)
        found = np.broadcast_to(np.float32(answer) * (np.arange(160) < 80), (1, 1, *SIZE))
        return np.concatenate([1 - found, found], 1)

    feed = LivePredictor(model(left_half), fields=FieldTracker(Crop()), background=True)
    edges = [feed(np.roll(texture(0), 2 * step, 2)).mask().sum(1).mean() for step in range(12)]
    assert edges == pytest.approx(80 + 2 * np.arange(12), abs=1.5)
    go.set()
    assert any(not feed(np.roll(texture(0), 22, 2)).mask()[:, 40:].any() for _ in range(5000))
    assert not feed(texture(1)).mask().any()  # a cut waits for its own result


def test_a_recording_is_interpolated_between_keyframes_that_lean_on_their_neighbours():
    second = 0.72 * (0.65 * 0.4 + 0.35 * 0.9) + 0.28 * 0.9
    found = means(recorded(scripted(0.9, 0.4, 0.9), [texture(0)] * 21))
    assert found[10:] == pytest.approx(np.linspace(second, 0.65 * 0.9 + 0.35 * 0.4, 11), abs=1e-3)


@both_ways
@pytest.mark.parametrize("event", ["cut", "black", "gap"])
def test_nothing_is_carried_across(play, event):
    between = [np.zeros_like(texture(0))] * (event == "black")
    frames = [texture(0), *between, texture(int(event == "cut"))]
    found = play(scripted(*[0.9] * (len(frames) - 1), 0.4), frames, 1.0 if event == "gap" else 0.04)
    assert means(found) == pytest.approx([0.9, *[0] * len(between), 0.4])
    assert [result.mark for result in found[1:-1]] == [Mark.DARK] * len(between)


def test_reset_forgets_and_without_smoothing_every_frame_is_a_still():
    feed = LivePredictor(scripted(0.9, 0.4))
    feed(texture(0))
    feed.reset()
    assert means([feed(texture(0))]) == pytest.approx([0.4])
    assert means(map(LivePredictor(scripted(0.9, 0.4), smooth=False), [texture(0)] * 2)) == pytest.approx([0.9, 0.4])


@both_ways
@pytest.mark.parametrize("speed", [2, 6])
@pytest.mark.parametrize("panning", [False, True])
def test_an_instrument_trails_by_less_than_a_frame_with_the_network_on_few_frames(play, speed, panning):
    calls = []

    def finds_blue(pixels):
        calls.append(1)
        found = (pixels[:, 2:] > 150).astype(np.float32)
        return np.concatenate([1 - found, found], 1)

    frames, truths = [], []
    for step in range(17):
        truths.append(np.zeros(SIZE, bool))
        truths[-1][30:60, 10 + speed * step : 30 + speed * step] = True
        frames.append(np.where(truths[-1], np.uint8(190), np.roll(texture(0), -2 * step * panning, 2)))
    results = play(model(finds_blue), frames)
    assert max((result.mask() != truth).sum() for result, truth in zip(results, truths, strict=True)) < 2 * 30 * speed
    assert len(calls) <= len(frames) / 2
    assert all(result.scores.sum(0) == pytest.approx(1, abs=1e-4) for result in results)


@both_ways
def test_something_new_makes_a_keyframe_at_once(play):
    entered = texture(0).copy()
    entered[:, 15:55, 35:75] = 190
    found = play(scripted(0.1, 0.9), [texture(0), texture(0), entered])
    assert [result.probability(1)[35, 55] for result in found] == pytest.approx([0.1, 0.1, 0.9], abs=1e-3)


@both_ways
@pytest.mark.parametrize("size", [(8, 8), (16, 400), (400, 16)])
def test_any_shape_of_network_and_a_change_of_frame_size(play, size):
    frames = [texture(0), texture(0), texture(0, (50, 70))]
    found = play(model(lambda pixels: constant(pixels, 0.8), size), frames)
    assert [result.mask().shape for result in found] == [SIZE, SIZE, (50, 70)]
    assert means(found) == pytest.approx([0.8] * 3)


def two_views(calls, reduced_answer, device="cpu"):
    def build(view, reduced):
        def runtime(pixels):
            calls.append((view, reduced, len(pixels)))
            return constant(pixels, reduced_answer if reduced else 0.8)

        return runtime

    return model(LoadedNetwork("toy", build, 2, torch.device(device)))


def test_views_take_turns_after_a_first_frame_that_is_a_still():
    calls = []
    found = live(two_views(calls, 0.7), [texture(0)] * 10)
    assert [call[:2] for call in calls] == [(None, False), *[(0, True), (1, True)], *[(1, True), (0, True), (1, True)]]
    assert means(found)[:4] == pytest.approx([0.8, 0.8, 0.8, 0.8 - 0.1 * 0.6 * 0.4])


@both_ways
@pytest.mark.parametrize("answer", [0.1, np.nan])
def test_reduced_precision_that_changes_the_masks_is_never_shown(play, answer):
    assert means(play(two_views([], answer), [texture(0)] * 60)) == pytest.approx([0.8] * 60)


@both_ways
def test_an_overflow_between_checks_is_run_again_in_float32(play):
    answers = iter([0.8] * 3)

    def build(view, reduced):
        return lambda pixels: constant(pixels, next(answers, np.nan) if reduced else 0.8)

    found = play(model(LoadedNetwork("toy", build, 2, torch.device("cpu"))), [texture(0)] * 40)
    assert means(found) == pytest.approx([0.8] * 40)


def test_a_gpu_gets_batches_and_the_same_result():
    calls, frames = [], [np.roll(texture(0), step, 2) for step in range(70)]
    batched = recorded(two_views(calls, 0.7, "cuda"), frames)
    assert means(batched) == means(recorded(two_views([], 0.7), frames))
    assert max(count for view, _, count in calls if view is not None) > 1


@pytest.mark.parametrize("leaves_at", range(8, 32, 3))
@pytest.mark.parametrize("field_changes", [False, True])
def test_no_frame_of_a_recording_is_shown_after_the_camera_has_left_the_body(leaves_at, field_changes):
    """Only the first view's features tell, and a mark in one corner stands for what they would see."""
    frames = [texture(0).copy() for _ in range(60)]
    for frame in frames[leaves_at:]:
        frame[2, 40:46, 70:76] = 255

    def outside(pixels):
        return pixels[..., 2, :, :].max() > 200

    def runtime(pixels):
        return constant(pixels, 0.9), np.full((len(pixels), 1), float(outside(pixels)))

    predictor = model(LoadedNetwork("toy", lambda *_: runtime, 2, torch.device("cpu")))
    predictor.judge = lambda pixels, features: Mark.NOT_SURGERY if features[0] else Mark.FAMILIAR

    def fields(frame):
        return find_field(frame, Crop.parse("0,0,156,96") if field_changes and outside(frame) else Crop())

    timed = ((Picture(frame), 0.04 * index) for index, frame in enumerate(frames))
    withheld = [each.withheld for each in predict_recorded(predictor, timed, fields=fields)]
    assert all(withheld[leaves_at:])
    assert not withheld[0]
