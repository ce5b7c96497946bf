"""The server's ranking for any data set, for teams that label in another tool."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from monai_surg.data.catalogue import Catalogue, Record
from monai_surg.data.frames import read_frame, readers_for
from monai_surg.data.loading import read_catalogue
from monai_surg.data.patients.splits import by_patient
from monai_surg.data.unlabelled import read_unlabelled
from monai_surg.errors import UserError
from monai_surg.inference.evaluation.cohort import roles_in
from monai_surg.inference.runs.run import open_run
from monai_surg.inference.runtime_choice import load_predictor
from monai_surg.label.frame_scores import FrameScores, Scored
from monai_surg.label.models import Models, model_key
from monai_surg.label.next_frame import FrameOrder
from monai_surg.label.split import placed_records
from monai_surg.label.store import Store
from monai_surg.label.strategy import DEFAULT_STRATEGY, Strategy
from monai_surg.media.images import write_image
from monai_surg.progress import track
from monai_surg.threads import READERS, in_threads


def suggest_frames(
    data: Path,
    *,
    count: int = 12,
    run: Path | None = None,
    unlabelled: Path | None = None,
    strategy: Strategy = DEFAULT_STRATEGY,
    seed: int | None = None,
    device: str = "auto",
    trust: bool = False,
    options: Mapping[str, Any] | None = None,
) -> list[Scored]:
    """Return the `count` frames without a mask that are most useful to label, the best first.

    Args:
        data: a studies folder, whose served model is the default `run`, or a data set in any layout.
        unlabelled: further videos or frames to choose from.
    """
    studies, model = Store(data), open_run(run) if run else None
    if studies.labels().folder.is_dir() and studies.records() and not options:
        records, labelled = placed_records(studies), list(studies.labels().names())
        catalogue = Catalogue(tuple(records), (), "studies")
        model = model or Models(studies.folder).served
    else:
        catalogue = read_catalogue(data, **(options or {}))
        records = list(catalogue.records)
        labelled = [record.name for record in records if record.mask]
    if unlabelled:
        splits = {**catalogue.written_splits, **{record.patient: record.split for record in records}}
        raw = read_unlabelled(unlabelled, catalogue=catalogue)
        records += [replace(r, name=f"unlabelled/{r.name}", split=splits.get(r.patient)) for r in raw]
    if model:
        roles = roles_in(model, records)
        records = [replace(record, split=roles.get(record.patient, record.split)) for record in records]
    if model and strategy in (Strategy.MIXED, Strategy.UNCERTAINTY):
        predictor = load_predictor(model.folder, device=device, trust=trust, throughput=True, video=False)
        scores, workers = FrameScores(data, predictor, model_key(model)), predictor.workers
    else:
        scores, workers = FrameScores(data), READERS
    patients, workers = by_patient(scores.missing(records)).values(), min(workers, readers_for(records))
    list(track(in_threads(lambda some: list(scores.compute(some)), patients, workers), "Ranking", len(patients)))
    chosen = list(islice(FrameOrder(scores.keep(records), labelled, seed).take(strategy), count))
    if not chosen:
        raise UserError(f"{data} has no lit frame without a mask. Add some, or give videos with --unlabelled.")
    return chosen


def describe_frame(rank: int, frame: Scored) -> dict[str, Any]:
    """A row of the ranking."""
    record = frame.record
    where = {"name": record.name, "patient": record.patient, "file": str(record.image), "frame": record.frame}
    return {"rank": rank, **where, "uncertainty": round(frame.uncertainty, 4)}


def save_frame(record: Record, out: Path) -> None:
    """Write a frame's pixels, and nothing else of its file, under its name."""
    write_image(out / f"{record.name}.png", read_frame(record))
