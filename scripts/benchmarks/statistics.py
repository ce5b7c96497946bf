"""How often the tests and intervals are wrong, on simulated scores whose truth is known. It needs no data."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import special, stats

from benchmarks import Figure
from monai_surg.metrics.intervals import ALPHA, estimate, estimate_distance, estimate_pooled, estimate_score
from monai_surg.studies.planning import gain
from monai_surg.studies.statistics import wilcoxon

CASES = 2000
FRAMES = 40


def frame_scores(rng: np.random.Generator, cases: int, patients: int, effect: float) -> np.ndarray:
    """The (2 models, cases, patients, frames) Dice: skewed, near 0.8, and correlated in several ways.

    On the logit scale, both models share each patient's difficulty and a drift along the video. Each has its own
    luck with each patient, and its own drift. The second model is better by `effect`.
    """

    def drift(*shape: int) -> np.ndarray:
        values = rng.normal(size=(*shape, FRAMES))
        for frame in range(1, FRAMES):
            values[..., frame] = 0.9 * values[..., frame - 1] + np.sqrt(1 - 0.9**2) * values[..., frame]
        return values

    shared = 1.6 + 0.8 * rng.normal(size=(cases, patients, 1)) + 0.5 * drift(cases, patients)
    own = 0.4 * rng.normal(size=(2, cases, patients, 1)) + 0.3 * drift(2, cases, patients)
    own[1] += effect
    return special.expit(shared + own)


def measure(data: Path, scratch: Path) -> Iterator[Figure]:
    rng = np.random.default_rng(0)
    population = frame_scores(rng, 1, 200_000, 0.3).mean((1, 2, 3))
    for patients in (4, 6, 10, 13, 30):
        null = frame_scores(rng, CASES, patients, 0)
        first, second = null.mean(-1)
        rejected = 100 * np.mean([wilcoxon(differences) < ALPHA for differences in second - first])
        yield Figure(f"{patients} patients, null cases rejected", rejected, "%", at_most=7)
        by_frame = stats.wilcoxon((null[1] - null[0]).reshape(CASES, -1), axis=1, method="asymptotic").pvalue
        yield Figure(
            f"{patients} patients, null cases rejected by a test of frames", 100 * np.mean(by_frame < ALPHA), "%"
        )
        first, second = frame_scores(rng, CASES, patients, 0.3).mean(-1)
        for name, intervals, truth in (
            ("difference", map(estimate, second - first), population[1] - population[0]),
            ("mean", map(estimate_score, first), population[0]),
        ):
            covered = 100 * np.mean([low <= truth <= high for _, low, high in intervals])
            yield Figure(f"{patients} patients, intervals that cover the true {name}", covered, "%", at_least=92)

        # Patients differ severalfold in their numbers of pixels, and in their mean distances.
        sizes = rng.lognormal(0, 0.7, first.shape)
        pooled = [
            estimate_pooled((size * dice)[:, None], size[:, None]) for size, dice in zip(sizes, first, strict=True)
        ]
        distances = map(estimate_distance, rng.lognormal(4 - 0.7**2 / 2, 0.7, first.shape))
        for name, found, truth in (("pooled score", pooled, population[0]), ("mean distance", distances, np.exp(4))):
            covered = 100 * np.mean([low <= truth <= high for _, low, high in found])
            yield Figure(f"{patients} patients, intervals that cover the true {name}", covered, "%", at_least=92)

    masks = np.array([12.0, 54, 529])
    for exponent in (0.15, 0.35, 0.7):
        error = 0.3 * (np.append(masks, 541) / 12) ** -exponent
        size = rng.lognormal(-0.08, 0.4, (CASES // 2, 1, 10, 1))  # with a mean of 1
        scores = 0.95 - size * error[:3, None, None] + rng.normal(0, 0.03, (CASES // 2, 3, 10, 1))
        gains = [gain(masks, case, 12) for case in scores]
        covered = 100 * np.mean([low <= error[2] - error[3] <= high for _, low, high in gains])
        yield Figure(
            f"planner, error falling as n^-{exponent}, intervals that cover the gain", covered, "%", at_least=92
        )
