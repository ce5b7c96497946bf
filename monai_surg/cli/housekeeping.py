"""`monai-surg bundles`, `settings` and `cache`."""

import logging
import shutil
from pathlib import Path
from typing import Annotated

import typer

from monai_surg.files import cache_entries, cache_root, require_vacant

logger = logging.getLogger(__name__)


def bundles(out: Annotated[Path | None, typer.Option(help="Copy them here, to edit.")] = None) -> None:
    """Print the folder of the installed bundles, or copy it."""
    from monai_surg.engines import bundles_folder

    if out:
        require_vacant(out)
        shutil.copytree(bundles_folder(), out, dirs_exist_ok=True)
    print(out or bundles_folder())


def settings() -> None:
    """Print every setting of training, with its range, default and meaning."""
    from monai_surg.engines.workflow.reference import settings_page

    print(settings_page(), end="")


def cache(clear: Annotated[bool, typer.Option("--clear", help="Delete what monai-surg wrote there.")] = False) -> None:
    """Show where the cache of decoded frames is and how large, or clear it."""
    root = cache_root()
    if clear:
        for path in cache_entries(root):
            path.unlink(missing_ok=True)
    print(f"{root}: {sum(path.stat().st_size for path in cache_entries(root)) / 1e6:.0f} MB")
