"""Accounting for what is not read: files that were passed over, and formats for which there is no reader."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from monai_surg.data.catalogue import Record
from monai_surg.data.frames import frame_count, is_video
from monai_surg.data.masks import count_values
from monai_surg.data.reading.layout import JSON_START, folders, peek
from monai_surg.errors import UserError, some_of
from monai_surg.media.images import IMAGE_SUFFIXES, name_below, read_values, suffix_of, walk_files
from monai_surg.media.video import VIDEO_SUFFIXES
from monai_surg.media.video_index import index_video


class _Format(NamedTuple):
    """A format that is not read: patterns for its file names and for its content, and how to get one that is."""

    title: str
    name: str
    content: bytes
    advice: str


_AS_COCO = "Export it as COCO, with the images."
_AS_PNG = "Save each frame's mask as a PNG of class numbers, in masks/<patient>/ beside images/<patient>/."
_FROM_STUDIO = "Export the project as JSON, and put that file beside the frames."
_FROM_CVAT = "Export it from CVAT as 'CVAT for images', with 'Save images'."
_IN_LABELS = "If it holds polygons, put those files in labels/ and the frames in images/, side by side."
_FORMATS = (
    _Format("an archive", r"\.(zip|tar|tgz|tar\.gz|7z|rar)$", b"", "Unpack it, and give the folder."),
    _Format("Label Studio's export of brush layers", r"^task-\d+-annotation-.*\.(png|npy)$", b"", _FROM_STUDIO),
    _Format("Label Studio's CSV", r"\.[ct]sv$", rb"\A(?=.*\bannotation_id\b).*\blead_time\b", _FROM_STUDIO),
    _Format("Label Studio's JSON-MIN", r"\.json$", rb'"annotation_id"\s*:\s*\d+,\s*"created_at"', _FROM_STUDIO),
    _Format("Label Studio's export of boxes in video", r"\.json$", rb'"videorectangle"', "Outline frames as images."),
    _Format("a CVAT backup", r"^task\.json$", rb'"jobs"\s*:', f"Restore it in CVAT. {_FROM_CVAT}"),
    _Format("Datumaro's JSON", r"\.json$", rb'"dm_format_version"|"items"\s*:\s*\[\s*\{\s*"id"', _AS_COCO),
    _Format(
        "SAM's JSON, which has no classes", r"\.json$", JSON_START + rb'\{\s*"image"\s*:\s*\{[^{}]*"image_id"', _AS_COCO
    ),
    _Format("the VGG Image Annotator's", r"\.(json|csv)$", rb'"_via_|shape_attributes', _AS_COCO),
    _Format("V7 Darwin's JSON", r"\.json$", rb'"schema_ref"\s*:|darwin\.v7labs', _AS_COCO),
    _Format("Encord's JSON", r"\.json$", rb'"label_hash"\s*:', _AS_COCO),
    _Format("Labelbox's export", r"\.(nd)?json$", rb'"data_row"\s*:|"Labeled Data"\s*:', _AS_PNG),
    _Format("Cityscapes' polygons", r"\.json$", rb'"imgHeight"\s*:', _AS_PNG),
    _Format("CreateML's boxes", r"\.json$", rb'"coordinates"\s*:\s*\{\s*"x"', _AS_COCO),
    _Format("a Supervisely video project", r"\.json$", rb'"framesCount"\s*:', "Convert it to an images project."),
    _Format("a list of COCO results", r"\.json$", JSON_START + rb'\[\s*\{[^{}]*"(image|category)_id"', _AS_COCO),
    _Format("Pascal VOC's or LabelMe's XML", r"\.xml$", rb"<annotation[\s>]", _AS_COCO),
    _Format("YouTube-VIS's JSON", r"\.json$", rb'"segmentations"\s*:\s*\[', _AS_PNG),
    _Format("YOLO's text, outside a folder of labels", r"\.txt$", rb"\A\d+( [01]\.\d+){4}", _IN_LABELS),
    _Format("a table of boxes", r"\.csv$", rb"\A[^\n]*\bxmin\b", _AS_COCO),
    _Format("TFRecord", r"\.tfrecords?$", b"", _AS_COCO),
    _Format("an array", r"\.(np[yz]|mat|h5|hdf5|pkl)$", b"", _AS_PNG),
    _Format("a 3D Slicer scene", r"\.mrb$", b"", "Save each segmentation from Slicer as .seg.nrrd, in masks/."),
    _Format("a layered picture", r"\.(psd|xcf|kra)$", b"", _AS_PNG),
    _Format(
        "a kind of picture that is not read", r"\.(gif|heic|heif|avif|jp2|jxl|exr|p[gp]m)$", b"", "Save it as PNG."
    ),
    _Format("DICOM without a suffix", r"^(?!DICOMDIR)[^.]*(\.[\d.]+)?$", rb"(?s)\A.{128}DICM", "Add .dcm to its name."),
)
_NO_DATA = re.compile(
    r"(readme|licen[cs]e|changelog|citation)\b.*|thumbs\.db|desktop\.ini|splits?\.json", re.IGNORECASE
)
TABLE = r"(?i)^[^/]*\.[ct]sv$"
"""A table at the top of a folder, which the roster reads or remarks on."""
_MOST_SIBLINGS = 6
_MOST_MASK_VALUES = 40
_EXAMINED = 20  # files of each suffix whose content is looked at


def unread_format(path: Path) -> str | None:
    """Name the format of a file that no layout reads, with an export that one does. None if it is not known."""
    candidates = [known for known in _FORMATS if re.search(known.name, path.name, re.IGNORECASE)]
    text = peek(path) if any(known.content for known in candidates) else b""
    return next((f"{known.title}. {known.advice}" for known in candidates if re.search(known.content, text)), None)


def explain_unread(root: Path) -> str | None:
    """Say what `root` holds in place of masks that can be read, if it holds anything like them."""
    kinds: dict[str, list[str]] = defaultdict(list)
    for file in walk_files(root) if root.is_dir() else [os.fspath(root)]:
        kinds[_suffix(file)].append(file)
    found = [
        (path, what)
        for files in kinds.values()
        for path in map(Path, files[:_EXAMINED] + files[-1:])
        if (what := unread_format(path))
    ]
    if twins := next(_twin_folders(root), None):
        return (
            f"{twins[1]} seems to hold the masks of {twins[0]}, but no layout knows those folders. "
            "Rename them masks and images."
        )
    if found:
        path, what = min(found, key=lambda item: item[1].startswith(("an archive", "a kind of")))
        return f"{path} cannot be read: it is {what}"
    return None


def _twin_folders(folder: Path, depth: int = 2) -> Iterator[tuple[Path, Path]]:
    """Yield sibling folders whose first pictures have one name, and look like a frame and its mask."""
    below = folders(folder)
    first: dict[str, tuple[Path, Path]] = {}
    for each in below if len(below) <= _MOST_SIBLINGS else ():
        for path in map(Path, islice(walk_files(each, IMAGE_SUFFIXES), 1)):
            other, twin = first.setdefault(name_below(path, each), (each, path))
            if other != each and _is_mask(path) != _is_mask(twin):
                yield (other, each) if _is_mask(path) else (each, other)
    for each in below if depth else ():
        yield from _twin_folders(each, depth - 1)


def _is_mask(path: Path) -> bool:
    with suppress(UserError):
        return len(count_values(read_values(path))) <= _MOST_MASK_VALUES
    return False


def passed_over(folder: Path, used: Collection[str], reasons: Mapping[str, str] | None = None) -> list[str]:
    """Return notes that count, with the reason, every file below `folder` that was not read.

    Args:
        folder: the data.
        used: the normalised path of each file that was read.
        reasons: why files are passed over, by a pattern for their paths from `folder`. An empty reason gives no note.
    """
    groups: dict[str, list[str]] = defaultdict(list)
    examined: dict[str, list[str]] = defaultdict(list)
    top = len(os.path.join(folder, ""))  # noqa: PTH118
    for file in walk_files(folder):
        if os.path.normpath(file) in used:
            continue
        below, suffix = file[top:].replace(os.sep, "/"), _suffix(file)
        if _NO_DATA.fullmatch(below.rpartition("/")[2]):
            continue
        reason = next((why for pattern, why in (reasons or {}).items() if re.search(pattern, below)), None)
        if reason is None:
            seen = examined[suffix]
            seen.append(_reason(Path(file)) if len(seen) < _EXAMINED else seen[-1])
            reason = seen[-1]
        if reason:
            groups[reason].append(below)
    return [
        f"{folder}: passed over {len(files)} file(s), {some_of(files)}: {reason.rstrip('.')}."
        for reason, files in groups.items()
    ]


def unread_beside(source: Path, files: Iterable[Path]) -> list[str]:
    """Return notes that count the other files in a folder of raw videos and frames, if `source` is a folder."""
    return passed_over(source, set(map(os.path.normpath, files)), {TABLE: ""})


def frames_passed_over(records: Iterable[Record]) -> list[str]:
    """Return notes that count what is not read inside the records' videos and stacks."""
    notes, unused = [], {}
    for path, taken in Counter(record.image for record in records if record.frame is not None).items():
        with suppress(UserError):  # reported where the frames are read
            if not is_video(path):
                unused[path] = (frame_count(path) or 1) - taken
                continue
            index = index_video(path)
            if index.missing:
                notes.append(f"{path} is damaged or cut short: about {index.missing} frame(s) are lost.")
            if index.other_streams:
                notes.append(f"{path}: passed over {index.other_streams} further video stream(s). Save each by itself.")
    if stacks := [path for path, count in unused.items() if count > 0]:
        notes.append(
            f"Passed over {sum(unused[path] for path in stacks)} frame(s) without masks in {some_of(stacks)}, as a "
            "stack is sampled like a video of 25 frames a second. Save frames as single files to have each used."
        )
    return notes


def _reason(path: Path) -> str:
    if what := unread_format(path):
        return f"each is {what}"
    if suffix_of(path) in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
        return "no list or folder of this layout includes them"
    return "such files are not read there"


def _suffix(file: str) -> str:
    suffix = os.path.splitext(file)[1].lower()  # noqa: PTH122
    return "" if suffix[1:].isdigit() else suffix
