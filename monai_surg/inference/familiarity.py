"""What a run's training frames look like to its network, and so whether a new frame is surgery at all.

The network's features of surgical frames lie near a flat of few dimensions, which principal components find. A
frame's distance from that flat is compared with a limit that the run sets for itself, since features differ in scale
from one network to the next.
"""

import base64
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import cv2
import numpy as np

from monai_surg.media.screening import Mark, screen

Describe = Callable[[np.ndarray], np.ndarray]
"""Maps a (3, h, w) uint8 network input to its (D,) features."""

SAMPLE = 32
"""How many training frames are enough to learn from."""
_COLLAGES = 8
_SURGERY_AXES, _TRAINING_AXES, _COLLAGE_AXES = 12, 8, 6
_FOLDS = 4
_TOWARDS_COLLAGES = 0.45  # where the limit lies between a new patient's score and a collage's, on a logarithmic scale
_WITHOUT_TISSUE = 0.85  # of the limit: a picture without the colours of tissue has to be nearer to pass as surgery
_MOST_SCREENED = 0.1  # of training frames. Beyond that the tests of colour do not suit this kind of picture


@dataclass(frozen=True)
class Subspace:
    """The mean of some features, their main axes, and the distance from those beyond which a frame is an outlier.

    Args:
        length: the features' dimension, D.
        limit: that distance, or for surgery that score.
        vectors: the mean and then the axes, as little-endian float16 in base64.
    """

    length: int
    limit: float
    vectors: str = field(repr=False)

    def __post_init__(self) -> None:
        if not (self.length > 0 and self.limit >= 0 and len(self.rows) and np.isfinite(self.rows).all()):
            raise ValueError("its familiarity is damaged")

    @classmethod
    def fit(cls, features: np.ndarray, axes: int) -> Self:
        """Fit (N, D) features, with a limit of zero."""
        mean = features.mean(0)
        directions = np.linalg.svd(features - mean, full_matrices=False)[2]
        rows = np.vstack([mean, directions[: min(axes, len(features) - 1, len(mean) // 2)]])
        return cls(len(mean), 0.0, base64.b64encode(rows.astype("<f2").tobytes()).decode())

    @cached_property
    def rows(self) -> np.ndarray:
        """The mean and the axes, as (1 + axes, D)."""
        return np.frombuffer(base64.b64decode(self.vectors), "<f2").astype(np.float32).reshape(-1, self.length)

    def distance(self, features: np.ndarray) -> np.ndarray:
        """The length of what the axes leave unexplained of (..., D) features."""
        centred, axes = features - self.rows[0], self.rows[1:]
        return np.linalg.norm(centred - centred @ axes.T @ axes, axis=-1)


@dataclass(frozen=True)
class Familiarity:
    """Marks frames as familiar, unusual or not fit to draw on. It holds no frame, and may be shared with its run.

    Args:
        surgery: the training frames under other light, colour and zoom. A frame beyond it is not surgery.
        training: the training frames as they are. A frame beyond it is unusual.
        screened: whether the tests of `screen` for a trocar and for tissue suit the training frames.
        collages: drawn pictures that are not surgery. Nearness to them counts against a frame.
    """

    surgery: Subspace | None = None
    training: Subspace | None = None
    screened: bool = True
    collages: Subspace | None = None

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """Read the fields that a run's metadata holds."""
        subspaces = {name: Subspace(**value) for name, value in fields.items() if name != "screened" and value}
        if len({subspace.length for subspace in subspaces.values()}) > 1:
            raise ValueError("its familiarity is damaged")
        return cls(screened=bool(fields["screened"]), **subspaces)

    @classmethod
    def learn(cls, describe: Describe, pictures: Sequence[np.ndarray], patients: Sequence[str]) -> Self:
        """Learn from about `SAMPLE` (3, h, w) uint8 network inputs, and the patient of each.

        Patients are held out in turn, to see how a new one scores. The limit for surgery lies between that and the
        score of drawn collages, and always well beyond the held-out frames.
        """
        verdicts = [screen(picture) for picture in pictures]
        lit = [index for index, verdict in enumerate(verdicts) if verdict is not Mark.DARK]
        screened = sum(verdicts[index] is not None for index in lit) <= _MOST_SCREENED * len(lit)
        lit = [index for index in lit if not (screened and verdicts[index])]
        if not lit or not (first := describe(pictures[lit[0]])).size:
            return cls(screened=screened)
        rng = np.random.default_rng(0)
        varied = np.resize(lit, _varied_count(len(lit))).tolist()
        inputs = [pictures[index] for index in lit[1:]] + [_vary(pictures[index], rng) for index in varied]
        inputs += [_collage(pictures[int(rng.choice(lit))], rng, own_colours=n % 2 == 1) for n in range(_COLLAGES)]
        features = np.stack([first, *map(describe, inputs)])
        if not np.isfinite(features).all():  # the training diverged
            return cls(screened=screened)
        real, collages = features[:-_COLLAGES], features[-_COLLAGES:]
        owners = np.unique(patients, return_inverse=True)[1] if len(set(patients)) > 1 else np.arange(len(patients))
        folds = owners[[*lit, *varied]] % _FOLDS

        drawn = Subspace.fit(collages, _COLLAGE_AXES)
        surgery, distances = _fit(real, folds, _SURGERY_AXES)
        weights = _weight(drawn, real)
        scores, far = distances * weights, np.median(surgery.distance(collages)) * np.median(weights)
        between = np.median(scores) ** (1 - _TOWARDS_COLLAGES) * far**_TOWARDS_COLLAGES
        # A few patients do not show how far surgery can differ, so only what is nearly as far as a collage fails.
        known = len({patients[index] for index in lit})
        cautious = far * (0.5 + 0.35 / known) if known < _FOLDS else 0
        limit = max(between, cautious, 1.3 * np.percentile(scores[: len(lit)], 90), 1.3 * np.median(scores))
        training, new_patients = _fit(real[: len(lit)], folds[: len(lit)], _TRAINING_AXES)
        usual = np.percentile(new_patients, 90) if new_patients.any() else np.median(distances)
        return cls(replace(surgery, limit=float(limit)), replace(training, limit=float(usual)), screened, drawn)

    def judge(self, pixels: np.ndarray, features: np.ndarray) -> Mark | None:
        """Mark one (3, h, w) network input, given its (D,) features. Without features, what passes has no mark."""
        verdict = screen(pixels)
        if verdict is not Mark.DARK and not self.screened:
            verdict = None
        if verdict in (Mark.DARK, Mark.TROCAR) or not (self.surgery and self.training):
            return verdict
        if len(features) != self.surgery.length:
            return verdict
        score = self.surgery.distance(features) * _weight(self.collages, features)
        if score > self.surgery.limit * (_WITHOUT_TISSUE if verdict else 1):
            return Mark.NOT_SURGERY
        return Mark.UNUSUAL if verdict or self.training.distance(features) > self.training.limit else Mark.FAMILIAR


def passes_to_learn(frames: int) -> int:
    """How many pictures `Familiarity.learn` has the network describe, given this many frames."""
    return frames + _varied_count(frames) + _COLLAGES


def _weight(collages: Subspace | None, features: np.ndarray) -> np.ndarray:
    """The factor from a frame's distance from surgery to its score, which grows as it nears the collages."""
    return np.maximum(collages.distance(features), 1e-6) ** -0.5 if collages else np.ones(())


def _varied_count(frames: int) -> int:
    return max(frames, 24)


def _fit(features: np.ndarray, folds: np.ndarray, axes: int) -> tuple[Subspace, np.ndarray]:
    """The subspace of all features, and each one's distance from that of the other folds."""
    if len(set(folds)) == 1:
        folds = np.arange(len(folds)) % _FOLDS
    distances = np.zeros(len(features))
    for fold in set(folds) if len(features) > 1 else ():
        distances[folds == fold] = Subspace.fit(features[folds != fold], axes).distance(features[folds == fold])
    return Subspace.fit(features, axes), distances


def _vary(picture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A picture as another camera might show it: closer, flipped, in other colours and light, and through smoke."""
    size = np.array(picture.shape[1:])
    part = np.maximum(size * rng.uniform(0.45, 1), 1).astype(int)
    top, left = rng.integers(0, size - part + 1)
    closer = cv2.resize(picture[:, top : top + part[0], left : left + part[1]].transpose(1, 2, 0), size[::-1].tolist())
    levels = closer[:: rng.choice([1, -1]), :: rng.choice([1, -1])].astype(np.float32)
    levels += (levels.mean(2, keepdims=True) - levels) * rng.uniform(-0.2, 0.5)
    levels *= rng.uniform(0.85, 1.15, 3) * rng.uniform(0.5, 1.3)
    levels += (170 - levels) * rng.uniform(0, 0.6) ** 2
    return levels.clip(0, 255).astype(np.uint8).transpose(2, 0, 1)


def _collage(picture: np.ndarray, rng: np.random.Generator, *, own_colours: bool) -> np.ndarray:
    """A picture that is plainly not surgery: ever smaller ellipses and rectangles, in any colours or the picture's."""
    height, width = picture.shape[1:]
    colours = rng.choice(picture.reshape(3, -1).T, 61) if own_colours else rng.integers(0, 256, (61, 3))
    canvas = np.full((height, width, 3), colours[-1], np.uint8)
    for number, colour in enumerate(colours[:-1].tolist(), 1):
        centre = rng.integers(0, (width, height))
        reach = (rng.uniform(0.2, 0.7, 2) * height / number**0.6).astype(int) + 1
        if number % 2:
            cv2.ellipse(canvas, centre.tolist(), reach.tolist(), rng.uniform(0, 180), 0, 360, colour, -1, cv2.LINE_AA)
        else:
            cv2.rectangle(canvas, (centre - reach).tolist(), (centre + reach).tolist(), colour, -1)
    return cv2.GaussianBlur(canvas, (0, 0), rng.uniform(0.003, 0.012) * height).transpose(2, 0, 1)
