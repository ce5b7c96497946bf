"""One frame in, one result out."""

from dataclasses import replace

import numpy as np

from monai_surg.inference.predictor import Prediction, Predictor
from monai_surg.inference.video.smoothing import TemporalSmoother
from monai_surg.media.framing import Framed


class LivePredictor:
    """Predict the frames of a camera or a video in order, steadied by the frames before and by none after.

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
        if self._smoother is None or prediction.box is None:
            self.reset()
            return prediction
        return replace(prediction, scores=self._smoother(framed.pixels, prediction.scores))

    def reset(self) -> None:
        """Start afresh, as for another video. Cuts and black frames do this by themselves."""
        if self._smoother:
            self._smoother.reset()
