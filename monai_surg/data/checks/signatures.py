"""A short description of a frame that survives re-encoding, rescaling and cropping of the border."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from monai_surg.media.field_of_view import FieldOfView, find_field

LENGTH = 256
_THUMBNAIL = (192, 128)
_SIDE = 32
_WINDOW = 2.6  # standard deviations of the lit area: a square this wide lies inside a circular view
_DARK, _RAMP = 26, 16
_LEAST_LIT = 0.02
_LEAST_CONTRAST = 2.0  # grey levels; real tissue has 12 or more
_GAIN, _OFFSET = 219 / 255, 16.0  # as a player that mistakes limited range for full would save a frame
_CHORD_SHARES = (0.88, 0.94, 1.0)
_BORDER, _ABOVE_BORDER = 32, 6
_NEIGHBOURS = np.ones((3, 3), np.uint8)
_CANVAS = 0.1  # the share of a frame that is lit and flat, from which it may have a coloured surround
_LEAST_TEXTURE = 0.35  # the share of a picture that is not flat; colour bars have about 0.2
_HASH_BITS = 128


class Description(NamedTuple):
    """What the search for copies knows of a frame.

    Args:
        signatures: (n, LENGTH) int8: of the picture as it is, and then of its likely copies. A blank has none.
        flat: whether the picture is mostly areas of one colour, as colour bars, menus and titles are.
    """

    signatures: np.ndarray
    flat: bool


def describe_frame(frame: np.ndarray, field: FieldOfView | None = None) -> Description:
    """Describe the picture in a (3, H, W) frame, without the captions and the canvas around it.

    A window is placed by the centre and spread of the lit pixels, which no border moves. Smooth lighting, which all
    laparoscopic frames share, is taken out of it. What is left is described by its 16x16 lowest cosines, weighted
    by frequency so that each counts about as much. Copies have a cosine similarity near 1.

    Args:
        frame: RGB uint8.
        field: its field of view, where that is known.
    """
    grey = _thumbnail(frame)
    box, flat, crowded = _lit_part(grey)
    views = [(grey, box, frame.shape)]
    if field or crowded:  # finding the field of view takes several times as long as all the rest
        field = field or find_field(frame)
        picture = field.box.crop(field.blank(frame))
        if picture.shape != frame.shape or field.circle:
            grey = _thumbnail(picture)
            box, flat, _ = _lit_part(grey)
            views.insert(0, (grey, box, picture.shape))
    first = grey.astype(np.float32)
    found = [_describe(first)]
    if found[0] is not None:
        if grey.min() < _DARK + _RAMP:  # only dark parts move the window
            found.append(_describe(first * _GAIN + _OFFSET))
        found += [_describe(view.astype(np.float32)) for view, *_ in views[1:]]
        found += [_describe(part.astype(np.float32)) for view in views for part in _inscribed(*view)]
    return Description(np.array([one for one in found if one is not None], np.int8).reshape(-1, LENGTH), flat)


def coarse(signatures: np.ndarray) -> np.ndarray:
    """Return unit vectors of the 8x8 lowest cosines, which stay alike for a second or so as the camera moves."""
    weights = np.sqrt(np.maximum(_tables()[1], 1)).reshape(16, 16)[:8, :8]
    lowest = (signatures.reshape(-1, 16, 16)[:, :8, :8] / weights).reshape(-1, 64).astype(np.float32)
    return lowest / np.maximum(np.linalg.norm(lowest, axis=1, keepdims=True), 1)


def hash_signatures(signatures: np.ndarray) -> np.ndarray:
    """Return (n, 2) uint64: the sides of 128 fixed planes that each lies on. Copies differ in few of these bits."""
    return np.packbits(signatures.astype(np.float32) @ _hash_planes() > 0, axis=1).view("<u8")


def _thumbnail(frame: np.ndarray) -> np.ndarray:
    grey = cv2.cvtColor(np.ascontiguousarray(frame.transpose(1, 2, 0)), cv2.COLOR_RGB2GRAY)
    return cv2.resize(
        grey, _THUMBNAIL, interpolation=cv2.INTER_AREA if grey.shape[1] >= _THUMBNAIL[0] else cv2.INTER_LINEAR
    )


def _lit_part(grey: np.ndarray) -> tuple[tuple[int, ...], bool, bool]:
    """Return the box of the largest lit area, whether it is mostly flat, and whether something else may be around it.

    That is a caption, an inset or a canvas that is not black.
    """
    box, stray = (0, 0, *grey.shape), 0
    threshold = min(*_corners(grey), _BORDER) + _ABOVE_BORDER
    if grey.min() <= threshold:
        lit = cv2.morphologyEx((grey > threshold).view(np.uint8), cv2.MORPH_OPEN, _NEIGHBOURS)
        if not (outlines := cv2.findContours(lit, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]):
            return box, True, False
        largest = max(outlines, key=cv2.contourArea)
        left, top, width, height = cv2.boundingRect(largest)
        box = (top, left, top + height, left + width)
        inside = cv2.dilate(cv2.fillConvexPoly(np.zeros_like(grey), cv2.convexHull(largest), [1]), _NEIGHBOURS)
        stray = int(np.count_nonzero((grey > _DARK + _RAMP) > inside.view(bool)))
    flat = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, _NEIGHBOURS) <= 1
    within = flat[box[0] : box[2], box[1] : box[3]]
    crowded = stray > 0.001 * grey.size or np.count_nonzero(flat & (grey > _DARK)) > _CANVAS * grey.size
    return box, bool(np.count_nonzero(within) > (1 - _LEAST_TEXTURE) * within.size), bool(crowded)


def _corners(grey: np.ndarray) -> list[int]:
    return [grey.item(row, column) for row in (2, -3) for column in (2, -3)]


def _inscribed(grey: np.ndarray, box: Sequence[int], shape: Sequence[int]) -> Iterator[np.ndarray]:
    """Yield the parts of a thumbnail that are left when a circular view is cropped until no black remains."""
    if max(_corners(grey)) > _BORDER and box[3] - box[1] == grey.shape[1]:
        return
    scale = np.array(shape[1:]) / grey.shape
    middle, (up, radius) = np.add(box[:2], box[2:]) / 2, np.subtract(box[2:], box[:2]) * scale / 2
    up = up if up < 0.9 * radius else radius / np.sqrt(2)  # a whole circle gives a square
    for share in _CHORD_SHARES:
        half = np.array([up, share * np.sqrt(radius**2 - up**2)]) / scale
        start, end = np.rint([middle - half, middle + half]).astype(int)
        if (part := grey[max(start[0], 0) : end[0], max(start[1], 0) : end[1]]).size:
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


@cache
def _hash_planes() -> np.ndarray:
    """Runs store these hashes, so the planes come from a stream that no library's version can change."""
    bits = np.unpackbits(np.frombuffer(hashlib.shake_128(b"frame hashes 1").digest(LENGTH * _HASH_BITS // 8), np.uint8))
    return bits.reshape(LENGTH, _HASH_BITS).astype(np.float32) * 2 - 1
