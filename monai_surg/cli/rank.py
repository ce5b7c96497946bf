"""`monai-surg study rank`."""

import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from monai_surg.cli.data_options import CropOption, DataOptions, parse_data_options
from monai_surg.cli.options import Device, Json, OneClass, Trust
from monai_surg.errors import UserError
from monai_surg.files import claim_folder
from monai_surg.media.crop import Crop

logger = logging.getLogger(__name__)


def rank(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="RUN_A RUN_B... [DATA] | RATINGS...",
            help="Runs and labelled data, to write the page. Later, the raters' files, to analyse them.",
        ),
    ],
    out: Annotated[Path, typer.Option(help="A new folder for the page. The same folder for the analysis.")],
    unlabelled: Annotated[Path | None, typer.Option(help="Videos or frames without masks, in place of DATA.")] = None,
    frames: Annotated[int, typer.Option(help="How many frames each rater ranks.")] = 20,
    style: Annotated[str, typer.Option(help="outline, fill or heatmap, for all models alike.")] = "fill",
    only: OneClass = None,
    question: Annotated[str | None, typer.Option(help="What to ask the raters, in your own words.")] = None,
    data_options: DataOptions = None,
    crop: CropOption = None,
    device: Device = "auto",
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Write a page on which raters rank the models' overlays blind, or analyse what they send back."""
    from monai_surg import studies
    from monai_surg.data import read_catalogue
    from monai_surg.data.unlabelled import read_unlabelled
    from monai_surg.handlers.run_ids import find_run
    from monai_surg.inference.runs.ensemble import is_study
    from monai_surg.inference.runs.run import is_finished
    from monai_surg.reports.report import to_json

    if all(path.suffix.lower() == ".json" for path in paths):
        ranking = studies.Ranking(out, paths)
        report = ranking.report()
        ranking.save(out)
        report.save(out)
        figures = {"mean_ranks": ranking.patients.mean().to_dict(), "agreement": ranking.agreement}
        figures["differences"] = list(map(asdict, ranking.differences))
        print(to_json(figures) if as_json else report.markdown())
        logger.info(f"results.csv and report.html are in {out}")
        return
    paths = list(map(find_run, paths))
    runs = [path for path in paths if is_finished(path) or is_study(path)]
    data = [path for path in paths if path not in runs]
    if bool(data) == bool(unlabelled):
        raise UserError(
            f"{data[0]} is not a finished run. With --unlabelled, give runs alone."
            if data
            else "There are no frames to rank. Give labelled data after the runs, or videos with --unlabelled."
        )
    if unlabelled:
        records = [replace(each, crop=Crop.parse(crop) if crop else None) for each in read_unlabelled(unlabelled)]
    else:
        records = [
            record for record in read_catalogue(data, **parse_data_options(data_options, crop)).records if record.mask
        ]
    with claim_folder(out):
        shown = studies.prepare_ranking(
            runs, records, out, frames=frames, style=style, only=only, question=question, device=device, trust=trust
        )
    logger.info(f"Give each rater {out / 'rank.html'}, which shows {shown} frames, and nothing else from that folder.")
    logger.info(f"Analyse the files that they send back with: monai-surg study rank FILE.json... --out {out}")
