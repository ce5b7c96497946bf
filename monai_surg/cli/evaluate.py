"""`monai-surg evaluate`."""

import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from monai_surg.cli.data_options import DataOptions, parse_data_options
from monai_surg.cli.options import Device, Json, Trust
from monai_surg.data.catalogue import split_names
from monai_surg.errors import UserError
from monai_surg.files import require_vacant

logger = logging.getLogger(__name__)


def evaluate(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="RUN DATA...", help="A trained run and labelled data; with --masks, the data alone."),
    ],
    split: Annotated[
        str | None,
        typer.Option(help="test, val, unseen, train or all. By default, the patients that the run held out."),
    ] = None,
    masks: Annotated[Path | None, typer.Option(help="Score this folder of index PNGs in place of a run.")] = None,
    classes: Annotated[str, typer.Option(help="With --masks: the classes of values 1, 2, ..., with commas.")] = "",
    together: Annotated[list[str] | None, typer.Option(help="Score these classes as one too: a,b. Repeatable.")] = None,
    out: Annotated[Path | None, typer.Option(help="A new or empty folder for the tables and report.html.")] = None,
    data_options: DataOptions = None,
    device: Device = "auto",
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Score a run, or another tool's masks, by frame, by patient and overall."""
    import numpy as np

    from monai_surg import inference
    from monai_surg.data import Record, read_catalogue
    from monai_surg.data.frames import read_frame
    from monai_surg.inference.evaluation.cohort import choose_cohort
    from monai_surg.inference.evaluation.mask_folder import MaskFolder
    from monai_surg.inference.evaluation.scored_classes import outputs_of
    from monai_surg.inference.evaluation.scorer import Scorer
    from monai_surg.studies.evaluation_report import add_details, evaluation_report

    if not masks and (len(paths) < 2 or classes):
        raise UserError("Give a run and labelled data, or --masks DIR and labelled data. --classes goes with --masks.")
    if out:
        require_vacant(out)
    run = None if masks else inference.open_run(paths[0])
    names = run.spec.data_classes if run else split_names(classes)
    catalogue = read_catalogue(paths[1:] if run else paths, classes=names or None, **parse_data_options(data_options))
    cohort = choose_cohort(catalogue, run, split)
    unions = [split_names(group) for group in together or ()]
    if run:
        scorer = Scorer(outputs_of(run.spec), cohort.records, unions)  # a mistake is answered before the model loads
        predictor = inference.load_predictor(run.folder, device=device, trust=trust)
        scores = inference.evaluate(predictor, cohort.records, together=unions)
    else:
        assert masks
        folder = MaskFolder(masks, [record for record in catalogue.records if record.mask], names)
        scorer = Scorer(folder.outputs, cohort.records, unions)
        scores = folder.evaluate(cohort.records, together=unions)

    def predict(record: Record) -> np.ndarray:
        return predictor(read_frame(record)).mask() if run else folder.read(record)

    notes = (*cohort.notes, *cohort.caveats)
    report = evaluation_report(scores, notes)
    figures = {"split": cohort.split, "notes": notes, **scores.summary()}
    print(json.dumps(figures, indent=2) if as_json else report.markdown())
    if out:
        replace(scores, caveats=cohort.caveats).save(out)
        add_details(report, scores, scorer, predict)
        report.write(out / "report.html")
        logger.info(f"The tables and report.html are in {out}")
