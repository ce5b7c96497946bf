"""The studies' `classes.json`. A class can be added at any time, and the labels before it do not cover it."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from monai_surg.data.catalogue import BACKGROUND, class_key
from monai_surg.data.reading.class_lists import meaning
from monai_surg.data.reading.mask_values import listed_classes
from monai_surg.errors import UserError
from monai_surg.files import write_json
from monai_surg.label.store import FINAL, ORIGINAL, Store
from monai_surg.media.images import IGNORE
from monai_surg.media.limits import require_few_classes

_LONGEST_NAME = 100


def read_classes(studies: Store) -> dict[str, int]:
    """Return each class's value in the labels, without the background."""
    path = studies.folder / "classes.json"
    status = path.stat() if path.exists() else None
    listed = (
        _listed(studies.folder, status.st_ino, status.st_ctime_ns) if status else listed_classes(studies.folder)
    ) or {}
    classes = {name: value for value, name in listed.items() if name and name != BACKGROUND}
    if not all(0 < value <= IGNORE for value in classes.values()):
        raise UserError(f"{path} has a class that is not a number from 1 to 255. Number them, with 0 as background.")
    return classes


def settle_classes(studies: Store, wanted: Sequence[str] = (), default: Sequence[str] = ()) -> dict[str, int]:
    """Return the classes, once `wanted` has replaced them or, where something is drawn already, added to them."""
    saved = read_classes(studies)
    names = [name for name in map(meaning, wanted or default) if name and name != BACKGROUND]
    keys, known = set(map(class_key, names)), set(map(class_key, saved))
    if not names or (saved and (not wanted or keys == known)):
        return saved
    if len(keys) < len(names):
        raise UserError(f"--classes {','.join(names)} names a class twice. Give each once.")
    if saved and (studies.drafts.names() or any(studies.labels(tag).names() for tag in (FINAL, ORIGINAL))):
        if keys < known:  # the command that began these studies, before a class was added in the page
            return saved
        if not keys > known:
            raise UserError(
                f"The labels in {studies.folder} outline {', '.join(saved)}. "
                "Name all of those in --classes, with any new ones, or leave it out."
            )
        for name in names:
            if class_key(name) not in known:
                add_class(studies, name)
    else:
        _write(studies, {0: BACKGROUND, **dict(enumerate(names, 1)), IGNORE: None})
    return read_classes(studies)


def add_class(studies: Store, given: str) -> int:
    """Add a class, of which the labels saved so far say nothing, and return its value."""
    name = meaning(given) if given.strip() else None
    if not name or name == BACKGROUND:
        raise UserError(f"'{given}' cannot be a class. Name a structure: what you leave blank is the background.")
    with studies.writing:
        if class_key(name) in map(class_key, read_classes(studies)):
            raise UserError(f"There is already a class '{name}'. Give another name.")
        table = listed_classes(studies.folder) or {0: BACKGROUND, IGNORE: None}
        value = min(set(range(1, len(table) + 2)) - table.keys())
        _check(studies, {**table, value: name})
        earlier = studies.not_annotated.read()
        studies.not_annotated.update({frame: [*earlier.get(frame, ()), name] for frame in studies.labels().names()})
        _write(studies, {**table, value: name})
        return value


@lru_cache(maxsize=4)
def _listed(folder: Path, *_version: int) -> dict[int, str | None] | None:
    """Finding the file lists the whole folder, which is too slow to do for each click."""
    return listed_classes(folder)


def _check(studies: Store, table: Mapping[int, str | None]) -> None:
    names = set(table.values()) - {BACKGROUND, None}
    require_few_classes(studies.folder / "classes.json", len(names))
    if any(len(name or "") > _LONGEST_NAME for name in names):
        raise UserError(f"A class's name has at most {_LONGEST_NAME} letters. Give a shorter one.")


def _write(studies: Store, table: Mapping[int, str | None]) -> None:
    _check(studies, table)
    names = {value: name or "ignore" for value, name in sorted(table.items())}
    by_name = {name: value for value, name in names.items()}
    write_json(studies.folder / "classes.json", by_name if len(by_name) == len(names) else names)
