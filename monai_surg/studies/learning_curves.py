"""Extending a learning curve beyond the largest amount of data that was tried.

Each patient's score is fitted as a + b f(n), so that patients stay the unit of the interval. A few points cannot
say how fast a curve flattens. The estimate takes f(n) = -1/sqrt(n), and its interval also covers those of a curve
that never flattens, log(n), and of one that does so quickly, -1/n.
"""

from collections.abc import Callable, Sequence

import numpy as np

from monai_surg.studies.statistics import Estimate, estimate

_SHAPES: tuple[Callable[[np.ndarray], np.ndarray], ...] = (lambda n: -(n**-0.5), np.log, lambda n: -1 / n)


def gain(amounts: Sequence[float], scores: np.ndarray, more: float) -> Estimate:
    """What `more` than the largest of `amounts` would add. `scores` is (amounts, patients, seeds)."""
    now = max(amounts)
    return _hull([after - before for before, after in _fitted(amounts, scores, [now, now + more])])


def check_largest(amounts: Sequence[float], scores: np.ndarray) -> tuple[Estimate, Estimate]:
    """Predict the scores at the last of the ascending `amounts` from the others. Return that, and its error."""
    predictions = [fit[0].clip(0, 1) for fit in _fitted(amounts[:-1], scores[:-1], amounts[-1:])]
    return _hull(predictions), _hull([prediction - scores[-1] for prediction in predictions])


def _fitted(amounts: Sequence[float], scores: np.ndarray, at: Sequence[float]) -> list[np.ndarray]:
    """For each shape, the (len(at), patients, seeds) values of the least-squares curves."""
    fits = []
    for shape in _SHAPES:
        known, wanted = shape(np.asarray(amounts, float)), shape(np.asarray(at, float))
        centred = known - known.mean()
        weights = 1 / len(known) + np.outer(wanted - known.mean(), centred) / (centred @ centred)
        fits.append(np.tensordot(weights, scores, 1))
    return fits


def _hull(by_shape: Sequence[np.ndarray]) -> Estimate:
    means, lows, highs = np.array([estimate(values) for values in by_shape]).T
    return Estimate(float(means[0]), float(lows.min()), float(highs.max()))
