"""The `monai-surg` command."""

import sys

import typer

from monai_surg.errors import explain
from monai_surg.progress import say

app = typer.Typer(
    help="Segment anatomy in laparoscopic video from a few outlined frames.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def main() -> None:
    """Run a command. A user's mistake gives one line and a non-zero exit."""
    try:
        app()
    except Exception as error:
        message = explain(error)
        if message is None:
            raise
        say(f"Error: {message}")
        sys.exit(1)
