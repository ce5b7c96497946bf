"""The page on which a rater ranks overlays, blind. Which model drew which stays in `private/key.json`."""

import logging
import secrets
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from monai_surg import inference
from monai_surg.data.catalogue import Record
from monai_surg.data.frames import read_frame
from monai_surg.data.patients import pseudonyms
from monai_surg.errors import UserError
from monai_surg.files import require_vacant, write_json
from monai_surg.inference.evaluation.cohort import roles_in
from monai_surg.media.drawing import draw_heatmap, draw_mask
from monai_surg.studies.disagreement import Panel
from monai_surg.studies.ranking import FORMAT_VERSION, key_path
from monai_surg.studies.report import distinct_names, picture_uri, write_page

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
    device: str = "auto",
    trust: bool = False,
) -> int:
    """Write `out/rank.html` from the frames of patients that no run trained on, and return how many it shows."""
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
    panel = Panel([inference.load_predictor(run, device=device, trust=trust, throughput=True) for run in runs], only)
    chosen = panel.most_disputed(records, frames)
    if not chosen:
        raise UserError("The runs draw the same masks on every frame, so there is nothing to rank. Give other runs.")

    names, stand_ins = distinct_names(runs), pseudonyms(record.patient for record in chosen)
    study, shown, key = secrets.token_hex(8), [], {}
    for record in chosen:
        frame, item = read_frame(record), secrets.token_hex(4)
        order = {secrets.token_hex(4): m for m in secrets.SystemRandom().sample(range(len(runs)), len(runs))}
        overlays = [{"id": option, "src": picture_uri(_draw(panel, m, frame, style))} for option, m in order.items()]
        shown.append({"id": item, "frame": picture_uri(frame), "options": overlays})
        models = {option: names[model] for option, model in order.items()}
        key[item] = {"frame": record.name, "patient": stand_ins[record.patient], "models": models}
    key_path(out).parent.mkdir(mode=0o700, parents=True)
    write_json(key_path(out), {"format_version": FORMAT_VERSION, "study": study, "models": names, "items": key})
    content = {"format_version": FORMAT_VERSION, "study": study, "items": shown}
    write_page(out / "rank.html", "rank.html", content=content, classes=", ".join(panel.outputs).replace("_", " "))
    return len(chosen)


def _draw(panel: Panel, model: int, frame: np.ndarray, style: str) -> np.ndarray:
    prediction = panel.predictors[model](frame)
    names = list(panel.outputs) if len(panel.outputs) > 1 else []
    if style == "heatmap":
        return draw_heatmap(frame, panel.heat(model, prediction), box=prediction.box, names=names)
    return draw_mask(frame, panel.mask(model, prediction), fill=style == "fill", names=names)
