"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer


def _note_store(context: typer.Context, uri: str | None) -> str | None:
    context.meta["tracking_uri"] = uri
    return uri


def _find_run(context: typer.Context, run: Path) -> Path:
    if run.exists():
        return run
    from monai_surg.handlers.run_ids import find_run

    return find_run(run, context.meta.get("tracking_uri"))


RunFolder = Annotated[
    Path,
    typer.Argument(
        metavar="RUN", callback=_find_run, help="A trained run, an export, a study of folds, or an MLflow id."
    ),
]
TrackingUri = Annotated[
    str | None,
    typer.Option(callback=_note_store, is_eager=True, help="The MLflow store, if it is not mlflow.db in this folder."),
]
Data = Annotated[list[Path], typer.Argument(metavar="DATA...", help="One or more labelled data sets.")]
Out = Annotated[Path, typer.Option("--out", help="A new or empty folder for the output.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Trust = Annotated[bool, typer.Option("--trust", help="Allow a run whose network is a class of your own.")]
Json = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]
OneClass = Annotated[str | None, typer.Option("--class", help="One class, in place of all that the runs share.")]
