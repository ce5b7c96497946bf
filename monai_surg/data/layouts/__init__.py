"""Recognising a data set's layout and reading it into a catalogue."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monai_surg.data.catalogue import Catalogue
from monai_surg.data.layouts import endoscapes, plain
from monai_surg.errors import UserError

_LAYOUTS = (endoscapes, plain)


def read_catalogue(data: str | Path | Sequence[str | Path], **options: Any) -> Catalogue:
    """Read a data set in any known layout. `options` settle what the files leave ambiguous."""
    root = Path(data if isinstance(data, str | Path) else data[0])
    if not root.exists():
        raise UserError(f"{root} does not exist. Give the folder that holds images/ and masks/.")
    for layout in _LAYOUTS:
        if layout.recognises(root):
            return layout.read(root)
    raise UserError(f"{root} is in no known layout. Put frames in images/<patient>/ and masks in masks/<patient>/.")
