"""The studies' `classes.json`."""

from collections.abc import Sequence

from monai_surg.data.catalogue import BACKGROUND, class_key
from monai_surg.data.reading.class_lists import meaning
from monai_surg.data.reading.mask_values import listed_classes
from monai_surg.errors import UserError
from monai_surg.files import write_json
from monai_surg.label.studies import FINAL, ORIGINAL, Studies
from monai_surg.media.images import IGNORE
from monai_surg.media.limits import require_few_classes


def settle_classes(studies: Studies, wanted: Sequence[str] = (), default: Sequence[str] = ()) -> dict[str, int]:
    """Return each class's value, without the background. `wanted` replaces the list only until a label is saved."""
    path = studies.folder / "classes.json"
    saved = {
        name: value for value, name in (listed_classes(studies.folder) or {}).items() if name and name != BACKGROUND
    }
    if not all(0 < value <= IGNORE for value in saved.values()):
        raise UserError(f"{path} has a class that is not a number from 1 to 255. Number them, with 0 as background.")
    names = [name for name in map(meaning, wanted or default) if name and name != BACKGROUND]
    keys = set(map(class_key, names))
    if saved and (not wanted or keys == set(map(class_key, saved))):
        return saved
    if saved and any(studies.labels(tag).names() for tag in (FINAL, ORIGINAL)):
        raise UserError(
            f"The labels in {studies.folder} outline {', '.join(saved)}, and say nothing of other classes. "
            "Leave out --classes, or start another studies folder."
        )
    if not names:
        raise UserError(f"{studies.folder} has no classes yet. Say what to outline with --classes, or give a --run.")
    if len(keys) < len(names):
        raise UserError(f"--classes {','.join(names)} names a class twice. Give each once.")
    require_few_classes(path, len(names))
    classes = {name: value for value, name in enumerate(names, 1)}
    write_json(path, {BACKGROUND: 0, **classes, "ignore": IGNORE})
    return classes
