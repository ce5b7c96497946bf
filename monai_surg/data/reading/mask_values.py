"""What the values in mask images mean: their classes, 255, and the order of a palette."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from monai_surg.data.catalogue import BACKGROUND, Annotation, Record, class_key, classes_of
from monai_surg.data.frames import frame_shape
from monai_surg.data.masks import show_values
from monai_surg.data.options import how_to_set
from monai_surg.data.reading.class_lists import meaning, parse_class_list, value_table
from monai_surg.data.reading.layout import Reading, folders, named, peek
from monai_surg.data.survey import MaskSummary, survey_masks
from monai_surg.data.tables import read_document, read_table
from monai_surg.errors import UserError, collecting, suggest
from monai_surg.media.images import COLOUR, IGNORE, read_palette, suffix_of
from monai_surg.media.limits import require_few_classes
from monai_surg.media.medical import read_header

Table = dict[int, str | None]

_SMEARED_FROM = 6  # values with a few pixels each; true classes fill areas
_PALETTES_TRIED = 32


def listed_classes(root: Path, reading: Reading | None = None) -> Table | None:
    """Read `classes.json`, or else the `_classes.csv` that Roboflow puts in each split's folder, if there is one."""
    for path in named(root, "classes.json"):
        return parse_class_list(path, read_document(path))
    tables = {}
    homes = [root, *(folder for below in folders(root) for folder in (below, *folders(below)))]
    for path in filter(Path.is_file, (home / "_classes.csv" for home in homes)):
        if not peek(path).lstrip().startswith(b"filename"):  # as it does in an export for classification
            tables[path] = _read_class_table(path)
            if tables[path] != next(iter(tables.values())):
                raise UserError(
                    f"{path} and {next(iter(tables))} number the classes differently. Export them together."
                )
    if reading:
        reading.mark_read(*tables)
    return next(iter(tables.values()), None)


def _read_class_table(path: Path) -> Table:
    rows = read_table(path, {"pixel value": ("value",), "class": ("name", "class name", "label")})
    for row in rows:
        if not re.fullmatch(r"[0-9]{1,5}([.,]0+)?", row["pixel value"]):
            raise UserError(f"{row.where}: '{row['pixel value']}' is not a pixel value. Write a whole number from 0.")
    return value_table(path, [(int(re.split("[.,]", row["pixel value"])[0]), row["class"]) for row in rows])


def name_values(
    records: Sequence[Record], listed: Table | None, root: Path, reading: Reading
) -> tuple[list[Record], tuple[str, ...]]:
    """Return the records with their masks' values named, and the classes. A mask that has names keeps them."""
    records = [_with_segments(record, listed, reading) for record in records]
    if max(listed or [0]) < COLOUR:
        records = _with_readers(records, reading)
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
        elif (
            table[IGNORE]
            and 1 not in table
            and any(values <= {0, 1} and 1 in values for values in held_values(unnamed))
        ):
            table[1] = table[IGNORE]  # white, in a 1-bit or two-colour file
        if table[0] not in (BACKGROUND, None):
            reading.notes.append(f"{root}: 0 is the class '{table[0]}'. If it is the background, call it 'background'.")
    classes = classes_of([*table.values(), *(name for mask in masks for name in mask.values.values())])
    require_few_classes(root, len(classes))

    def finish(mask: Annotation) -> Annotation:
        return Annotation(
            mask.path,
            mask.values or table,
            classes,
            kind if mask.kind == "values" and not mask.values else mask.kind,
            mask.detail,
        )

    return [replace(record, mask=finish(record.mask)) if record.mask else record for record in records], classes


def held_values(masks: Sequence[Annotation]) -> list[set[int]]:
    """Return the values that each mask holds, or none where it cannot be read."""
    if not masks:
        return []
    distinct = {(mask.path, mask.kind, mask.detail): mask for mask in masks}  # a video's empty frames are all alike
    found = dict(zip(distinct, survey_masks(list(distinct.values())), strict=True))
    summaries = (found[mask.path, mask.kind, mask.detail] for mask in masks)
    return [set() if isinstance(summary, UserError) else set(summary.counts) for summary in summaries]


def _with_readers(records: Sequence[Record], reading: Reading) -> Sequence[Record]:
    """Threshold the JPEG masks that need it, and read palettes as the user says."""
    masks = [r.mask for r in records if r.mask and not r.mask.values and r.mask.kind == "values"]
    jpegs = [mask for mask in masks if suffix_of(mask.path) in (".jpg", ".jpeg")]
    kinds = {mask.path: "thresholded" for mask, held in zip(jpegs, held_values(jpegs), strict=True) if len(held) > 2}
    if reading.options.palette == "colours":
        kinds = {mask.path: "shown" for mask in masks} | kinds
    elif not reading.options.palette and (doubt := _doubtful_palette(masks)):
        reading.problems.append(
            f"{doubt}, so the palette's indices may not be the classes. Set {how_to_set('palette', 'colours')} to "
            f"read what the masks show, or {how_to_set('palette', 'indices')} to keep their indices."
        )
    if not kinds:
        return records
    return [
        replace(r, mask=replace(r.mask, kind=kinds.get(r.mask.path, r.mask.kind))) if r.mask else r for r in records
    ]


def _doubtful_palette(masks: list[Annotation]) -> str | None:
    """Find a sign that a picture editor chose the indices: black after 0, or one colour under two indices."""

    def palette_of(mask: Annotation) -> list[tuple[int, ...]]:
        with suppress(UserError):
            return read_palette(mask.path)
        return []

    if not any(map(palette_of, masks[:: len(masks) // _PALETTES_TRIED + 1])):
        return None
    first: dict[tuple[int, ...], tuple[int, Path]] = {}
    for mask, held in zip(masks, held_values(masks), strict=True):
        palette = palette_of(mask)
        for index in sorted(held.intersection(range(len(palette)))):
            colour = palette[index]
            if not any(colour) and any(palette[0]):
                return f"{mask.path} is black where its index is {index}, and not 0"
            other, path = first.setdefault(colour, (palette.index(colour), mask.path))
            if other != palette.index(colour):
                return f"The colour {colour} has the index {other} in {path} and {index} in {mask.path}"
    return None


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
    return sparse >= _SMEARED_FROM and max(summary.counts) > 64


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
