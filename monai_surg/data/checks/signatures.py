"""A short description of a frame that survives re-encoding, rescaling and cropping of the border."""

from collections.abc import Iterator
from functools import cache

import cv2
import numpy as np

from monai_surg.media.framing import lit_box

LENGTH = 256
_THUMBNAIL = (192, 128)
_SIDE = 32
_WINDOW = 2.6  # standard deviations of the lit area: a square this wide lies inside a circular view
_DARK, _RAMP = 26, 16
_LEAST_LIT = 0.02
_LEAST_CONTRAST = 2.0  # grey levels; real tissue has 12 or more
# As a player that mistakes full range for limited, or limited for full, would save it.
_RANGES = ((219 / 255, 16.0), (255 / 219, -16 * 255 / 219))
_CHORD_SHARES = (0.88, 0.94, 1.0)


def signatures(frame: np.ndarray, *, variants: bool = True) -> np.ndarray:
    """Return (n, LENGTH) int8 for a (3, H, W) frame as it is, and then its likely copies. A blank has none.

    A window is placed by the centre and spread of the lit pixels, which no border moves. Smooth lighting, which all
    laparoscopic frames share, is taken out of it. What is left is described by its 16x16 lowest cosines, weighted
    by frequency so that each counts about as much. Copies have a cosine similarity near 1.
    """
    grey = cv2.cvtColor(np.ascontiguousarray(frame.transpose(1, 2, 0)), cv2.COLOR_RGB2GRAY)
    small = cv2.resize(grey, _THUMBNAIL, interpolation=cv2.INTER_AREA).astype(np.float32)
    own = _describe(small)
    found = [own]
    if variants and own is not None:
        found += [_describe(np.clip(small * gain + offset, 0, 255)) for gain, offset in _RANGES]
        found += [_describe(part) for part in _inscribed(frame, small)]
    return np.array([one for one in found if one is not None], np.int8).reshape(-1, LENGTH)


def _inscribed(frame: np.ndarray, small: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the parts of a thumbnail that are left when a circular view is cropped until no black remains."""
    _, height, width = frame.shape
    box = lit_box(frame)
    if box is None or box.shape[1] == width:
        return
    radius = box.shape[1] / 2
    up = box.shape[0] / 2 if box.shape[0] < 1.8 * radius else radius / np.sqrt(2)  # a whole circle gives a square
    middle = np.array([box.top + box.bottom, box.left + box.right]) / 2
    for share in _CHORD_SHARES:
        half = np.array([up, share * np.sqrt(radius**2 - up**2)])
        start, end = np.rint(np.array([middle - half, middle + half]) / (height, width) * small.shape).astype(int)
        if (part := small[max(start[0], 0) : end[0], max(start[1], 0) : end[1]]).size:
            yield part


def _describe(grey: np.ndarray) -> np.ndarray | None:
    lit = np.clip(grey - _DARK, 0, _RAMP)
    if lit.mean() < _LEAST_LIT * _RAMP:
        return None
    side = 3 * _SIDE
    warp = np.zeros((2, 3))
    for axis in (0, 1):
        profile = lit.sum(axis)
        profile /= profile.sum()
        positions = np.arange(len(profile))
        centre = profile @ positions
        step = _WINDOW * np.sqrt(profile @ (positions - centre) ** 2) / side
        warp[axis, axis], warp[axis, 2] = step, centre - step * (side - 1) / 2
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    window = cv2.warpAffine(grey, warp, (side, side), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    cells = cv2.resize(window, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA).ravel()
    lighting, weights = _tables()
    detail = cells - lighting @ (cells @ lighting)
    if detail @ detail < _LEAST_CONTRAST**2 * detail.size:
        return None
    cosines = cv2.dct(detail.reshape(_SIDE, _SIDE))[:16, :16].ravel() * weights
    return np.rint(cosines * (127 / np.abs(cosines).max()))


@cache
def _tables() -> tuple[np.ndarray, np.ndarray]:
    y, x = np.meshgrid(*[np.linspace(-1, 1, _SIDE)] * 2, indexing="ij")
    quadratics = np.stack([np.ones_like(x), x, y, x * x, y * y, x * y], axis=-1).reshape(-1, 6)
    return np.linalg.qr(quadratics)[0].astype(np.float32), np.hypot(*np.mgrid[:16, :16]).ravel()
