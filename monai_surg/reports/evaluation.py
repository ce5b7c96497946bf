"""The report of `evaluate` and of `agreement`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from monai_surg import __version__
from monai_surg.data.catalogue import Record
from monai_surg.data.frames import read_view
from monai_surg.data.hashing import digest
from monai_surg.data.patients.names import pseudonyms
from monai_surg.inference.evaluation.scorer import Scorer
from monai_surg.inference.evaluation.scores import PER_FRAME, Scores
from monai_surg.inference.runs.run import Run
from monai_surg.media.drawing import PALETTE, draw_mask
from monai_surg.media.field_of_view import shareable
from monai_surg.reports.glossary import BAND, counted, label, with_unit
from monai_surg.reports.methods import Methods
from monai_surg.reports.names import UNNAMED, public_name
from monai_surg.reports.report import Report, interval, number, spread_columns, with_spread

_WORST_FRAMES = 8
_MOST_CANDIDATES = 300  # frames to decode in the search for those
_ALIKE = 0.45  # two frames of one patient show one scene if their pictures, or their outlines, correlate this well
_POOLED = {
    "Pixels": ("iou", "precision", "recall"),
    "Structures found": ("presence_f1", "presence_precision", "presence_recall"),
}
_BY_PATIENT = (*PER_FRAME, "iou", "iou_band", "presence_f1", "presence_f1_band")


@dataclass(frozen=True)
class Wording:
    """What a report calls itself, and the three kinds of pixel in its worst frames."""

    title: str
    both: str
    truth_only: str
    prediction_only: str


EVALUATION = Wording("Evaluation", "Found", "Missed: outlined, but not predicted", "False alarm: predicted only")
AGREEMENT = Wording("Agreement of two annotators", "Outlined by both", "By the first only", "By the second only")


def read_blanked(record: Record) -> np.ndarray:
    """A frame without what surrounds the scope's picture, where a recorder may print a name."""
    return shareable(*read_view(record))


def evaluation_report(
    scores: Scores, notes: Sequence[str], about: Mapping[str, str], wording: Wording = EVALUATION
) -> Report:
    """The scores of each class, with their spread and intervals.

    Args:
        scores: their caveats are shown as warnings.
        notes: how the frames were chosen.
        about: the model and the data, for the page.
        wording: that of a model's scores, or of two annotators'.
    """
    summary = scores.summary()
    classes = {name: figures for name, figures in summary["classes"].items() if figures}
    report = Report(wording.title)
    report.text(headline(scores, summary), tone="finding")
    report.text(*scores.caveats, tone="warning")
    report.about(about)
    report.text(*notes)
    if missing := [name for name in summary["classes"] if name not in classes]:
        report.text(f"Not scored, because no mask covers them: {', '.join(missing)}.")

    for metric in PER_FRAME:
        report.score_heading(metric, scores.tolerance)
        rows = [_amounts(name, figures, metric) | spread_columns(figures[metric]) for name, figures in classes.items()]
        report.table(metric, rows)
    for heading, metrics in _POOLED.items():
        report.heading(heading)
        report.text("Pooled over all frames, ± the SD between patients, and with a 95% interval over patients.")
        rows = [
            {"class": name, "band": band, **{label(m): with_spread(figures, m + suffix) for m in metrics}}
            for name, figures in classes.items()
            for band, suffix in (("counted", ""), ("ignored", "_band"))
        ]
        report.table(heading, rows)
    report.text(BAND)
    report.page_only = True
    return report


def headline(scores: Scores, summary: Mapping[str, Any]) -> str:
    """The overall Dice in one sentence."""
    outputs = [name for name, figures in summary["classes"].items() if figures and name not in scores.unions]
    bounds = interval(summary["dice_low"], summary["dice_high"]).text
    spread = f" (SD {number(summary['dice_sd'])}, 95% interval {bounds})" * (bounds != "-")
    what = f"for {outputs[0]}" if len(outputs) == 1 else f"as the mean of {len(outputs)} classes"
    amount = f"{counted(summary['frames'], 'frame')} of {counted(summary['patients'], 'patient')}"
    return f"Dice {number(summary['dice'])}{spread} {what}, on {amount}."


def score_plots(scores: Scores) -> dict[str, bytes]:
    """For each of `PER_FRAME`, an SVG plot of every patient's score in every class."""
    from monai_surg.reports.plots import patients_plot

    tables = {metric: scores.patients.pivot(index="patient", columns="class", values=metric) for metric in PER_FRAME}
    return {metric: patients_plot(table, with_unit(metric), paired=False) for metric, table in tables.items()}


def add_patients(report: Report, scores: Scores) -> None:
    """Add each patient's scores, as plots and as a table."""
    report.heading("By patient")
    for metric, svg in score_plots(scores).items():
        report.plot(metric, svg, "Each dot is a patient, and each bar their mean.")
    ordered = scores.under_pseudonyms().sort_values(["class", "dice"])[["class", "patient", "frames", *_BY_PATIENT]]
    rows = ordered.rename(columns={metric: label(metric) for metric in _BY_PATIENT}).to_dict("records")
    report.table("by patient", rows, {"patient": "A pseudonym. patients.csv, beside this report, says whose."})


def add_worst_frames(
    report: Report,
    scores: Scores,
    scorer: Scorer,
    predict: Callable[[Record], np.ndarray],
    show: Callable[[Record], np.ndarray] = read_blanked,
    wording: Wording = EVALUATION,
) -> None:
    """Add the frames with the lowest Dice. `predict` gives a frame's mask, and `show` its picture."""
    pseudonym, pictures = pseudonyms(scores.frames["patient"]), []
    for row, record, frame in _worst_frames(scores, scorer, show):
        mask = predict(record)
        truth, annotated = scorer.truth(record, mask)
        found, true = scorer.classes[row["class"]].select(mask), np.logical_or.reduce(truth[row["class"]])
        kinds = np.select([found & true, true, found & annotated], [1, 2, 3]).astype(np.uint8)
        caption = f"{row['class']}: Dice {number(row['dice'])}. Patient {pseudonym[record.patient]}, row {row['row']}."
        pictures.append((draw_mask(frame, kinds, fill=True), caption))
    if pictures:
        report.heading("The worst frames")
        report.text(
            "The lowest Dice scores, spread over patients and classes, and without repeats of one scene.",
            "These are pictures of patients. Rows are those of frames.csv, which names the files.",
        )
        names = (wording.both, wording.truth_only, wording.prediction_only)
        report.pictures(pictures, dict(zip(names, PALETTE[1:4].tolist(), strict=True)))


def about(scores: Scores, sources: Mapping[str, Any], records: Sequence[Record]) -> dict[str, str]:
    """What a report is about. `sources` are runs, folders or lists of folders. No patient is named."""
    patients = {record.patient for record in records}

    def named(source: Run | Path | Sequence[Path]) -> str:
        if isinstance(source, Path):
            return public_name(source, patients, scores.classes) or UNNAMED
        if not isinstance(source, Run):
            return ", ".join(map(named, source))
        if source.members:
            return f"{named(source.folder)}, an ensemble of {len(source.members)} models"
        trained, run_id = source.training.get("summary", {}).get("trained"), source.training.get("mlflow_run_id")
        return (
            named(source.folder) + f", trained for {trained}" * bool(trained) + f". MLflow run {run_id}" * bool(run_id)
        )

    entries = {key: named(source) for key, source in sources.items()}
    masks = f"{digest(sorted(set(scores.frames['mask'])))[:12]}, which is the same wherever the same masks are scored"
    return entries | {"Classes": ", ".join(scores.classes), "Fingerprint": masks, "Date": date.today().isoformat()}


def add_methods(report: Report, scores: Scores, run: Run | None, split: str | None) -> None:
    """End with the methods paragraph. With no `run` the masks were another tool's and, with no `split`, a person's."""
    methods, summary = Methods(), scores.summary()
    amount = f"{counted(summary['frames'], 'frame')} of {counted(summary['patients'], 'patient')}"
    if run:
        methods.model(run)
        if run.members:
            methods.say(
                f"The {len(run.members)} models of a cross-validation predicted together, by their mean probability."
            )
        who = {"test": ", the test set", "val": ", the validation set", "unseen": " whom it had not trained on"}
        methods.say(f"The {'ensemble' if run.members else 'model'} was scored on {amount}{who.get(split or '', '')}.")
    elif split:
        methods.say(f"Predicted masks were scored with monai-surg {__version__} on {amount}.")
    else:
        methods.say(f"Two annotations of {amount} were compared with monai-surg {__version__}, where both had a label.")
    methods.say(*scores.caveats, *scores.notes)
    methods.scores(scores.tolerance)
    methods.add_to(report)


def _amounts(name: str, figures: Mapping[str, Any], metric: str) -> dict[str, Any]:
    amounts = {
        "patients": figures["patients"],
        "frames": figures["frames"],
        "empty frames": figures["undefined_frames"],
    }
    return {"class": name, **(amounts if metric == "dice" else {})}


def _worst_frames(
    scores: Scores, scorer: Scorer, show: Callable[[Record], np.ndarray]
) -> Iterator[tuple[dict[str, Any], Record, np.ndarray]]:
    """Yield rows of `scores.frames`, worst first, passing over what looks like a frame already taken."""
    rows = scores.frames.assign(
        row=scores.frames.index + 2, wrong=scores.frames["pixels_fp"] + scores.frames["pixels_fn"]
    )
    rows = rows[(rows["wrong"] > 0) & ~rows["class"].isin(scores.unions)]
    most = {key: max(-(-_WORST_FRAMES // max(rows[key].nunique(), 1)), 2) for key in ("patient", "class")}
    by_name, taken = {record.name: record for record in scorer.records}, Counter[tuple[str, str]]()
    scenes: dict[str, list[np.ndarray]] = defaultdict(list)
    decoded = 0
    for row in rows.sort_values(["dice", "wrong"], ascending=[True, False]).to_dict("records"):
        if row["frame"] not in by_name or any(taken[key, row[key]] >= most[key] for key in most):
            continue
        record = by_name.pop(row["frame"])
        frame, decoded = show(record), decoded + 1
        structures = scorer.truth(record, np.zeros(frame.shape[1:], np.uint8))[0][row["class"]]
        scene = np.stack([_thumbnail(frame[1]), _thumbnail(np.logical_or.reduce(structures).view(np.uint8) * 255)])
        if all((scene * other).sum(1).max() < _ALIKE for other in scenes[record.patient]):
            scenes[record.patient].append(scene)
            taken.update((key, row[key]) for key in most)
            yield row, record, frame
        if sum(map(len, scenes.values())) == _WORST_FRAMES or decoded == _MOST_CANDIDATES:
            return


def _thumbnail(plane: np.ndarray) -> np.ndarray:
    """A unit vector of a picture's middle, or zeros for a blank one. A scope's dark corners make all frames alike."""
    height, width = plane.shape
    middle = plane[height // 8 : height - height // 8, width // 5 : width - width // 5]
    small = cv2.resize(middle, (8, 8), interpolation=cv2.INTER_AREA).ravel().astype(float)
    return (small - small.mean()) / (np.linalg.norm(small - small.mean()) or 1)
