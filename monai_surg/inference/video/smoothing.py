"""Steadying probabilities over time, without trailing behind motion."""

from dataclasses import replace

import cv2
import numpy as np

from monai_surg.inference.predictor import Prediction, Predictor
from monai_surg.media.framing import Framed

_FLOW_WIDTH = 160
_PAST_WEIGHT = 0.8
_MISMATCH = 24.0  # levels of difference, after alignment, at which a pixel keeps nothing of its past
_CUT = 15.0  # the mean of that difference at which two frames are different scenes
_NEGLIGIBLE = 0.02


class LivePredictor:
    """Predict the frames of a camera or a video in order, steadied by the frames before and by none after.

    Args:
        predictor: the model, as `load_predictor` returns it.
        smooth: whether to steady the result over time.

    Example:
        live = LivePredictor(load_predictor("runs/student"))
        for frame in camera:
            show(draw_overlay(frame, live(frame)))
    """

    def __init__(self, predictor: Predictor, *, smooth: bool = True) -> None:
        self.predictor = predictor
        self._smoother = TemporalSmoother() if smooth else None

    def __call__(self, frame: np.ndarray) -> Prediction:
        """Predict the next (3, H, W) RGB uint8 frame."""
        framed = self.predictor.prepare(frame)
        return self.steady(framed, self.predictor.run([framed])[0])

    def steady(self, framed: Framed, prediction: Prediction) -> Prediction:
        """Smooth the next prediction, for a caller that runs the network itself."""
        if self._smoother is None or prediction.withheld:
            self.reset()
            return prediction
        return replace(prediction, scores=self._smoother(framed.pixels, prediction.scores))

    def reset(self) -> None:
        """Start afresh, as for another video. Cuts and black frames do this by themselves."""
        if self._smoother:
            self._smoother.reset()


class TemporalSmoother:
    """Average each frame's probabilities with those before it, carried along by optical flow.

    smoothed = w * moved(previous smoothed) + (1 - w) * current. The weight w is 0.8 where the moved previous
    frame matches this one, and falls to zero where it does not: at an instrument that enters, or at a cut.
    It never looks ahead.
    """

    def __init__(self) -> None:
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._flow.setFinestScale(1)
        self._previous: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def reset(self) -> None:
        """Forget the past, as at the start of a video."""
        self._previous = None

    def __call__(self, pixels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Smooth the (C, h, w) probabilities of the next (3, h, w) uint8 frame."""
        height, width = scores.shape[1:]
        flow_size = _FLOW_WIDTH, min(max(round(height * _FLOW_WIDTH / width), 48), 320)
        colour = cv2.resize(pixels.transpose(1, 2, 0), flow_size, interpolation=cv2.INTER_AREA)
        grey = cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY)
        if self._previous is not None and self._previous[2].shape == scores.shape:
            scores = self._blend(colour, grey, scores, *self._previous)
        self._previous = colour, grey, scores
        return scores

    def _blend(
        self,
        colour: np.ndarray,
        grey: np.ndarray,
        scores: np.ndarray,
        old_colour: np.ndarray,
        old_grey: np.ndarray,
        old_scores: np.ndarray,
    ) -> np.ndarray:
        flow = self._flow.calc(grey, old_grey, None)  # type: ignore[call-overload]
        difference = cv2.absdiff(colour, _move(old_colour, flow)).astype(np.float32)
        mismatch = cv2.transform(difference, np.full((1, 3), 1 / 3))
        if mismatch.mean() > _CUT:
            return scores
        size = scores.shape[:0:-1]
        kept = _PAST_WEIGHT * np.maximum(1 - np.square(cv2.blur(mismatch, (3, 3)) / _MISMATCH), 0)
        kept = cv2.resize(kept, size)
        flow = cv2.resize(cv2.multiply(flow, (size[0] / grey.shape[1], size[1] / grey.shape[0], 0, 0)), size)
        smoothed, fresh = scores.copy(), 1 - kept
        for value in range(1, len(scores)):
            if max(scores[value].max(), old_scores[value].max()) > _NEGLIGIBLE:
                smoothed[value] *= fresh
                cv2.accumulateProduct(kept, _move(old_scores[value], flow), smoothed[value])
        np.maximum(1 - smoothed[1:].sum(0), 0, out=smoothed[0])
        return smoothed


def _move(image: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """Give each pixel the value that lies `flow` away from it."""
    flags = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
    return cv2.remap(image, flow, None, flags, borderMode=cv2.BORDER_REPLICATE)
