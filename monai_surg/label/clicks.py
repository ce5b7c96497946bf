"""Correcting outlines by clicks, with SAM.

SAM alone redraws a whole structure at each click, and so spoils what was right. Here it is asked two things: where the
structure ends, and what the clicked thing is. Each of its answers gives a possible change around the click. The one
that is taken has the click nearest its middle, since that is where people click, and agrees best with the model.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from monai_surg.errors import UserError
from monai_surg.label.embeddings import Embeddings, Still
from monai_surg.label.sam import Click, Masks
from monai_surg.media.images import IGNORE

MOST_CLICKS = 100
_GRID = 320  # the longer side at which changes are compared
_PRIOR = 4.0  # the logit with which SAM is told of the present outline
_REDRAWN = 0.12  # of the longer side: how far from a click an edge may also move the other way
_RULED_OUT = -5.0  # the log-odds below which a model is taken to be right that a pixel is not of a class
_DOUBTED = 0.25  # the predicted IoU by which a first click's mask may trail SAM's best
_SMALLEST_BOX = 3
_SPECK = 0.0004  # of the picture: a smaller hole or island in what SAM gives is noise


class _Change(NamedTuple):
    """A possible answer to a click, on the small grid.

    Attributes:
        field: positive where pixels take the click's side, if they are connected to it.
        redraw: positive where pixels take the other side, or None.
        merit: how likely the answer is before its shape is looked at.
    """

    field: np.ndarray
    redraw: np.ndarray | None
    merit: float


class Clicker:
    """Changes (H, W) label maps by clicks and boxes. Nothing outside the field of view is ever outlined.

    Args:
        embeddings: SAM, and its embeddings of the frames.
    """

    def __init__(self, embeddings: Embeddings) -> None:
        self._embeddings = embeddings

    def click(
        self,
        picture: Still,
        labels: np.ndarray,
        value: int,
        clicks: Sequence[Click],
        logits: np.ndarray | None = None,
        predicted: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return `labels` after the last of `clicks`.

        Another class gives way only if it is clicked on, or where it is a guess of the model's that could be wrong.

        Args:
            picture: the frame.
            labels: its outlines so far.
            value: the class that is being outlined.
            clicks: all that were made for it, in the frame's pixels.
            logits: a model's log-odds for it, over the field's box and at any size.
            predicted: that model's own labels for the frame.
        """
        result, (top, left, *_), inside = labels.copy(), picture.field.box, picture.field.box_mask()
        view = picture.field.box.crop(result)
        present = view == value
        moved = [Click(x - left, y - top, positive) for x, y, positive in clicks]
        within = [click for click in moved if 0 <= click.y < view.shape[0] and 0 <= click.x < view.shape[1]]
        if not within or (click := within[-1]) != moved[-1] or not inside[click.y, click.x]:
            raise UserError("That is outside the camera's picture. Click inside it, or use the brush.")
        if present[click.y, click.x] == click.positive:
            return result
        earlier = [other for other in within[:-1] if present[other.y, other.x] == other.positive]  # not painted over
        free = (view == 0) | (view == view[click.y, click.x])
        if click.positive and logits is not None and predicted is not None:
            free |= (view == picture.field.box.crop(predicted)) & (_resize(logits, view.shape) > _RULED_OUT)
        free &= ~present & inside
        ahead, behind = (free, present) if click.positive else (present, free)
        change = _Question(self, picture, present, ahead, [*earlier, click], logits).best_change()
        changed = _part_at(~_without_specks(_resize(change.field, view.shape) <= 0) & ahead, click)
        if change.redraw is not None:
            changed |= _without_specks(_resize(change.redraw, view.shape) > 0) & behind
        view[changed] = np.where(present[changed], 0, value)
        return result

    def box(self, picture: Still, labels: np.ndarray, value: int, corners: Sequence[int]) -> np.ndarray:
        """Return `labels` with the class `value` outlined afresh between two corners, given as x, y, x, y."""
        result, (top, left, *_) = labels.copy(), picture.field.box
        view = picture.field.box.crop(result)
        xs, ys = (
            sorted(min(max(corners[axis + at] - start, 0), view.shape[1 - axis]) for at in (0, 2))
            for axis, start in enumerate((left, top))
        )
        if min(xs[1] - xs[0], ys[1] - ys[0]) < _SMALLEST_BOX:
            raise UserError("That box holds none of the camera's picture. Drag it from corner to corner.")
        masks = self.decode(picture, [], box=[xs[0], ys[0], xs[1], ys[1]])
        found = (
            ~_without_specks(_smooth(masks.logits[masks.scores.argmax()], view.shape) <= 0) & picture.field.box_mask()
        )
        found, boxed = (array[slice(*ys), slice(*xs)] for array in (found, view))
        boxed[boxed == value] = 0
        covered = np.bincount(boxed[found], minlength=IGNORE + 1)
        mistaken = covered[:IGNORE].argmax()  # what most of the structure was taken for
        boxed[found & ((boxed == 0) | (boxed == mistaken))] = value
        return result

    def snap(self, picture: Still, labels: np.ndarray, logits: Mapping[int, np.ndarray]) -> np.ndarray:
        """Return a model's `labels` with their edges moved to those that SAM sees, given each class's `logits`."""
        result, size = np.zeros_like(labels), self._embeddings.sam().mask_size
        view, proposed = picture.field.box.crop(result), picture.field.box.crop(labels)
        masks = {}
        for value, coarse in logits.items():
            if (present := proposed == value).any():
                prior = _resize(coarse, (size, size))
                answers = self.decode(picture, _middles(present), prior).logits
                nearest = max(answers, key=lambda answer: _iou(answer > 0, prior > 0))
                masks[value] = _without_specks(~_without_specks(_smooth(nearest + 0.2 * prior, view.shape) <= 0))
        for value in sorted(masks, key=lambda value: -np.count_nonzero(masks[value])):  # small things lie on large ones
            view[masks[value]] = value
        view *= picture.field.box_mask()
        return result

    def decode(
        self, picture: Still, clicks: Sequence[Click], prior: np.ndarray | None = None, box: Sequence[int] = ()
    ) -> Masks:
        """SAM's masks over the field's box, for a prompt in that box's pixels and a `prior` of any size."""
        sam = self._embeddings.sam()
        prior = None if prior is None else _resize(prior, (sam.mask_size, sam.mask_size))
        return sam.decode(self._embeddings.get(picture), picture.field.box.shape, clicks, prior, box)


class _Question:
    """What the last of `clicks` is meant to change, worked out on a small grid.

    Args:
        present: the class's outline over the field's box.
        ahead: the pixels that the click may change.
    """

    def __init__(
        self,
        clicker: Clicker,
        picture: Still,
        present: np.ndarray,
        ahead: np.ndarray,
        clicks: Sequence[Click],
        logits: np.ndarray | None,
    ) -> None:
        self._clicker, self._picture, self._clicks = clicker, picture, clicks
        self._scale = _GRID / max(present.shape)
        self._shape = shape = tuple(max(round(side * self._scale), 1) for side in present.shape)
        *self._earlier, self._at = (
            Click(x * shape[1] // present.shape[1], y * shape[0] // present.shape[0], positive)
            for x, y, positive in clicks
        )
        self._sign = 1 if self._at.positive else -1
        self._present, self._ahead = (_resize(mask.astype(np.float32), shape) > 0.5 for mask in (present, ahead))
        self._ahead[self._at.y, self._at.x] = True
        self._behind = self._present == self._at.positive
        self._model = None if logits is None else self._sign * _resize(logits, shape)
        rows, columns = np.ogrid[: shape[0], : shape[1]]
        self._away = np.hypot(rows - self._at.y, columns - self._at.x).astype(np.float32)
        self._room = float(_depth(self._ahead)[self._at.y, self._at.x])

    def best_change(self) -> _Change:
        """The likeliest of the possible changes."""
        rated = []
        for field, merit, may_redraw, may_stop_short in self._answers():
            lift = max(1 - float(field[self._at.y, self._at.x]), 0)  # so that the click itself always changes
            reaches = [(field + lift, merit - 0.2 * min(lift, 5))]
            if may_stop_short:
                reaches.append((np.minimum(field + lift, 4 * self._room + 2 - self._away), reaches[0][1] - 0.4))
            redraw = np.minimum(-field, _REDRAWN * _GRID - self._away) if may_redraw else None
            undone = (redraw > 0) & self._behind if redraw is not None else None
            depth_undone = 0 if undone is None else _depth(undone).max()
            for reach, own in reaches:
                score, depth = self._rate(reach)
                rated.append(_Change(reach, None, own + score))
                if undone is not None:
                    bonus = 0.3 - 0.5 * min(depth_undone / depth, 2) - self._contradictions(undone)
                    rated.append(_Change(reach, redraw, own + score + bonus))
        return max(rated, key=lambda change: change.merit)

    def _answers(self) -> Iterator[tuple[np.ndarray, float, bool, bool]]:
        """Yield SAM's masks as logits towards the click's side, each with its merit and the variants worth trying."""
        *earlier, click = self._clicks
        answers = []
        if self._present.any():
            prior = _PRIOR * (2 * cv2.GaussianBlur(self._present.astype(np.float32), (0, 0), 1.5) - 1)
            prior *= np.clip(self._away / (2 * self._room + 2) - 0.5, 0, 1)  # it is in doubt around the click
            whole = self._clicker.decode(self._picture, [*self._anchor(), *self._clicks], prior)
            for index, (logits, score) in enumerate(zip(*whole, strict=True)):
                answers.append(
                    (self._sign * _smooth(logits, self._shape), 1.1 * score + 0.1 * (index == 0), True, index == 0)
                )
        opposite = [other._replace(positive=False) for other in earlier if other.positive != click.positive]
        thing = self._clicker.decode(self._picture, [click._replace(positive=True), *opposite[-3:]])
        unguided = not answers and self._model is None  # SAM's own opinion of its masks is then the best evidence
        for index, (logits, score) in enumerate(zip(*thing, strict=True)):
            if not (unguided and score < thing.scores.max() - _DOUBTED):
                answers.append((_smooth(logits, self._shape), 1.1 * score - 1 + 0.1 * (index == 0), False, index < 2))
        yield from answers
        if self._model is not None:
            yield answers[0][0] + 0.7 * self._model, answers[0][1] + 0.6, False, True

    def _anchor(self) -> list[Click]:
        """A point well inside the outline and far from the click, where no click says what the structure is."""
        if any(click.positive for click in self._clicks):
            return []
        y, x = np.unravel_index(np.minimum(_depth(self._present), 0.3 * self._away).argmax(), self._shape)
        return [Click(int((x + 0.5) / self._scale), int((y + 0.5) / self._scale), True)]

    def _rate(self, field: np.ndarray) -> tuple[float, float]:
        """How well the shape of a change suits the click, and its greatest depth."""
        changed = _part_at((field > 0) & self._ahead, self._at)
        area, depths = np.count_nonzero(changed), _depth(changed)
        depth = float(depths.max())
        central = depths[self._at.y, self._at.x] / depth
        share = area / (np.count_nonzero(self._present) + area * self._at.positive + 1)
        score = 1.9 * central + 2.6 * central**4 - self._contradictions(changed)
        score += 1.2 * np.mean(field[changed] > 1.5)  # SAM is sure of it
        score += 0.7 * np.log(area / depth**2) - share - 1.1 * np.log(share + 1e-3)  # it follows an edge, and is modest
        if self._model is not None:
            score += 0.7 * np.mean(1 / (1 + np.exp(-self._model[changed] / 2)))
        return float(score), depth

    def _contradictions(self, changed: np.ndarray) -> int:
        return min(sum(bool(changed[y, x]) for x, y, _ in self._earlier), 2)


def _resize(field: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(field, (shape[1], shape[0]), interpolation=cv2.INTER_LINEAR)


def _smooth(logits: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize SAM's logits, without the ripple of its upsampling, which frays an uncertain edge."""
    return _resize(cv2.GaussianBlur(logits, (0, 0), 1), shape)


def _without_specks(mask: np.ndarray) -> np.ndarray:
    _, parts, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=4)
    kept = statistics[:, cv2.CC_STAT_AREA] >= _SPECK * mask.size
    return mask if kept[1:].all() else mask & kept[parts.astype(np.int32, copy=False)]


def _depth(mask: np.ndarray) -> np.ndarray:
    """Each pixel's distance to the outside of a mask. The picture's edge counts as outside."""
    padded = cv2.copyMakeBorder(mask.view(np.uint8), 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    return cv2.distanceTransform(padded, cv2.DIST_L2, 3)[1:-1, 1:-1]


def _part_at(mask: np.ndarray, click: Click) -> np.ndarray:
    """The clicked pixel, and the part of `mask` that is connected to it."""
    filled = mask.astype(np.uint8)
    filled[click.y, click.x] = 1
    cv2.floodFill(filled, None, (click.x, click.y), (2,))
    return filled == 2


def _middles(mask: np.ndarray) -> list[Click]:
    """The middle of each of a mask's three largest parts, leaving out specks."""
    _, parts, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    areas, depths = statistics[1:, cv2.CC_STAT_AREA], _depth(mask)
    largest = [index + 1 for index in np.argsort(-areas)[:3] if areas[index] >= 0.15 * areas.max()]
    places = (np.unravel_index((depths * (parts == part)).argmax(), mask.shape) for part in largest)
    return [Click(int(x), int(y), True) for y, x in places]


def _iou(first: np.ndarray, second: np.ndarray) -> float:
    return int(np.count_nonzero(first & second)) / max(int(np.count_nonzero(first | second)), 1)
