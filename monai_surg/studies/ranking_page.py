"""The page on which a rater ranks overlays, blind. Which model drew which stays in `private/key.json`."""

import logging
import secrets
from collections.abc import Sequence
from functools import reduce
from pathlib import Path

import cv2
import numpy as np

from monai_surg import inference
from monai_surg.data.catalogue import Record, class_key
from monai_surg.data.frames import read_view
from monai_surg.data.patients.names import pseudonyms
from monai_surg.data.patients.splits import in_turns
from monai_surg.errors import UserError
from monai_surg.files import require_vacant, write_json
from monai_surg.inference.evaluation.cohort import roles_in
from monai_surg.inference.evaluation.evaluator import read_ahead
from monai_surg.inference.evaluation.scorer import Scorer, in_common, outputs_of, scored_classes
from monai_surg.inference.predictor import Prediction, Predictor
from monai_surg.media.drawing import draw_heatmap, draw_mask
from monai_surg.media.field_of_view import FieldOfView, shareable
from monai_surg.metrics.overlap import pixel_counts
from monai_surg.progress import track
from monai_surg.reports.names import distinct_names
from monai_surg.reports.report import picture_uri, write_page
from monai_surg.studies.ranking import FORMAT_VERSION, key_path
from monai_surg.threads import in_threads

logger = logging.getLogger(__name__)

_STYLES = ("outline", "fill", "heatmap")
_MOST_MODELS = 9  # one digit key for each
_MOST_FRAMES = 200


def prepare_ranking(
    runs: Sequence[Path],
    records: Sequence[Record],
    out: Path,
    *,
    frames: int = 20,
    style: str = "fill",
    only: str | None = None,
    question: str | None = None,
    device: str = "auto",
    trust: bool = False,
) -> int:
    """Write `out/rank.html` from the frames of patients that no run trained on, and return how many it shows.

    Args:
        runs: the models to set against each other.
        records: the frames to choose from.
        out: a new or empty folder.
        frames: how many to show, at most.
        style: outline, fill or heatmap, for all models alike.
        only: one class, in place of all that the runs share.
        question: what the raters are asked, which stays in their view.
        device: where the models run.
        trust: allow a run whose network is a class of the user's own.
    """
    if not 2 <= len(runs) <= _MOST_MODELS:
        raise UserError(f"A ranking needs 2 to {_MOST_MODELS} finished runs, and {len(runs)} were given.")
    if not 1 <= frames <= _MOST_FRAMES or style not in _STYLES:
        raise UserError(f"Give --frames from 1 to {_MOST_FRAMES}, and a --style among {', '.join(_STYLES)}.")
    require_vacant(out)
    roles = [roles_in(inference.open_run(run), records) for run in runs]
    trained = {patient for known in roles for patient, role in known.items() if role == "train"}
    records = [record for record in records if record.patient not in trained]
    if not records:
        raise UserError("One run or another trained on every patient of this data. Give frames of other patients.")
    if trained:
        logger.warning(f"Left out: {len(trained)} patients that a run trained on.")
    panel = _Panel(
        [inference.load_predictor(run, device=device, trust=trust, throughput=True, video=False) for run in runs], only
    )
    chosen = panel.most_disputed(records, frames)
    if not chosen:
        raise UserError("The runs draw the same masks on every frame, so there is nothing to rank. Give other runs.")

    names, pseudonym_of = distinct_names(runs), pseudonyms(record.patient for record in chosen)
    study, shown, key = secrets.token_hex(8), [], {}
    for record in chosen:
        frame, field = read_view(record)
        frame, item = shareable(frame, field), secrets.token_hex(4)
        order = {secrets.token_hex(4): m for m in secrets.SystemRandom().sample(range(len(runs)), len(runs))}
        overlays = [
            {"id": option, "src": picture_uri(panel.draw(m, frame, field, style))} for option, m in order.items()
        ]
        shown.append(
            {"id": item, "frame": picture_uri(frame), "aspect": frame.shape[2] / frame.shape[1], "options": overlays}
        )
        models = {option: names[model] for option, model in order.items()}
        key[item] = {"frame": record.name, "patient": pseudonym_of[record.patient], "models": models}
    key_path(out).parent.mkdir(mode=0o700, parents=True)
    write_json(key_path(out), {"format_version": FORMAT_VERSION, "study": study, "models": names, "items": key})
    content = {"format_version": FORMAT_VERSION, "study": study, "items": shown}
    classes = ", ".join(panel.outputs).replace("_", " ").replace("+", " and ")
    question = question or f"Which overlay of the {classes} would you most like to see during surgery?"
    write_page(out / "rank.html", "studies/page/rank.html", content=content, question=question)
    return len(chosen)


class _Panel:
    """Several models, seen only through the classes that they share, so that nothing else tells them apart."""

    def __init__(self, predictors: Sequence[Predictor], only: str | None = None) -> None:
        self.predictors = predictors
        own = [scored_classes(outputs_of(predictor.spec)) for predictor in predictors]
        shared = in_common(({name: scored.parts for name, scored in classes.items()} for classes in own), only)
        self.outputs = {names[0]: own[0][names[0]].parts for names in shared}
        self._values = [[list(classes[names[index]].values) for names in shared] for index, classes in enumerate(own)]

    def mask(self, model: int, prediction: Prediction) -> np.ndarray:
        """The (H, W) mask with i + 1 for the i-th shared class."""
        table = np.zeros(256, np.uint8)
        for shared, values in enumerate(self._values[model], 1):
            table[values] = shared
        return cv2.LUT(prediction.mask(), table)

    def draw(self, model: int, frame: np.ndarray, field: FieldOfView, style: str) -> np.ndarray:
        """One model's overlay of the shared classes."""
        prediction, names = self.predictors[model](frame, field), list(self.outputs) if len(self.outputs) > 1 else []
        if style == "heatmap":
            heat = np.stack([prediction.scores[values].sum(0) for values in self._values[model]])
            return draw_heatmap(frame, heat * field.box_mask(heat.shape[1:]), box=prediction.box, names=names)
        return draw_mask(frame, self.mask(model, prediction), fill=style == "fill", names=names)

    def most_disputed(self, records: Sequence[Record], count: int) -> list[Record]:
        """Take each patient's most disputed frame, then each one's second, and so on.

        Where every frame has a mask for the shared classes, that is the widest range of the models' IoU, as in Owen
        et al. Otherwise it is the largest share of pixels on which the models differ.
        """
        wanted = {class_key(part) for parts in self.outputs.values() for part in parts}
        annotated = all(record.mask and wanted <= set(map(class_key, record.mask.covers)) for record in records)
        scorer = Scorer(self.outputs, records) if annotated else None

        def measure(record: Record, view: tuple[np.ndarray, FieldOfView]) -> tuple[float, float] | None:
            predictions = [predictor(*view) for predictor in self.predictors]
            if any(prediction.withheld for prediction in predictions):  # it may show a face or a slide
                return None
            masks = [self.mask(model, prediction) for model, prediction in enumerate(predictions)]
            differs = reduce(np.logical_or, (mask != masks[0] for mask in masks[1:]))
            differing = np.count_nonzero(differs) / differs.size
            return (_iou_range(scorer, record, masks) if scorer else 0, differing) if differing else None

        frames, workers = zip(records, read_ahead(records), strict=True), min(p.workers for p in self.predictors)
        measured = track(in_threads(lambda pair: measure(*pair), frames, workers), "Comparing", len(records))
        dispute = {record.name: found for record, found in zip(records, measured, strict=True) if found}
        ordered = sorted((r for r in records if r.name in dispute), key=lambda r: dispute[r.name], reverse=True)
        return in_turns(ordered)[:count]


def _iou_range(scorer: Scorer, record: Record, masks: Sequence[np.ndarray]) -> float:
    truth, annotated = scorer.truth(record, masks[0])
    ious = [
        [pixel_counts(scorer.classes[name].select(mask) & annotated, np.logical_or.reduce(parts)).iou for mask in masks]
        for name, parts in truth.items()
    ]
    return float(np.ptp(np.nan_to_num(ious).mean(0)))
