"""Recognising a data set's layout and reading it into a catalogue."""

import os
import pkgutil
import re
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from monai_surg.data import layouts
from monai_surg.data.catalogue import Catalogue, Record, split_names
from monai_surg.data.datalist import RESTORED
from monai_surg.data.masks import mask_files
from monai_surg.data.options import ReadOptions, how_to_set
from monai_surg.data.patients.roster import Roster
from monai_surg.data.patients.split_file import apply_split_file
from monai_surg.data.patients.splits import split_conflicts
from monai_surg.data.reading.combining import combine
from monai_surg.data.reading.documents import read_xml
from monai_surg.data.reading.finishing import fit_anamorphic, settle_empty_masks, with_added_classes
from monai_surg.data.reading.layout import MASK_FOLDERS, Layout, Reading, entries, files_near, folders, named
from monai_surg.data.reading.unread import TABLE, explain_unread, frames_passed_over, passed_over
from monai_surg.data.tables import read_document, well_formed
from monai_surg.data.unlabelled import FRAME_SUFFIXES
from monai_surg.errors import UserError, refuse, suggest
from monai_surg.media.images import IMAGE_SUFFIXES, walk_files

_DECLARED = [
    import_module(f"{layouts.__name__}.{found.name}").LAYOUT for found in pkgutil.iter_modules(layouts.__path__)
]
LAYOUTS: dict[str, Layout] = {layout.name: layout for layout in sorted(_DECLARED, key=lambda layout: layout.order)}
_MOST_TRIED = 8
_FRAMES = rf"(?i)({'|'.join(map(re.escape, FRAME_SUFFIXES))}|classes\.json|\.[ct]sv)$"

Data = str | Path | Sequence[str | Path]


def read_catalogue(data: Data, *, classes: str | Sequence[str] | None = None, **options: Any) -> Catalogue:
    """Read one or more data sets, each a folder or a list in any known layout.

    Args:
        data: the path of each data set.
        classes: the classes that will be asked for. One name names masks that have one class and no list of classes.
        options: the fields of `ReadOptions`, which choose where files can be read in two ways.
    """
    catalogue, problems = inspect_catalogue(data, classes=classes, **options)
    refuse(problems)
    return catalogue


def inspect_catalogue(
    data: Data, *, classes: str | Sequence[str] | None = None, **options: Any
) -> tuple[Catalogue, list[str]]:
    """Like `read_catalogue`, but return what can be read, and the problems with the rest."""
    reading = Reading(ReadOptions.parse(options), tuple(split_names(classes or ())))
    roots = [Path(root).expanduser() for root in ([data] if isinstance(data, str | Path) else data)]
    if not roots:
        raise UserError("No data was given. Give a folder of frames and masks.")
    if len({root.resolve() for root in roots}) < len(roots):
        raise UserError(f"The same data is given twice in {', '.join(map(str, roots))}. Give each data set once.")
    roster = Roster(reading.options)
    catalogue = combine([(root, _read(root, reading, roster, alone=len(roots) == 1)) for root in roots], reading)
    conflicts = split_conflicts(record for record in catalogue.records if record.patient)
    problems = [*roster.problems, *roster.questions(catalogue.records), *reading.problems, *conflicts]
    notes = tuple(dict.fromkeys([*reading.notes, *roster.notes]))
    return replace(catalogue, notes=notes, roster=roster), list(dict.fromkeys(problems))


def _read(root: Path, reading: Reading, roster: Roster, *, alone: bool) -> Catalogue:
    root, layout = _recognise(root, reading)
    problems_before, boxes_before = len(reading.problems), reading.boxes
    with well_formed(root, f"in the {layout.name} layout"):
        catalogue = layout.read(root, reading)
    if not any(record.mask for record in catalogue.records) and len(reading.problems) == problems_before:
        raise _no_masks(root, only_boxes=reading.boxes > boxes_before)
    home = root if root.is_dir() else root.parent
    catalogue = with_added_classes(catalogue, home, reading)
    if root.is_dir():
        _account_for_files(root, layout, catalogue.records, reading)
    records = _distinct(catalogue.records, root, reading)
    records, written = roster.identify(records, home, listed=layout.lists_patients, alone=alone)
    if layout.lists_splits:
        written = {record.patient: record.split for record in records if record.split}
    if reading.options.split == "new":
        records, written = [replace(record, split=None) for record in records], {}
    elif catalogue.layout != RESTORED:
        records, listed = apply_split_file(records, home, reading, typed=not layout.may_lack_patients)
        written |= listed
    if catalogue.layout != RESTORED or reading.options.empty_masks:
        records = settle_empty_masks(records, root, reading, every_frame=layout.exports_every_frame)
    records = fit_anamorphic(records, reading)
    reading.notes += frames_passed_over(records)
    return replace(catalogue, records=tuple(records), written_splits=written)


def _recognise(root: Path, reading: Reading) -> tuple[Path, Layout]:
    """Return the data set's top folder, which an archive may have put one folder down, and its layout."""
    if not root.exists():
        raise UserError(f"{root} does not exist. Give the folder that holds the frames and masks, or a list of them.")
    forced = reading.options.layout
    if forced and forced not in LAYOUTS:
        raise UserError(f"There is no layout '{forced}'.{suggest(forced, LAYOUTS)} Use one of: {', '.join(LAYOUTS)}.")
    below = folders(root)
    inner = below[0] if len(below) == 1 == len(entries(root)) else None
    for name, layout in LAYOUTS.items():
        if forced in (None, name) and (root.is_dir() or layout.reads_file):
            if inner and layout.recognises(inner) and _is_top_folder(inner, layout):
                return inner, layout
            if layout.recognises(root):
                return root, layout
    if forced:
        raise UserError(f"{root} is not in the {forced} layout. Leave that option out to have the layout recognised.")
    raise _no_layout(root)


def _no_layout(root: Path) -> UserError:
    """Say what was found in place of a known layout."""
    for below in folders(root)[:_MOST_TRIED]:
        if name := next((name for name, layout in LAYOUTS.items() if layout.recognises(below)), None):
            return UserError(
                f"{root} is in no known layout, but {below} is in the {name} layout. Give that folder as the data, "
                "and likewise each other data set."
            )
    if any(walk_files(root, FRAME_SUFFIXES)) or explain_unread(root):
        return _no_masks(root)
    _refuse_damaged(root)
    return UserError(
        f"{root} is in no known layout. Give a folder with images/<patient>/ and masks/<patient>/, or unpacked data "
        f"in one of the layouts {', '.join(LAYOUTS)}."
    )


def _is_top_folder(inner: Path, layout: Layout) -> bool:
    return layout.is_top_folder(inner) if layout.is_top_folder else not layout.recognises(inner.parent)


def _account_for_files(root: Path, layout: Layout, records: Sequence[Record], reading: Reading) -> None:
    """Note every file that was not read. A second set of masks needs the user's choice."""
    reading.mark_read(*{r.image for r in records}, *{path for r in records if r.mask for path in mask_files(r.mask)})
    if layout.rivals_mask_folder and not reading.options.layout:
        files = (file for folder in named(root, *MASK_FOLDERS) for file in walk_files(folder, IMAGE_SUFFIXES))
        others = (
            Path(file).relative_to(root).as_posix() for file in files if os.path.normpath(file) not in reading.used
        )
        if any(not any(re.search(pattern, file) for pattern in layout.passes_over) for file in others):
            raise UserError(
                f"{root} has both annotations in the {layout.name} layout and a folder of masks. "
                f"Set {how_to_set('layout', layout.name)} or {how_to_set('layout', 'plain')}."
            )
    notes = passed_over(root, reading.used, {**layout.passes_over, TABLE: ""})
    reading.notes += notes
    later = (other for other in LAYOUTS.values() if other.order > layout.order and other.exports_every_frame)
    if notes and not reading.options.layout and (other := next((o for o in later if o.recognises(root)), None)):
        reading.notes.append(
            f"{root} also holds annotations in the {other.name} layout. "
            f"Set {how_to_set('layout', other.name)} to read those instead."
        )


def _no_masks(root: Path, *, only_boxes: bool = False) -> UserError:
    if only_boxes:
        return UserError(
            f"{root} has only boxes, lines or points, and no outlines. If polygons or masks were drawn, export it "
            "again in a format for segmentation. If not, outline a few frames (`monai-surg label` helps)."
        )
    if found := explain_unread(root):
        return UserError(found)
    _refuse_damaged(root)
    if others := passed_over(root, (), {_FRAMES: ""}):
        return UserError(
            f"{others[0]} No masks were found. If those files hold annotations, export them as COCO, or as PNG masks "
            "in masks/<patient>/ beside images/<patient>/. If not, outline a few frames (`monai-surg label` helps)."
        )
    return UserError(
        f"{root} has no masks. Outline a few frames of at least two patients (`monai-surg label` helps), and put them "
        "in masks/<patient>/ beside images/<patient>/. Video without masks is given as the unlabelled data."
    )


def _refuse_damaged(root: Path) -> None:
    """An export that was cut short or edited is in no layout. Reading it names the fault."""
    for suffix, read in ((".json", read_document), (".xml", read_xml)):
        for path in files_near(root, suffix)[:_MOST_TRIED]:
            read(path)


def _distinct(records: Sequence[Record], root: Path, reading: Reading) -> list[Record]:
    first: dict[str, Record] = {}
    for record in records:
        if (other := first.setdefault(record.name, record)) != record:
            splits = f", in '{other.split}' and '{record.split}'" if other.split != record.split else ""
            reading.problems.append(f"{root} lists {record.where} twice{splits}, and the entries differ. Keep one.")
    return list(first.values())
