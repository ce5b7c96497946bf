"""`monai-surg evaluate`, `agreement` and `compare`."""

import logging
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from monai_surg.cli.data_options import CropOption, DataOptions, parse_data_options
from monai_surg.cli.options import Device, Json, OneClass, TrackingUri, Trust
from monai_surg.data.catalogue import split_names
from monai_surg.errors import UserError
from monai_surg.files import claim_folder, state_folder

if TYPE_CHECKING:
    from monai_surg.reports.report import Report

logger = logging.getLogger(__name__)

Together = Annotated[list[str] | None, typer.Option(help="Score these classes as one too: a,b. Repeatable.")]
Tolerance = Annotated[float, typer.Option(help="That of surface Dice (NSD), in pixels at a frame height of 480.")]
ReportFolder = Annotated[Path | None, typer.Option(help="A new or empty folder for the tables and report.html.")]
_TOLERANCE = 5


def evaluate(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="RUN DATA...",
            help="A run, its MLflow id or a study of folds, and labelled data. With --masks, the data alone.",
        ),
    ],
    split: Annotated[
        str | None,
        typer.Option(help="test, val, unseen, train or all. By default, the patients that the run held out."),
    ] = None,
    masks: Annotated[Path | None, typer.Option(help="Score this folder of index PNGs in place of a run.")] = None,
    classes: Annotated[str, typer.Option(help="With --masks: the classes of values 1, 2, ..., with commas.")] = "",
    together: Together = None,
    tolerance: Tolerance = _TOLERANCE,
    out: ReportFolder = None,
    data_options: DataOptions = None,
    crop: CropOption = None,
    tracking_uri: TrackingUri = None,
    device: Device = "auto",
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Score a run, or another tool's masks, by frame, by patient and overall."""
    from monai_surg import inference
    from monai_surg.data import read_catalogue
    from monai_surg.data.frames import read_view
    from monai_surg.handlers.run_ids import find_run
    from monai_surg.inference.evaluation.cohort import choose_cohort
    from monai_surg.inference.evaluation.mask_folder import MaskFolder
    from monai_surg.inference.evaluation.scorer import Scorer, outputs_of
    from monai_surg.reports import evaluation
    from monai_surg.reports.report import to_json

    if not masks and (len(paths) < 2 or classes):
        raise UserError("Give a run and labelled data, or --masks DIR and labelled data. --classes goes with --masks.")
    state_folder()  # a read-only one is refused before the work
    with claim_folder(out) if out else nullcontext():
        run, data = (None, paths) if masks else (inference.open_run(find_run(paths[0], tracking_uri)), paths[1:])
        names = run.spec.data_classes if run else split_names(classes)
        catalogue = read_catalogue(data, classes=names or None, **parse_data_options(data_options, crop))
        cohort = choose_cohort(catalogue, run, split)
        unions = [split_names(group) for group in together or ()]
        if run:
            scorer = Scorer(outputs_of(run.spec), cohort.records, unions, tolerance)  # refuses before the model loads
            predictor = inference.load_predictor(run.folder, device=device, trust=trust)
            scores = inference.evaluate(predictor, cohort.records, together=unions, tolerance=tolerance)
        else:
            assert masks
            folder = MaskFolder(masks, [record for record in catalogue.records if record.mask], names)
            scorer = Scorer(folder.outputs, cohort.records, unions, tolerance)
            scores = folder.evaluate(cohort.records, together=unions, tolerance=tolerance)
        scores, notes = replace(scores, caveats=cohort.caveats), (*cohort.notes, *scores.notes)
        about = evaluation.about(scores, {"Model" if run else "Masks": run or masks, "Data": data}, catalogue.records)
        report = evaluation.evaluation_report(scores, notes, about)
        figures = {"split": cohort.split, "notes": [*notes, *cohort.caveats], **scores.summary()}
        print(to_json(figures) if as_json else report.markdown())
        if out:
            scores.save(out)
            evaluation.add_patients(report, scores)
            predict = (lambda record: predictor(*read_view(record)).mask()) if run else folder.read
            evaluation.add_worst_frames(report, scores, scorer, predict)
            evaluation.add_methods(report, scores, run, cohort.split)
            _save(report, out)


def agreement(
    first: Annotated[Path, typer.Argument(help="One annotator's labelled data, or their folder of PNG masks.")],
    second: Annotated[Path, typer.Argument(help="The other's, of some or all of the same frames.")],
    classes: Annotated[
        str, typer.Option(help="The classes to score, with commas. Without classes.json, those of values 1, 2, ...")
    ] = "",
    together: Together = None,
    tolerance: Tolerance = _TOLERANCE,
    out: ReportFolder = None,
    data_options: DataOptions = None,
    crop: CropOption = None,
    as_json: Json = False,
) -> None:
    """Score how well two annotators agree, as a model is scored."""
    from monai_surg.inference.evaluation.agreement import Agreement
    from monai_surg.reports import evaluation
    from monai_surg.reports.report import to_json

    state_folder()  # a read-only one is refused before the work
    with claim_folder(out) if out else nullcontext():
        unions, options = [split_names(group) for group in together or ()], parse_data_options(data_options, crop)
        both = Agreement(first, second, split_names(classes), together=unions, tolerance=tolerance, **options)
        scores = both.scores()
        about = evaluation.about(scores, {"First": first, "Second": second}, both.scorer.records)
        notes = ("The first annotator stands for the truth, and the second for the prediction.", *both.notes)
        report = evaluation.evaluation_report(scores, notes, about, evaluation.AGREEMENT)
        print(to_json({"notes": list(notes), **scores.summary()}) if as_json else report.markdown())
        if out:
            scores.save(out)
            evaluation.add_patients(report, scores)
            evaluation.add_worst_frames(report, scores, both.scorer, both.read, both.picture, evaluation.AGREEMENT)
            evaluation.add_methods(report, scores, None, None)
            _save(report, out)


def compare(
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN_A RUN_B...", help="Runs, output folders of evaluate, or MLflow ids.")
    ],
    metric: Annotated[str, typer.Option(help="dice, nsd, hd95, iou, iou_band, presence_f1, ...")] = "dice",
    only: OneClass = None,
    tracking_uri: TrackingUri = None,
    out: ReportFolder = None,
    as_json: Json = False,
) -> None:
    """Compare runs patient by patient: the difference, its interval, and Wilcoxon's test with Holm's correction."""
    from monai_surg import studies
    from monai_surg.reports.report import to_json

    with claim_folder(out) if out else nullcontext():
        comparison = studies.compare(runs, metric=metric, only=only, tracking_uri=tracking_uri)
        figures = {
            **{"finding": comparison.finding, "metric": metric, "classes": comparison.classes},
            **{"means": comparison.scores.mean().to_dict(), "runs": comparison.summary},
            **{"caveats": comparison.caveats, "differences": list(map(asdict, comparison.differences))},
        }
        report = comparison.report()
        print(to_json(figures) if as_json else report.markdown())
        if out:
            comparison.save(out)
            _save(report, out)


def _save(report: Report, out: Path) -> None:
    report.save(out)
    logger.info(f"report.html, with its tables and plots, is in {out}")
