"""What the readers of annotation tools' exports share: finding the frames, and turning shapes into annotations."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from monai_surg.data.catalogue import BACKGROUND, Annotation, Record, classes_of
from monai_surg.data.frames import frame_count, frame_shape, is_video, sample_frames
from monai_surg.data.reading.class_lists import meaning
from monai_surg.data.reading.layout import IMAGE_FOLDERS, Reading, listed_names
from monai_surg.data.reading.pairing import frame_index
from monai_surg.errors import UserError, collecting, some_of
from monai_surg.media.images import IMAGE_SUFFIXES, list_files, name_below, suffix_of
from monai_surg.media.limits import MAX_SHAPES, require_few_classes
from monai_surg.media.video import VIDEO_SUFFIXES

VIDEO_FRAME = re.compile(r"frame_(\d+)(\.(png|jpe?g))?", re.IGNORECASE)
"""How CVAT names the frames of a video."""
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)(?=.)")
"""What Label Studio puts before the name of an uploaded file."""


class Drawing(NamedTuple):
    """What was drawn on one frame.

    Attributes:
        record: the frame.
        path: the file that holds the shapes.
        shape: the (H, W) that they were drawn at, or None for the frame's own.
        shapes: each one's label, with its outline (see `monai_surg.data.outlines`), or None for a box, line or point.
    """

    record: Record
    path: Path
    shape: tuple[int, int] | None
    shapes: Sequence[tuple[Hashable, Any]]


def annotate(
    drawings: Sequence[Drawing],
    labels: Mapping[Any, str],
    source: Path,
    reading: Reading,
    *,
    kind: str = "outlines",
    ordered: bool = False,
) -> tuple[list[Record], tuple[str, ...]]:
    """Return the frames with their annotations, and the classes. A class with a mere box in a frame is not covered.

    Args:
        drawings: every frame that was looked at.
        labels: the name of each label that is a class. Boxes of other labels are passed over.
        source: the export, for messages.
        reading: takes the notes and problems.
        kind: the annotations' kind.
        ordered: whether later shapes lie on top. Otherwise smaller ones do.
    """
    require_few_classes(source, len(labels))
    numbers = {label: number for number, label in enumerate(labels, 1)}
    values = {0: BACKGROUND, **{numbers[label]: meaning(name) for label, name in labels.items()}}
    classes = classes_of(values.values())
    records, boxed = [], 0
    for record, path, shape, shapes in drawings:
        with collecting(reading.problems):
            if len(shapes) > MAX_SHAPES:
                raise UserError(f"{path} has over {MAX_SHAPES:,} shapes on {record.where}. Merge them, or remove some.")
            outlines = [(numbers[label], outline) for label, outline in shapes if outline]
            boxes = {values[numbers[label]] for label, outline in shapes if not outline and label in numbers}
            boxed += len(outlines) < len(shapes)
            if outlines or not shapes:
                detail = {"shape": shape or frame_shape(record), "outlines": outlines}
                text = json.dumps(detail | ({"ordered": True} if ordered else {}), separators=(",", ":"))
                covers = tuple(name for name in classes if name not in boxes) if boxes else classes
                record = replace(record, mask=Annotation(path, values, covers, kind, text))
            records.append(record)
    if boxed:
        note_boxes(source, boxed, reading)
    return records, classes


def note_boxes(source: Path, frames: int, reading: Reading) -> None:
    """Count the frames in which a class has a shape that is no mask."""
    reading.boxes += frames
    reading.notes.append(
        f"{source}: in {frames} frame(s) a class has a box, line or point and no mask, and is left unlabelled there."
    )


def outlined_labels(drawings: Iterable[Drawing], declared: Iterable[str] = ()) -> dict[str, str]:
    """Return the `declared` labels and those in use, without any that only ever have boxes, lines or points."""
    outlined: dict[Any, bool] = defaultdict(bool)
    for label, outline in (shape for drawing in drawings for shape in drawing.shapes):
        outlined[label] |= bool(outline)
    return {label: label for label in (*declared, *sorted(outlined)) if outlined.get(label, True)}


class FrameFinder:
    """Finds the stills and videos that an export names, wherever below a folder the user has put them.

    Args:
        home: the folder to search.
    """

    def __init__(self, home: Path) -> None:
        self.home = home

    @cached_property
    def stills(self) -> list[Path]:
        return [path for path in list_files(self.home, IMAGE_SUFFIXES) if not is_video(path)]

    @cached_property
    def videos(self) -> list[Path]:
        return list(filter(is_video, list_files(self.home, VIDEO_SUFFIXES | {".dcm", ".dicom"})))

    @cached_property
    def frame_numbers(self) -> list[int]:
        """The numbers of the stills that are named as CVAT names a video's frames, in order."""
        return sorted({int(found[1]) for path in self.stills if (found := VIDEO_FRAME.fullmatch(path.name))})

    @cached_property
    def _index(self) -> tuple[dict[tuple[str, ...], list[Path]], ...]:
        """The stills by each ending of their paths, and by their whole paths."""
        endings, wholes = defaultdict(list), defaultdict(list)
        for path in self.stills:
            parts = _parts(name_below(path, self.home))
            wholes[parts].append(path)
            for start in range(len(parts)):
                endings[parts[start:]].append(path)
        return endings, wholes

    def still(self, written: str) -> Path | None:
        """Return the one still whose path ends with `written`, or that `written` ends with, whatever the suffix."""
        name = PureWindowsPath(written)
        suffix = suffix_of(name) if suffix_of(name) in IMAGE_SUFFIXES else ""
        parts = _parts(name.as_posix()[: -len(suffix) or None])
        endings, wholes = self._index
        shorter = (wholes.get(parts[start:]) for start in range(1, len(parts)))
        found = wholes.get(parts) or endings.get(parts) or next(filter(None, shorter), [])
        found = found if len(found) < 2 else [path for path in found if suffix_of(path) == suffix]
        return found[0] if len(found) == 1 else None

    def video(self, *names: str) -> Path | None:
        """Return the video that alone has the first of these names that any has, whatever its suffix."""
        for name in filter(None, map(str.casefold, names)):
            stem = name.removesuffix(suffix_of(Path(name)))
            if len(found := [path for path in self.videos if path.stem.casefold() in (name, stem)]) == 1:
                return found[0]
        return None


def _parts(name: str) -> tuple[str, ...]:
    *above, last = name.casefold().replace(" ", "_").split("/")  # as Label Studio names an upload
    return *(part for part in above if part not in (*IMAGE_FOLDERS, "default", "data", "", ".", "..")), last


def report_missing(source: Path, names: Sequence[str], advice: str, reading: Reading) -> None:
    """Report, once, the frames that an export names and that were not found."""
    if names:
        reading.problems.append(
            f"{source} has annotations for {len(names)} frame(s) that are not there, or that several files could be: "
            f"{some_of(names)}. {advice}"
        )


def video_record(title: str, video: Path, number: int, source: Path, reading: Reading) -> Record | None:
    """Return the frame of a video that an export gives a number, or report that there is none."""
    index = frame_index(number, video, frame_count(video) or 0, f"A shape in {source}", reading)
    return None if index is None else Record(f"{title}/{index:06d}", "", video, index)


def with_video_samples(records: Sequence[Record]) -> list[Record]:
    """Add one frame a second of each video that has records, and put each video's frames in order."""
    videos: dict[Path, dict[int, Record]] = defaultdict(dict)
    for record in records:
        if record.frame is not None:
            videos[record.image].setdefault(record.frame, record)
    added = []
    for video, frames in videos.items():
        first = next(iter(frames.values()))
        added += [
            replace(first, name=f"{first.name.rpartition('/')[0]}/{index:06d}", frame=index, mask=None)
            for index in sample_frames(video, 1) or ()
            if index not in frames
        ]
    moving = sorted((r for r in (*records, *added) if r.frame is not None), key=lambda record: record.name)
    return [record for record in records if record.frame is None] + moving


def named_by_path(records: Sequence[Record], home: Path) -> list[Record]:
    """Name stills by their paths below `home`, without Label Studio's prefixes where the names stay distinct."""
    stills = [record.image for record in records if record.frame is None]
    names = listed_names(stills, home) if stills else []
    files = [name.rpartition("/") for name in names]
    prefixes = {found[0] for *_, file in files if (found := UPLOAD_PREFIX.match(file))}
    if len(prefixes) == len(set(names)) and any(re.search("[a-f]", prefix) for prefix in prefixes):  # not dates
        short = [folder + slash + UPLOAD_PREFIX.sub("", file) for folder, slash, file in files]
        repeats = Counter(short)
        names = [brief if repeats[brief] == 1 else name for brief, name in zip(short, names, strict=True)]
    given = iter(names)
    return [record if record.frame is not None else replace(record, name=next(given)) for record in records]
