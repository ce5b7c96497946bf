"""What to collect next: more masks, more raw video or more patients.

Learning curves are extended beyond the largest amount that was tried.
Each patient's score is fitted as a + b f(n), so that patients stay the unit of the interval. A few points cannot
say how fast a curve flattens. The estimate takes f(n) = -1/sqrt(n), and its interval also covers those of a curve
that never flattens, log(n), and of one that does so quickly, -1/n.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from monai_surg.errors import UserError
from monai_surg.metrics.intervals import Estimate, estimate, estimate_score
from monai_surg.reports.plots import curves_plot
from monai_surg.reports.report import Report, figure, interval
from monai_surg.studies.ablation import report_arms, report_methods
from monai_surg.studies.arms import Arm
from monai_surg.studies.differences import report_differences
from monai_surg.studies.results import Results
from monai_surg.studies.statistics import fewest_patients, paired_differences

_SHAPES: tuple[Callable[[np.ndarray], np.ndarray], ...] = (lambda n: -(n**-0.5), np.log, lambda n: -1 / n)
_NEGLIGIBLE = 0.005
_POOL_REACHED = 0.5  # not 1, because frames that are dark or not surgery are left out of any pool
_GAINS = {
    "next": "What could be added to the data.",
    "hours of labelling": "What that would cost.",
    "gain": "The change in mean Dice that the learning curve predicts. Higher is better.",
    "95% interval": "Its confidence interval over patients, widened to cover curves that flatten sooner or later.",
    "conclusion": "What that interval allows one to say.",
}
_CHECK = {
    "unlabelled": "The share of the unlabelled frames that was in the pool.",
    "masks": "The number of masks predicted for, and the smaller numbers that the curve was fitted to.",
    "predicted Dice": "What that curve gives.",
    "measured": "The mean Dice that training gave.",
    "error": "Predicted minus measured. Nearer zero is better.",
    "its 95% interval": "The error's confidence interval over patients.",
    "check": "It fails where that interval excludes zero.",
}
_UNKNOWN = Estimate(math.nan, math.nan, math.nan)


@dataclass(frozen=True)
class Advice:
    """What one way to add data would add to the mean Dice. `hours` is its cost in labelling."""

    option: str
    hours: float
    gain: Estimate
    conclusion: str


@dataclass(frozen=True)
class Plan:
    """A grid of labelled and unlabelled fractions, and fractions of the patients at its largest corner.

    Args:
        labelled: fractions of each patient's masks.
        unlabelled: fractions of the unlabelled pool.
        patients: fractions of the training patients.
        minutes_per_mask: what outlining one frame costs.
    """

    labelled: Sequence[float]
    unlabelled: Sequence[float]
    patients: Sequence[float]
    minutes_per_mask: float

    def __post_init__(self) -> None:
        if not (self.labelled and self.unlabelled and self.patients):
            raise UserError("A list of fractions is empty. Give at least one in each, such as 1.")
        if not 0 < self.minutes_per_mask < math.inf:
            raise UserError(f"A mask cannot take {self.minutes_per_mask:g} minutes. Give a time above 0.")

    def arms(self) -> list[Arm]:
        """The unlabelled pool holds every training frame, so that it stays the same along the labelled axis."""
        grid = [self._arm(masks, pool) for pool in sorted(self.unlabelled) for masks in sorted(self.labelled)]
        return list({arm.name: arm for arm in (*grid, *self._along_patients())}.values())

    def advise(self, results: Results) -> list[Advice]:
        """Extend each axis from the largest corner."""
        corner = results.summary.loc[self._arm().name]
        an_hour, a_patient = 60 / self.minutes_per_mask, corner["masks"] / corner["training_patients"]
        options = [
            (f"an hour of labelling: {an_hour:.3g} more masks", 1.0, self._along_masks(), "masks", an_hour),
            ("twice the unlabelled frames", 0.0, self._along_pool(), "frames", corner["unlabelled_frames"]),
            (
                f"one more patient, with {a_patient:.0f} masks",
                a_patient * self.minutes_per_mask / 60,
                self._along_patients(),
                "training_patients",
                1,
            ),
        ]
        advice = []
        for option, hours, arms, amount, more in options:
            amounts, scores = _curve(results, arms, amount)
            if len(set(amounts)) < 2 or arms[-1].name in results.failed or not scores.size:
                advice.append(Advice(option, hours, _UNKNOWN, "not measured: needs two amounts"))
            elif amount == "frames" and (used := corner["unlabelled_frames_used"]) < _POOL_REACHED * more:
                reason = f"not measured: training reached only {used:.0f} of the {more:.0f} frames, so train for longer"
                advice.append(Advice(option, hours, _UNKNOWN, reason))
            else:
                added = gain(amounts, scores, more)
                conclusion = _conclude(added, scores.shape[1])
                if len(set(amounts[:-1])) >= 2 and check_largest(amounts, scores)[1].excludes_zero:
                    conclusion = "the data cannot tell: the curve does not predict its own last point"
                advice.append(Advice(option, hours, added, conclusion))
        return advice

    def report(self, results: Results) -> Report:
        report = Report("What to label next")
        report_arms(report, results)
        if not results.classes:
            return report
        report.heading("Expected gain in Dice")
        report.text(f"From the largest arm, at {self.minutes_per_mask:g} minutes a mask and the same training budget:")
        report.table(
            "gains",
            [
                {
                    "next": advice.option,
                    "hours of labelling": figure(advice.hours, ".1f"),
                    "gain": figure(advice.gain.mean, "+z.4f"),
                    "95% interval": interval(*advice.gain[1:], "+z.4f"),
                    "conclusion": advice.conclusion,
                }
                for advice in self.advise(results)
            ],
            _GAINS,
        )
        self._report_curves(report, results)
        self._report_pool(report, results)
        self._report_check(report, results)
        report_methods(report, results)
        return report

    def _arm(self, masks: float | None = None, pool: float | None = None, patients: float | None = None) -> Arm:
        masks = max(self.labelled) if masks is None else masks
        pool = max(self.unlabelled) if pool is None else pool
        patients = max(self.patients) if patients is None else patients
        name = f"{100 * masks:g}% labels, {100 * pool:g}% unlabelled"
        name += f", {100 * patients:g}% patients" * (patients != 1)
        fractions = {"labelled_fraction": masks, "unlabelled_fraction": pool, "patient_fraction": patients}
        return Arm(name, {**fractions, "fixed_pool": True})

    def _along_masks(self, pool: float | None = None) -> list[Arm]:
        return [self._arm(masks, pool) for masks in sorted(set(self.labelled))]

    def _along_pool(self) -> list[Arm]:
        return [self._arm(pool=pool) for pool in sorted(set(self.unlabelled))]

    def _along_patients(self) -> list[Arm]:
        return [self._arm(patients=patients) for patients in sorted(set(self.patients))]

    def _report_curves(self, report: Report, results: Results) -> None:
        by_pool = {f"{100 * pool:g}% unlabelled": self._along_masks(pool) for pool in sorted(set(self.unlabelled))}
        axes = [(by_pool, "masks"), ({"largest arm": self._along_patients()}, "training_patients")]
        for lines, amount in axes:
            curves = {}
            for name, arms in lines.items():
                amounts, scores = _curve(results, arms, amount)
                if len(amounts) > 1:
                    curves[name] = list(zip(amounts, map(estimate_score, scores), strict=True))
            if curves:
                plot = curves_plot(curves, amount.replace("_", " "), "mean Dice")
                report.plot(f"dice by {amount}", plot, "The mean over patients, with its 95% interval.")

    def _report_pool(self, report: Report, results: Results) -> None:
        with_most, with_least = self._along_masks(), self._along_masks(min(self.unlabelled))
        pairs = [
            (most.name, least.name)
            for most, least in zip(with_most, with_least, strict=True)
            if most != least and not {most.name, least.name} & set(results.failed)
        ]
        if pairs:
            report.heading("What the unlabelled frames gave")
            scores = {name: results.scores(name, "dice") for pair in pairs for name in pair}
            report_differences(report, paired_differences(scores, pairs), "Dice")

    def _report_check(self, report: Report, results: Results) -> None:
        rows = []
        for pool in sorted(set(self.unlabelled)):
            amounts, scores = _curve(results, self._along_masks(pool), "masks")
            if len(set(amounts[:-1])) >= 2 and scores.size:
                predicted, error = check_largest(amounts, scores)
                rows.append(
                    {
                        "unlabelled": f"{100 * pool:g}%",
                        "masks": f"{amounts[-1]:.0f} from {', '.join(f'{n:.0f}' for n in amounts[:-1])}",
                        "predicted Dice": predicted.mean,
                        "measured": float(scores[-1].mean()),
                        "error": figure(error.mean, "+"),
                        "its 95% interval": interval(*error[1:], "+"),
                        "check": "FAILED: distrust the gains" if error.excludes_zero else "not contradicted",
                    }
                )
        report.heading("Checking the planner")
        if rows:
            report.text("The largest labelled fraction, predicted from the smaller ones:")
            report.table("check", rows, _CHECK)
        else:
            report.text("The check needs three labelled fractions that give different numbers of masks.")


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


def _curve(results: Results, arms: Sequence[Arm], amount: str) -> tuple[list[float], np.ndarray]:
    """The finished arms' amounts of data, and the (arms, patients, seeds) Dice of the patients that all have."""
    names = [arm.name for arm in arms if arm.name not in results.failed]
    if not names:
        return [], np.empty(0)
    # With no pool a model still sees its labelled frames, so the pool's axis starts there and not at 0.
    amounts = results.summary.eval("frames = masks + unlabelled_frames").loc[names, amount]
    table = pd.concat([results.scores(name, "dice") for name in names], axis=1).dropna()
    return amounts.tolist(), table.to_numpy().reshape(len(table), len(names), results.repeats).swapaxes(0, 1)


def _conclude(added: Estimate, patients: int) -> str:
    if added.low > -_NEGLIGIBLE and added.high < _NEGLIGIBLE:
        finding = "too small to matter"
    elif added.excludes_zero:
        finding = "a gain" if added.low > 0 else "a loss"
    else:
        return "the data cannot tell"
    return finding if patients >= fewest_patients() else f"perhaps {finding}: {patients} patients are too few to say"
