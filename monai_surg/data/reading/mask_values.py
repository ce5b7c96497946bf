"""What the values in mask images mean: their classes, 255, and masks that are empty."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from monai_surg.data.catalogue import BACKGROUND, Annotation, Record, class_key, classes_of
from monai_surg.data.frames import frame_shape
from monai_surg.data.masks import show_values
from monai_surg.data.options import how_to_set
from monai_surg.data.reading.class_lists import meaning, parse_class_list
from monai_surg.data.reading.layout import Reading, named
from monai_surg.data.survey import MaskSummary, survey_masks
from monai_surg.data.tables import read_document
from monai_surg.errors import UserError, collecting, suggest
from monai_surg.media.images import COLOUR, IGNORE, suffix_of
from monai_surg.media.limits import require_few_classes
from monai_surg.media.medical import read_header

Table = dict[int, str | None]

_SMEARED_FROM = 6  # values with a few pixels each; true classes fill areas


def listed_classes(root: Path) -> Table | None:
    """Read `classes.json`, if the data set has one."""
    return next((parse_class_list(path, read_document(path)) for path in named(root, "classes.json")), None)


def name_values(
    records: Sequence[Record], listed: Table | None, root: Path, reading: Reading
) -> tuple[list[Record], tuple[str, ...]]:
    """Return the records with their masks' values named, and the classes. A mask that has names keeps them."""
    records = [_with_segments(record, listed, reading) for record in records]
    masks = [record.mask for record in records if record.mask]
    unnamed = [mask for mask in masks if not mask.values]
    table, kind = dict(listed or {}), "values"
    if any(value >= COLOUR for value in table):
        table.setdefault(COLOUR, BACKGROUND)
        kind = "colours"
    elif unnamed:
        table.setdefault(0, BACKGROUND)
        if listed is None or IGNORE not in table or reading.options.value_255:
            table = _complete(table, unnamed, listed is None, root, reading)
        elif table[IGNORE] and 1 not in table and any(values <= {0, 1} and 1 in values for values in _held(unnamed)):
            table[1] = table[IGNORE]  # white, in a 1-bit or two-colour file
        if table[0] not in (BACKGROUND, None):
            reading.notes.append(f"{root}: 0 is the class '{table[0]}'. If it is the background, call it 'background'.")
    classes = classes_of([*table.values(), *(name for mask in masks for name in mask.values.values())])
    require_few_classes(root, len(classes))

    def finish(mask: Annotation) -> Annotation:
        return Annotation(mask.path, mask.values or table, classes, mask.kind if mask.values else kind, mask.detail)

    return [replace(record, mask=finish(record.mask)) if record.mask else record for record in records], classes


def _held(masks: Sequence[Annotation]) -> list[set[int]]:
    return [set() if isinstance(found, UserError) else set(found.counts) for found in survey_masks(masks)]


def _complete(table: Table, masks: list[Annotation], nameless: bool, root: Path, reading: Reading) -> Table:
    """Settle what 255 means, and name values that have no list, from the values that the masks really hold."""
    seen: dict[frozenset[int], Path] = {}
    for mask, summary in zip(masks, survey_masks(masks), strict=True):
        if isinstance(summary, MaskSummary) and not (nameless and _is_smeared(mask, summary)):
            seen.setdefault(frozenset(summary.counts) - {0}, mask.path)
    others = sorted(set().union(*seen) - {IGNORE})
    if nameless and others and others[-1] >= COLOUR:
        raise UserError(
            f"{next(path for values, path in seen.items() if others[-1] in values)} is in colour: "
            f'{show_values(others)}. Name the colours in {root / "classes.json"}, like {{"liver": [255, 0, 0]}}.'
        )
    if not nameless:
        others = [value for value in others if value in table]
    count = len(others) if nameless else len(classes_of(table.values()))
    choice = reading.options.value_255
    with_255 = [path for values, path in seen.items() if IGNORE in values]
    if with_255 and not choice:
        alone = seen.get(frozenset({IGNORE}))
        beside_others = any(IGNORE in values and values & set(others) for values in seen)
        if not others and count <= 1:
            choice = "foreground"
        elif (alone and (count == 1 or not beside_others)) or (nameless and others[-1] > 2 * len(others) + 16):
            reading.problems.append(
                f"{alone or with_255[0]} holds 255, which could be a structure or could mean unlabelled. Set "
                f"{how_to_set('value_255', 'foreground')} or {how_to_set('value_255', 'unlabelled')}, "
                "or give 255 a name in classes.json."
            )
        else:
            reading.notes.append(f"{root}: 255 is read as unlabelled. If it is a class, name it in classes.json.")
    if nameless:
        binary = choice == "foreground" and others in ([], [1])
        values = [1] if binary else others + [IGNORE] * (choice == "foreground")
        table |= _default_names(values or [1], root, reading)
    if choice != "foreground":
        return table | {IGNORE: None}
    classes = classes_of(table.values())
    wanted = [name for name in classes if class_key(name) in map(class_key, reading.wanted)]
    if not table.get(IGNORE) and len(classes) != 1 and len(wanted) != 1:
        raise UserError(f"{root} has {len(classes)} classes, and 255 could be any. Give it its name in classes.json.")
    return table | {IGNORE: table.get(IGNORE) or (classes if len(classes) == 1 else wanted)[0]}


def _is_smeared(mask: Annotation, summary: MaskSummary) -> bool:
    sparse = sum(count < 0.001 * summary.shape[0] * summary.shape[1] for count in summary.counts.values())
    lossy = suffix_of(mask.path) in (".jpg", ".jpeg")
    return len(summary.counts) > 2 if lossy else sparse >= _SMEARED_FROM and max(summary.counts) > 64


def _default_names(values: list[int], root: Path, reading: Reading) -> Table:
    numbered = {value: f"class_{value}" for value in values}
    wanted = [name for name in reading.wanted if class_key(name) not in map(class_key, numbered.values())]
    renamed = reading.options.rename or reading.options.merge
    if len(values) == 1 and len(wanted) == 1 and not renamed:
        return {values[0]: meaning(wanted[0])}
    reading.notes.append(
        f"{root} has no classes.json, so its classes are called {', '.join(numbered.values())}. Name them there, "
        f"or with {how_to_set('rename', f'class_{values[0]}:liver')}."
    )
    return dict(numbered)


def _with_segments(record: Record, listed: Table | None, reading: Reading) -> Record:
    """Go by the names in a Slicer segmentation, whose values depend on the order in which segments were added."""
    mask = record.mask
    if not mask or suffix_of(mask.path) != ".nrrd":
        return record
    with collecting(reading.problems):
        fields = read_header(mask.path).fields
        numbers = sorted(int(found[1]) for key in fields if (found := re.fullmatch(r"Segment(\d+)_Name", key)))
        if not numbers:
            return record
        require_few_classes(mask.path, len(numbers))
        values: Table = {0: BACKGROUND}
        segments = []
        for value, number in enumerate(numbers, 1):
            # Before Slicer 4.11 each segment had a layer of its own.
            layer, label = (
                int(fields.get(f"Segment{number}_{key}", old)) for key, old in (("Layer", number), ("LabelValue", 1))
            )
            segments.append((layer, label, value))
            values[value] = _segment_class(mask.path, fields[f"Segment{number}_Name"], label, listed, reading)
        offset = [int(n) for n in fields.get("Segmentation_ReferenceImageExtentOffset", "").split()[1::-1]] or None
        detail = {"index": json.loads(mask.detail), "segments": segments, "offset": offset}
        detail["shape"] = frame_shape(record) if offset else None
        return replace(record, mask=Annotation(mask.path, values, (), "segments", json.dumps(detail)))
    return replace(record, mask=None)


def _segment_class(path: Path, name: str, label: int, listed: Table | None, reading: Reading) -> str | None:
    automatic = re.fullmatch(r"Segment_\d+", name)
    if listed is None:
        return meaning(reading.wanted[0] if automatic and label == len(reading.wanted) == 1 else name)
    if automatic and label in listed:
        return listed[label]
    classes = classes_of(listed.values())
    found = meaning(name)
    if found in (BACKGROUND, None):
        return found
    for known in classes:
        if class_key(known) == class_key(found or ""):
            return known
    raise UserError(
        f"{path} has a segment '{name}' that names no class.{suggest(name, classes)} Add it to classes.json."
    )


def settle_empty_masks(records: Sequence[Record], root: Path, reading: Reading, *, every_frame: bool) -> list[Record]:
    """Drop empty masks if they mean "not annotated". Ask where `every_frame` has a mask anyway, as in a stack."""
    choice = reading.options.empty_masks
    if choice == "absent":
        return list(records)
    doubtful = [(r, r.mask) for r in records if r.mask and (choice or every_frame or _is_slice(r.mask))]
    empty = {
        record.name: record
        for (record, mask), held in zip(doubtful, _held([mask for _, mask in doubtful]), strict=True)
        if held and all(mask.values.get(value) == BACKGROUND for value in held)
    }
    if empty and not choice:
        reading.problems.append(
            f"{len(empty)} of the {len(doubtful)} masks in {root} are empty, first that of "
            f"{next(iter(empty.values())).where}. Set {how_to_set('empty_masks', 'absent')} if those frames show none "
            f"of the classes, or {how_to_set('empty_masks', 'unlabelled')} if they were not annotated."
        )
        return list(records)
    return [replace(record, mask=None) if record.name in empty else record for record in records]


def _is_slice(mask: Annotation) -> bool:
    return mask.detail.isdecimal() or (mask.kind == "segments" and json.loads(mask.detail)["index"] is not None)
