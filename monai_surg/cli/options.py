"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="A trained run or an export.")]
Data = Annotated[list[Path], typer.Argument(metavar="DATA...", help="One or more labelled data sets.")]
Out = Annotated[Path, typer.Option("--out", help="A new or empty folder for the output.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Trust = Annotated[bool, typer.Option("--trust", help="Allow a run whose network is a class of your own.")]
Json = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]
OneClass = Annotated[str | None, typer.Option("--class", help="One class, in place of all that the runs share.")]
