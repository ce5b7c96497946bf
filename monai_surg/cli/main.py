"""The `monai-surg` command."""

import logging
import sys

import typer

from monai_surg.cli import study
from monai_surg.cli.check import check
from monai_surg.cli.demo import demo
from monai_surg.cli.evaluate import agreement, compare, evaluate
from monai_surg.cli.export import export
from monai_surg.cli.housekeeping import bundles, cache, settings
from monai_surg.cli.label import label, label_import, label_install, label_next
from monai_surg.cli.live import live
from monai_surg.cli.predict import predict
from monai_surg.cli.tracking import mlflow, sync
from monai_surg.cli.train import distil, train
from monai_surg.errors import explain
from monai_surg.process import start_command

logger = logging.getLogger(__name__)

app = typer.Typer(
    help="Segment anatomy in laparoscopic video from a few outlined frames.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(demo)
app.command()(check)
app.command()(train)
app.command()(distil)
app.command()(predict)
app.command()(live)
app.command()(evaluate)
app.command()(agreement)
app.command()(compare)
app.command()(mlflow)
app.add_typer(study.app, name="study")
app.command()(export)
app.command()(label)
app.command()(label_install)
app.command()(label_import)
app.command()(label_next)
app.command()(bundles)
app.command()(settings)
app.command()(cache)
app.command()(sync)


def main() -> None:
    """Run a command. A user's mistake gives one line and a non-zero exit."""
    start_command()
    try:
        app()
    except Exception as error:
        message = explain(error)
        if message is None:
            raise
        logger.error(f"Error: {message}")
        sys.exit(1)
