"""`monai-surg evaluate` and `compare`."""

import json
import logging
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from monai_surg.cli.data_options import DataOptions, parse_data_options
from monai_surg.cli.options import Device, Json, OneClass, Trust
from monai_surg.data.catalogue import split_names
from monai_surg.errors import UserError
from monai_surg.files import claim_folder, state_folder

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
    from monai_surg.inference.evaluation.scorer import Scorer, outputs_of
    from monai_surg.studies.evaluation_report import add_details, evaluation_report

    if not masks and (len(paths) < 2 or classes):
        raise UserError("Give a run and labelled data, or --masks DIR and labelled data. --classes goes with --masks.")
    state_folder()  # a read-only one is refused before the work
    with claim_folder(out) if out else nullcontext():
        run = None if masks else inference.open_run(paths[0])
        names = run.spec.data_classes if run else split_names(classes)
        catalogue = read_catalogue(
            paths[1:] if run else paths, classes=names or None, **parse_data_options(data_options)
        )
        cohort = choose_cohort(catalogue, run, split)
        unions = [split_names(group) for group in together or ()]
        if run:
            scorer = Scorer(outputs_of(run.spec), cohort.records, unions)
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


def compare(
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN_A RUN_B...", help="Runs, output folders of evaluate, or MLflow ids.")
    ],
    metric: Annotated[str, typer.Option(help="dice, hd95, iou, iou_band, presence_f1, ...")] = "dice",
    only: OneClass = None,
    tracking_uri: Annotated[str | None, typer.Option(help="The MLflow store that knows the ids.")] = None,
    out: Annotated[Path | None, typer.Option(help="A new or empty folder for results.csv and report.html.")] = None,
    as_json: Json = False,
) -> None:
    """Compare runs patient by patient: the difference, its interval, and Wilcoxon's test with Holm's correction."""
    from monai_surg import studies
    from monai_surg.studies.report import to_json

    with claim_folder(out) if out else nullcontext():
        comparison = studies.compare(runs, metric=metric, only=only, tracking_uri=tracking_uri)
        figures = {
            **{"metric": metric, "classes": comparison.classes, "means": comparison.scores.mean().to_dict()},
            **{"caveats": comparison.caveats, "differences": list(map(asdict, comparison.differences))},
        }
        print(to_json(figures) if as_json else comparison.report().markdown())
        if out:
            comparison.save(out)
            logger.info(f"results.csv and report.html are in {out}")
