"""Predicting recorded video, where the next keyframes are known as well as the last.

Each keyframe is averaged with the one before and the one after, and the frames between two are interpolated along the
optical flow. That is steadier and more accurate than a live feed can be, with fewer keyframes.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise

from monai_surg.inference.predictor import Prediction, Predictor
from monai_surg.inference.video.live import LivePredictor, Spacing, Step, blend
from monai_surg.inference.video.motion import Motion
from monai_surg.media.field_of_view import FieldTracker
from monai_surg.media.picture import Picture
from monai_surg.threads import in_threads

_SPACING = Spacing(0.4, 0.08)
_PAST_WEIGHT, _NEXT_WEIGHT = 0.35, 0.28  # the two neighbours have one view and the keyframe the other: about half each
_MOST_IN_A_BATCH = 48  # frames, which bounds the memory at any frame rate


@dataclass
class _Keyframe:
    """A keyframe, and the motion of the frames that follow it up to the next.

    Args:
        own: the network's prediction.
        shown: that, averaged with its neighbours'.
        ahead: how it relates to the next keyframe, unless a cut lies between.
    """

    step: Step
    own: Prediction
    shown: Prediction
    followers: list[Motion] = field(default_factory=list)
    ahead: Motion | None = None


def predict_recorded(
    predictor: Predictor,
    frames: Iterable[tuple[Picture, float]],
    *,
    smooth: bool = True,
    fields: FieldTracker | None = None,
) -> Iterator[Prediction]:
    """Yield a prediction for each picture and its time, about a second behind them. See `LivePredictor`."""
    live = LivePredictor(predictor, smooth=smooth, fields=fields, spacing=_SPACING)

    def infer(batch: list[Step]) -> list[Step]:
        live.infer(batch)
        return batch

    batches = _in_batches(in_threads(lambda frame: live.plan(*frame), frames, 1), live.batch_size)
    steps = chain.from_iterable(in_threads(infer, batches, predictor.workers if live.batch_size == 1 else 1))
    for keyframe, following in pairwise(chain(_averaged(_keyframes(live, steps)), [None])):
        assert keyframe
        yield keyframe.shown
        for number, motion in enumerate(keyframe.followers, 1):
            yield _between(keyframe, following, motion, number / (len(keyframe.followers) + 1))


def _in_batches(steps: Iterable[Step], keyframes: int) -> Iterator[list[Step]]:
    """Group steps so that each group ends with its last keyframe."""
    batch, count = [], 0
    for step in steps:
        batch.append(step)
        count += step.framed is not None
        if count == keyframes or len(batch) == _MOST_IN_A_BATCH:
            yield batch
            batch, count = [], 0
    yield batch


def _keyframes(live: LivePredictor, steps: Iterable[Step]) -> Iterator[_Keyframe]:
    """Yield each keyframe with its followers, averaged with the past."""
    last = None
    for step in steps:
        if step.framed is None:
            assert last and step.motion
            last.followers.append(step.motion)
            continue
        if last:
            yield last
        own = live.finish(step)
        last = _Keyframe(step, own, blend(own, last.own if last else None, step.motion, _PAST_WEIGHT))
    if last:
        yield last


def _averaged(keyframes: Iterable[_Keyframe]) -> Iterator[_Keyframe]:
    """Average each keyframe with the next. The first frame of a video stays exactly what it is as a still."""
    for keyframe, following in pairwise(chain(keyframes, [None])):
        assert keyframe
        step = keyframe.step
        if following and following.step.motion and step.thumbnail is not None:
            keyframe.ahead = following.step.motion.reversed(step.thumbnail)
            if step.motion or not step.as_still:
                keyframe.shown = blend(keyframe.shown, following.own, keyframe.ahead, _NEXT_WEIGHT)
        if following and following.step.continuous and following.own.withheld and 0 not in step.outputs:
            keyframe.shown = replace(
                keyframe.shown, mark=following.own.mark, withheld=True
            )  # its features were borrowed
        yield keyframe


def _between(keyframe: _Keyframe, following: _Keyframe | None, motion: Motion, share: float) -> Prediction:
    """The prediction `share` of the way to the next keyframe. A pixel leans on the one that shows the same thing."""
    if keyframe.shown.withheld:
        return keyframe.shown
    if following and following.step.continuous and following.shown.withheld:
        return following.shown  # it is not known at which frame the camera left the body
    other = None
    if following and keyframe.ahead and following.step.thumbnail is not None:
        onward = motion.onward(keyframe.ahead.flow, following.step.thumbnail)
        later = share * onward.match
        other = onward, following.shown.scores, later / (later + (1 - share) * motion.match + 1e-3)
    return replace(keyframe.shown, scores=motion.carry(keyframe.shown.scores, other))
