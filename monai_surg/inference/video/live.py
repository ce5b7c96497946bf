"""Predicting the frames of a video in order, with the network run on keyframes only.

Between keyframes, optical flow carries the last result forward. A network with two views runs one at each keyframe,
in turn and in reduced precision, and averaging keyframes over time puts the two together again.
"""

import logging
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from monai_surg.inference.predictor import Prediction, Predictor
from monai_surg.inference.runtimes import LoadedNetwork, scores_and_features
from monai_surg.inference.video.motion import Motion, MotionTracker
from monai_surg.media.field_of_view import FieldOfView, FieldTracker
from monai_surg.media.framing import Framed
from monai_surg.media.picture import Picture

logger = logging.getLogger(__name__)

_USUAL_STEP = 1 / 25  # seconds between frames that come without their times
_SPARSE_SECONDS = 0.3  # frames this far apart share too little to take turns with the views
_UNRELATED_SECONDS = 0.9  # frames this far apart are not compared
_PAST_WEIGHT = 0.4
_EASING = 0.6  # of the way to a new keyframe's result that is left after each frame, so that edges do not jump
_CHECKED_KEYFRAMES = {0, *(64 << doubling for doubling in range(16))}  # ever rarer, as each holds up a live feed
_LEAST_AGREEMENT = 0.9  # Dice between the masks in reduced precision and in float32
_ASSUMED_TO_AGREE = 0.02  # of a frame, so that a few doubtful pixels in a nearly empty mask decide nothing


class Spacing(NamedTuple):
    """When the next keyframe is due.

    Args:
        seconds: the longest time after the last.
        lost: the share of a frame that the last may fail to explain.
    """

    seconds: float
    lost: float


_LIVE_SPACING = Spacing(0.12, 0.03)


@dataclass
class Step:
    """A frame on its way through `LivePredictor.plan`, `infer` and `finish`.

    Args:
        motion: how the frame relates to the last keyframe, or None if it does not.
        framed: the network's input, for a keyframe.
        views: those of the network's views to run on it.
        as_still: whether to run the whole network on it, in float32.
        thumbnail: the keyframe as the motion of later frames is measured against it.
        reduced: whether the views were run in reduced precision.
        outputs: the probabilities and features of each view.
        still: the whole network's prediction.
        continuous: whether no cut lies between the last keyframe and this one, whose field of view may differ.
    """

    motion: Motion | None
    framed: Framed | None = None
    views: Sequence[int] = ()
    as_still: bool = False
    thumbnail: np.ndarray | None = None
    reduced: bool = False
    outputs: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    still: Prediction | None = None
    continuous: bool = False


class LivePredictor:
    """Predict the frames of a camera or a video in order, steadied by the frames before and by none after.

    Unless `background` is set, keyframes depend on the pictures and their times alone, so masks repeat.

    Args:
        predictor: the model, as `load_predictor` returns it.
        smooth: False predicts each frame as a still, which is several times slower.
        fields: finds each frame's field of view. By default it is learnt from the frames as they come.
        spacing: how far apart keyframes may be.
        background: run the network on a thread of its own, and carry the last result on meanwhile. Only a cut then
            makes a frame wait for the network, but the masks depend on the machine's speed.

    Example:
        live = LivePredictor(load_predictor("runs/liver"))
        for frame in camera:
            show(draw_overlay(frame, live(frame)))
    """

    def __init__(
        self,
        predictor: Predictor,
        *,
        smooth: bool = True,
        fields: FieldTracker | None = None,
        spacing: Spacing = _LIVE_SPACING,
        background: bool = False,
    ) -> None:
        self.predictor = predictor
        self._smooth, self._given_fields, self._spacing = smooth, fields, spacing
        self._pool = ThreadPoolExecutor(1) if background else None
        self._network = predictor.runtime if isinstance(predictor.runtime, LoadedNetwork) else None
        self._views = self._network.views if self._network else 1
        self.batch_size = self._network.batch_size if self._network else 1
        self._reduced, self._shared_area, self._total_area = True, _ASSUMED_TO_AGREE, _ASSUMED_TO_AGREE
        self.reset()

    def reset(self) -> None:
        """Start afresh, as for another video. A cut does this by itself."""
        self._fields = self._given_fields or FieldTracker()
        self._motion = MotionTracker()
        self._field: FieldOfView | None = None
        self._seconds = self._keyframe_seconds = 0.0
        self._keyframes = 0
        self._pending: tuple[Step, Future[None]] | None = None
        self._target: Prediction | None = None
        self._eased: Prediction | None = None
        self._features = np.empty(0)

    def __call__(self, frame: np.ndarray | Picture, seconds: float | None = None) -> Prediction:
        """Predict the next (3, H, W) RGB uint8 frame. Without its time, 25 frames a second are assumed."""
        self._take_result(wait=False)
        step = self.plan(frame if isinstance(frame, Picture) else Picture(frame), seconds)
        if step.framed:
            self._take_result(wait=True)
            if not (self._pool and step.motion and self._target and self._eased):
                self.infer([step])
                return self._accept(step)
            # Until its own result comes, the keyframe holds what was carried to it.
            self._target, self._eased = (_carried(each, step.motion) for each in (self._target, self._eased))
            step.motion = step.motion._replace(flow=np.zeros_like(step.motion.flow))
            self._pending = step, self._pool.submit(self.infer, [step])
        assert self._target and self._eased and step.motion
        self._eased = replace(self._target, scores=_EASING * self._eased.scores + (1 - _EASING) * self._target.scores)
        return _carried(self._eased, step.motion)

    def _take_result(self, *, wait: bool) -> None:
        if self._pending and (wait or self._pending[1].done()):
            (step, running), self._pending = self._pending, None
            running.result()
            self._accept(step)

    def _accept(self, step: Step) -> Prediction:
        self._target = blend(self.finish(step), self._target, step.motion, _PAST_WEIGHT)
        self._eased = blend(self._target, self._eased, step.motion, _EASING)
        return self._eased

    def plan(self, picture: Picture, seconds: float | None = None) -> Step:
        """Follow the next frame's motion, and decide what the network must do for it. Call this in order."""
        seconds = self._seconds + _USUAL_STEP if seconds is None else seconds
        step, self._seconds = seconds - self._seconds, seconds
        size, field, motion = self.predictor.spec.size, self._field, None
        if self._smooth and field and field.shape == picture.shape and 0 <= step < _UNRELATED_SECONDS:
            motion = self._motion(picture.thumbnail(field.box, size))
            due = seconds + step / 2 - self._keyframe_seconds > self._spacing.seconds
            if motion and (self._pending or (not due and motion.lost <= self._spacing.lost)):
                return Step(motion)
        frame = picture.rgb()
        self._field, self._keyframe_seconds = self._fields(frame), seconds
        framed = self.predictor.prepare(frame, self._field)
        if not self._smooth:
            return Step(None, framed, as_still=True)
        continuous = motion is not None
        if motion is None or field is None or self._field.box != field.box:
            motion = None
            self._motion.restart(picture.thumbnail(self._field.box, size))
        self._motion.set_keyframe()
        count, self._keyframes = self._keyframes, self._keyframes + 1
        checked = self._network is not None and count in _CHECKED_KEYFRAMES
        views = [count % self._views] if motion and step < _SPARSE_SECONDS and not checked else range(self._views)
        return Step(motion, framed, views, checked, self._motion.keyframe, continuous=continuous)

    def infer(self, steps: Sequence[Step]) -> None:
        """Run the network for steps that hold `batch_size` keyframes at most. Any thread may, in any order."""
        reduced = self._reduced
        keyframes = [(step, step.framed) for step in steps if step.framed]
        for step, framed in keyframes:
            step.reduced = reduced or step.as_still  # a check always tries it
            if step.as_still and not step.still:
                (step.still,) = self.predictor.run([framed])
        for view in range(self._views):
            for precision in (True, False):
                batch = [pair for pair in keyframes if view in pair[0].views and pair[0].reduced == precision]
                if batch:
                    runtime = self._network.view(view, precision) if self._network else self.predictor.runtime
                    outputs = scores_and_features(runtime, np.stack([framed.pixels for _, framed in batch]))
                    for (step, _), scores, features in zip(batch, *outputs, strict=True):
                        step.outputs[view] = scores, features

    def finish(self, step: Step) -> Prediction:
        """Return a keyframe's own prediction, once it has been through `infer`. Call this in order."""
        assert step.framed
        if not all(np.isfinite(scores).all() for scores, _ in step.outputs.values()):  # float16 can overflow
            self._reduced = False
        if not step.as_still and step.reduced != self._reduced:  # that has changed since `infer` ran
            self.infer([step])
        if step.still and step.outputs:
            self._check(step.still, self._combine(step, step.framed))
        return step.still or self._combine(step, step.framed)

    def _combine(self, step: Step, framed: Framed) -> Prediction:
        """The prediction of the views that were run. Only the first has features, so the second borrows them."""
        if 0 in step.outputs:
            self._features = step.outputs[0][1]
        scores, *others = (scores for scores, _ in step.outputs.values())
        if others:  # as the mean of their logits
            scores = np.sqrt(scores * others[0]) + 1e-12
            scores /= scores.sum(0)
        return self.predictor.prediction(framed, scores, self._features)

    def _check(self, still: Prediction, reduced: Prediction) -> None:
        """Use reduced precision only while its masks, over all the frames checked so far, agree with float32's."""
        if not still.withheld:
            expected, found = still.scores.argmax(0), reduced.scores.argmax(0)
            self._shared_area += np.mean((expected == found) & (expected > 0))
            self._total_area += (np.mean(expected > 0) + np.mean(found > 0)) / 2
        agreement = self._shared_area / self._total_area
        agrees = bool(agreement >= _LEAST_AGREEMENT and np.isfinite(reduced.scores).all())
        if self._reduced and not agrees:
            logger.info(f"Reduced precision changes the masks here (Dice {agreement:.2f}), so float32 is used.")
        self._reduced = agrees


def blend(prediction: Prediction, other: Prediction | None, motion: Motion | None, weight: float) -> Prediction:
    """Mix another keyframe's result into a prediction: by `weight` where the two show the same, and else not at all."""
    if other is None or motion is None or other.withheld:
        return prediction
    scores = prediction.scores
    return replace(prediction, scores=scores + weight * motion.match * (motion.carry(other.scores) - scores))


def _carried(prediction: Prediction, motion: Motion) -> Prediction:
    return replace(prediction, scores=motion.carry(prediction.scores))
