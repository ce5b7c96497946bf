"""The temporary files in which MONAI Label hands over what a client sent."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from monai_surg.errors import UserError
from monai_surg.media.images import suffix_of

_HEADERS = (".nrrd", ".nhdr", ".mha", ".mhd")
_PIXELS_ELSEWHERE = re.compile(rb"data ?file(?! = LOCAL\r?\n)", re.IGNORECASE)


@contextmanager
def uploaded(name: str, what: str) -> Iterator[Path]:
    """Yield an upload. After an error, which calls it `what`, delete it: MONAI Label would leave it behind."""
    path = Path(name)
    try:
        if suffix_of(path) in _HEADERS and _PIXELS_ELSEWHERE.search(path.read_bytes()):
            raise UserError(f"{what} names another file for its pixels. Send one .nrrd or .mha that holds them.")
        yield path
    except Exception as error:
        path.unlink(missing_ok=True)
        if isinstance(error, UserError) and name in str(error):
            raise UserError(str(error).replace(name, what, 1).replace(name, "it")) from error
        raise
