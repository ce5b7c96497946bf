"""`monai-surg compare`."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from monai_surg.cli.options import Json, OneClass
from monai_surg.files import require_vacant

logger = logging.getLogger(__name__)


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

    if out:
        require_vacant(out)
    comparison = studies.compare(runs, metric=metric, only=only, tracking_uri=tracking_uri)
    figures = {
        **{"metric": metric, "classes": comparison.classes, "means": comparison.scores.mean().to_dict()},
        **{"caveats": comparison.caveats, "differences": list(map(asdict, comparison.differences))},
    }
    print(to_json(figures) if as_json else comparison.report().markdown())
    if out:
        comparison.save(out)
        logger.info(f"results.csv and report.html are in {out}")
