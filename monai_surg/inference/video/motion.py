"""Following each pixel back to the last keyframe, so that the network's result there can be carried forward."""

from typing import NamedTuple

import cv2
import numpy as np

_FLOW_WIDTH = 160
_FINE_FROM = 160  # lines. Below that, the wider median would wear thin structures down
_MISMATCH = 24  # mean levels of difference, after alignment, from which a pixel shows something else
_CUT = 15.0  # the mean of that difference at which two frames are different scenes
_SEARCH = (2, 4, 7, 11)  # how many pixels away to look for a pixel that the flow has lost
_MOST_SEARCHED = 0.06  # of the frame. With more than that lost, the network has to run anyway
_OFFSETS = np.array([(x * far, y * far) for far in _SEARCH for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y])
_MATCH = np.maximum(1 - np.square(np.arange(256, dtype=np.float32) / _MISMATCH), 0)


class Motion(NamedTuple):
    """How a frame relates to a keyframe.

    Args:
        pixels: the (h, w, 3) frame.
        flow: (h, w, 2) float32, the x and y from each pixel to where it is in the keyframe.
        mismatch: (h, w) uint8, the mean difference of colour between the two.
    """

    pixels: np.ndarray
    flow: np.ndarray
    mismatch: np.ndarray

    @classmethod
    def along(cls, pixels: np.ndarray, keyframe: np.ndarray, flow: np.ndarray) -> Motion:
        """Compare a frame with a keyframe along a flow."""
        return cls(pixels, flow, cv2.blur(_mismatch(pixels, keyframe, flow), (3, 3)))

    def reversed(self, keyframe: np.ndarray) -> Motion:
        """How the (h, w, 3) keyframe relates to this frame."""
        flow = -self.flow
        for _ in range(2):
            flow = -_move(self.flow, flow)
        return Motion.along(keyframe, self.pixels, flow)

    def onward(self, flow: np.ndarray, later: np.ndarray) -> Motion:
        """How this frame relates to a `later` keyframe, given the flow to that from its own."""
        return Motion.along(self.pixels, later, _chain(self.flow, flow))

    @property
    def lost(self) -> float:
        """The share of the frame that the keyframe does not explain."""
        return np.count_nonzero(self.mismatch > _MISMATCH) / self.mismatch.size

    @property
    def match(self) -> np.ndarray:
        """1 where the keyframe shows the same, falling to 0 where it shows something else."""
        return cv2.blur(cv2.LUT(self.mismatch, _MATCH), (3, 3))

    def carry(self, scores: np.ndarray, other: tuple[Motion, np.ndarray, np.ndarray] | None = None) -> np.ndarray:
        """Move the keyframe's (C, h, w) probabilities, the background first, to this frame.

        Args:
            other: the motion to a second keyframe, its probabilities, and the (h, w) weight to mix them in with.
        """
        moved = np.zeros_like(scores)
        side = 5 if min(scores.shape[1:]) >= _FINE_FROM else 3
        for value in range(1, len(scores)):
            if max(scores[value].max(), other[1][value].max() if other else 0) > 0.02:
                plane = _move(scores[value], self.flow)
                if other:
                    cv2.accumulateProduct(other[2], _move(other[1][value], other[0].flow) - plane, plane)
                cv2.medianBlur(plane, side, moved[value])  # stray matches leave specks
        np.maximum(1 - moved[1:].sum(0), 0, out=moved[0])
        return moved


class MotionTracker:
    """Chain the optical flow from frame to frame, back to the last keyframe.

    Flows are chained and not the probabilities, which would blur a thin structure a little more at each frame.
    """

    def __init__(self) -> None:
        self._dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._dis.setFinestScale(1)
        self.keyframe = np.empty(0)
        self._previous = self.keyframe, self.keyframe
        self._chained: np.ndarray | None = None

    def restart(self, pixels: np.ndarray) -> None:
        """Begin with this (h, w, 3) RGB frame as the keyframe."""
        self._previous = pixels, _small_grey(pixels)
        self.set_keyframe()

    def __call__(self, pixels: np.ndarray) -> Motion | None:
        """Take the next (h, w, 3) RGB frame. Return None at a cut."""
        height, width = pixels.shape[:2]
        previous, grey = self._previous, _small_grey(pixels)
        self._previous = pixels, grey
        flow = self._dis.calc(grey, previous[1], None)  # type: ignore[call-overload]
        flow = cv2.resize(cv2.multiply(flow, (width / grey.shape[1], height / grey.shape[0], 0, 0)), (width, height))
        mismatch = _mismatch(pixels, previous[0], flow)
        if cv2.mean(mismatch)[0] > _CUT:
            return None
        _search_near_edges(flow, mismatch, pixels, previous[0])
        self._chained = flow if self._chained is None else _chain(flow, self._chained)
        return Motion.along(pixels, self.keyframe, self._chained)

    def set_keyframe(self) -> None:
        """Make the latest frame the one that later frames are followed back to."""
        self.keyframe, self._chained = self._previous[0], None


def _small_grey(pixels: np.ndarray) -> np.ndarray:
    height = min(max(round(pixels.shape[0] * _FLOW_WIDTH / pixels.shape[1]), 48), 320)
    return cv2.resize(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), (_FLOW_WIDTH, height))


def _search_near_edges(flow: np.ndarray, mismatch: np.ndarray, pixels: np.ndarray, previous: np.ndarray) -> None:
    """Point each lost pixel at the nearby one of the most similar colour, in place.

    Optical flow is smooth, so it leaves an instrument's edge behind. What the instrument has just covered then takes
    the instrument's class, and what it has uncovered takes that of the tissue beside it.
    """
    lost = np.flatnonzero(mismatch > _MISMATCH)
    width = mismatch.shape[1]
    if not 0 < len(lost) <= _MOST_SEARCHED * mismatch.size:
        return
    shifts = flow.reshape(-1, 2)
    places = np.stack([lost % width, lost // width], 1).astype(np.float32) + shifts[lost]
    candidates = cv2.remap(previous, places[:, None] + _OFFSETS.astype(np.float32), None, cv2.INTER_NEAREST)
    wanted = cv2.repeat(pixels.reshape(-1, 1, 3)[lost], 1, len(_OFFSETS))
    costs = _mean_difference(candidates, wanted) + np.abs(_OFFSETS).max(1)
    best = costs.argmin(1)
    better = costs.min(1) < mismatch.ravel()[lost] // 2
    shifts[lost[better]] += _OFFSETS[best[better]]


def _chain(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return cv2.add(_move(second, first), first)


def _mismatch(pixels: np.ndarray, earlier: np.ndarray, flow: np.ndarray) -> np.ndarray:
    return _mean_difference(pixels, _move(earlier, flow))


def _mean_difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return cv2.transform(cv2.absdiff(first, second), np.full((1, 3), 1 / 3))


def _move(image: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """Give each pixel the value that lies `flow` away from it."""
    flags = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
    return cv2.remap(image, flow, None, flags, borderMode=cv2.BORDER_REPLICATE)
