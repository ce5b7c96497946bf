"""95% confidence intervals. The patient is the unit of each: frames of one patient are near duplicates."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

ALPHA = 0.05


class Estimate(NamedTuple):
    """A value with its 95% interval. The bounds are NaN for fewer than two patients."""

    mean: float
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


def estimate(values: np.ndarray) -> Estimate:
    """Student's interval for the mean of one value for each patient.

    For (patients, seeds) values, the spread between trainings widens it: the squared standard errors over patients
    and over seeds are added, with Satterthwaite's degrees of freedom.
    """
    if not len(values):
        return Estimate(math.nan, math.nan, math.nan)
    table = np.asarray(values, float).reshape(len(values), -1)
    mean = float(table.mean())
    if len(table) < 2:
        return Estimate(mean, math.nan, math.nan)
    sources = [(m.var(ddof=1) / len(m), len(m) - 1) for m in (table.mean(1), table.mean(0)) if len(m) > 1]
    variance = sum(part for part, _ in sources)
    if variance < 1e-24:
        return Estimate(mean, mean, mean)
    return _student(mean, variance, variance**2 / sum(part**2 / degrees for part, degrees in sources))


def estimate_score(values: np.ndarray) -> Estimate:
    """`estimate` for a score from 0 to 1, such as Dice.

    Such scores trail away from the nearer bound, where Student's interval alone is too short. It is joined with
    the same interval on the logit scale, which reaches further that way.
    """
    return _join_logit(estimate(values))


def estimate_distance(values: np.ndarray) -> Estimate:
    """`estimate` for a distance, such as HD95, which trails upwards.

    The upper bound gets Johnson's correction for skew and is taken on the log scale. For two or three patients that
    can run far past any frame's size, so it reaches at most three times as far as Student's.
    """
    mean, low, high = estimate(values)
    if not high > mean > 0:
        return Estimate(mean, low, high)
    means, half, skewed = np.reshape(values, (len(values), -1)).mean(1), high - mean, 0.0
    if (count := len(means)) > 2 and (variance := means.var(ddof=1)):
        third_moment = ((means - mean) ** 3).sum() * count / ((count - 1) * (count - 2))
        skewed = (
            max(third_moment, 0) / variance * (1 + 2 * special.stdtrit(count - 1, 1 - ALPHA / 2) ** 2) / (6 * count)
        )
    return Estimate(mean, max(low, 0), min(mean * math.exp((half + skewed) / mean), mean + 3 * half))


def estimate_pooled(parts: np.ndarray, wholes: np.ndarray) -> Estimate:
    """The interval of a score from 0 to 1 that is a ratio of sums over patients, as pooled IoU is.

    Its standard error is the jackknife's, which leaves out one patient at a time. Patients weigh unequally in such a
    score, so the degrees of freedom follow Kish's effective number of them. Both arguments are (patients, classes),
    and the score is the mean of the classes' ratios. One class with wholes of 1 gives `estimate_score`.
    """
    parts, wholes = (np.asarray(each, float) for each in (parts, wholes))
    counted = wholes.any(1)
    parts, wholes, count = parts[counted], wholes[counted], int(counted.sum())
    value = float(mean_ratio(parts.sum(0), wholes.sum(0)))
    if count < 2:
        return Estimate(value, math.nan, math.nan)
    without_each = mean_ratio(parts.sum(0) - parts, wholes.sum(0) - wholes)
    weights = mean_ratio(wholes, np.broadcast_to(wholes.sum(0), wholes.shape))
    freedom = max(weights.sum() ** 2 / (weights**2).sum() - 1, 1)
    return _join_logit(_student(value, (count - 1) * without_each.var(), freedom))


def mean_ratio(parts: np.ndarray, wholes: np.ndarray) -> np.ndarray:
    """The mean along the last axis of those ratios that are defined, or NaN where none is."""
    defined = wholes > 0
    with np.errstate(invalid="ignore"):
        return np.divide(parts, wholes, out=np.zeros_like(parts), where=defined).sum(-1) / defined.sum(-1)


def _student(value: float, variance: float, freedom: float) -> Estimate:
    half = float(special.stdtrit(freedom, 1 - ALPHA / 2) * math.sqrt(variance))
    return Estimate(value, value - half, value + half)


def _join_logit(plain: Estimate) -> Estimate:
    mean, low, high = plain
    if not 0 < mean < 1 or math.isnan(low):
        return plain
    half = (high - mean) / (mean * (1 - mean))
    lower, upper = special.expit(special.logit(mean) + np.array([-half, half])).tolist()
    return Estimate(mean, max(min(low, lower), 0), min(max(high, upper), 1))
