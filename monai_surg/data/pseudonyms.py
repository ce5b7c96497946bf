"""Keyed stand-ins for patients' names, for everything that may be shared."""

import hmac
import secrets
from collections.abc import Iterable
from typing import Any

from filelock import FileLock

from monai_surg.files import read_json, state_folder, write_json


def pseudonyms(patients: Iterable[str]) -> dict[str, str]:
    """Map each patient to a pseudonym that is stable for this user on this machine.

    The key and the mapping stay in `pseudonyms.json` in the user's private state folder.
    """
    path = state_folder() / "pseudonyms.json"
    with FileLock(path.with_suffix(".lock")):
        new = {"format_version": 1, "key": secrets.token_hex(32), "names": {}}
        book: Any = read_json(path) if path.exists() else new
        key = bytes.fromhex(book["key"])
        names = {name: "p-" + hmac.digest(key, ascii(name).encode(), "sha256").hex()[:10] for name in set(patients)}
        if names.keys() - book["names"].keys():
            book["names"].update(names)
            write_json(path, book)
    return dict(sorted(names.items()))
