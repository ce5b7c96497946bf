"""The report of `evaluate`."""

from collections.abc import Callable, Sequence

import numpy as np

from monai_surg.data.catalogue import Record
from monai_surg.data.frames import read_frame
from monai_surg.data.patients import pseudonyms
from monai_surg.inference.evaluation.scorer import Scorer
from monai_surg.inference.evaluation.scores import Scores
from monai_surg.media.drawing import draw_mask
from monai_surg.studies.plots import patients_plot
from monai_surg.studies.report import LABELS, Report, label, number

_WORST_FRAMES = 8


def evaluation_report(scores: Scores, notes: Sequence[str]) -> Report:
    """The overall scores of each class."""
    summary = scores.summary()
    classes = {name: figures for name, figures in summary["classes"].items() if figures}
    report = Report("Evaluation")
    report.text(*notes)
    report.text(f"Dice {number(summary['dice'])}: the mean over classes and patients, on {summary['frames']} frames.")
    report.table(
        [
            {
                "class": name,
                "patients": figures["patients"],
                "empty frames": figures["undefined_frames"],
                **{
                    label(metric) if part == "mean" else f"{part} {label(metric)}": value
                    for metric in ("dice", "hd95")
                    for part, value in figures[metric].items()
                },
            }
            for name, figures in classes.items()
        ]
    )
    report.text("Pooled over all frames, plain / with the band outside each structure ignored:")
    pooled = ("iou", "precision", "recall", "presence_precision", "presence_recall", "presence_f1")
    report.table(
        [
            {"class": name, **{label(m): f"{number(figures[m])} / {number(figures[m + '_band'])}" for m in pooled}}
            for name, figures in classes.items()
        ]
    )
    if missing := [name for name in summary["classes"] if name not in classes]:
        report.text(f"Not scored, because no mask covers them: {', '.join(missing)}.")
    return report


def add_details(report: Report, scores: Scores, scorer: Scorer, predict: Callable[[Record], np.ndarray]) -> None:
    """Add each patient's scores and the worst frames. `predict` gives a frame's mask."""
    pseudonym = pseudonyms(scores.frames["patient"])
    patients = scores.patients.assign(patient=scores.patients["patient"].map(pseudonym))
    report.heading("By patient")
    dice = patients.pivot(index="patient", columns="class", values="dice")
    report.plot(patients_plot(dice, "Dice", paired=False), "Each dot is a patient, and each bar their mean.")
    ordered = patients.sort_values(["class", "dice"])[["class", "patient", "frames", *LABELS]]
    report.table(ordered.rename(columns=LABELS).to_dict("records"), page_only=True)

    report.heading("The worst frames")
    report.text("These are pictures of patients. Rows are those of frames.csv, which names the files.")
    frames = scores.frames.assign(wrong=scores.frames["pixels_fp"] + scores.frames["pixels_fn"])
    frames = frames[frames["wrong"] > 0].sort_values(["dice", "wrong"], ascending=[True, False])
    frames = frames.drop_duplicates("frame").groupby("patient").head(2)  # neighbouring frames fail alike
    records = {record.name: record for record in scorer.records}
    pictures = []
    for index, row in frames.head(_WORST_FRAMES).iterrows():
        record, name = records[row["frame"]], row["class"]
        predicted = scorer.classes[name].select(predict(record))
        truth, annotated = scorer.truth(record, predicted.shape)
        true = np.logical_or.reduce(truth[name])
        errors = np.select([predicted & true, true, predicted & annotated], [1, 2, 3]).astype(np.uint8)
        drawn = draw_mask(read_frame(record), errors, fill=True, names=("found", "missed", "false alarm"))
        pictures.append((drawn, f"{name}: Dice {number(row['dice'])}. {pseudonym[record.patient]}, row {index + 2}."))
    report.pictures(pictures)
