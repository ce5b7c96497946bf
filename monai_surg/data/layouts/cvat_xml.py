"""CVAT's own XML, "for images" or "for video": a job, a task, a whole project, or a folder of such exports."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Any
from xml.etree.ElementTree import Element

from monai_surg.data.catalogue import Catalogue, Record, classes_of
from monai_surg.data.frames import frame_count
from monai_surg.data.outlines import ellipse
from monai_surg.data.patients.names import split_named
from monai_surg.data.reading.documents import read_xml
from monai_surg.data.reading.exports import (
    VIDEO_FRAME,
    Drawing,
    FrameFinder,
    annotate,
    outlined_labels,
    report_missing,
    video_record,
    with_video_samples,
)
from monai_surg.data.reading.layout import Layout, Reading, export_home, files_near, peek
from monai_surg.data.tables import well_formed
from monai_surg.errors import UserError
from monai_surg.media.images import name_below

_SIGNS = re.compile(rb"<annotations[\s>]")
_OUTLINES = ("polygon", "mask", "ellipse")
_SHAPES = (*_OUTLINES, "box", "polyline", "points", "cuboid", "skeleton")
_ANY_VIDEO = re.compile(r"(video|output|out|recording|clip|movie|input|source)?", re.IGNORECASE)


@dataclass
class _Frame:
    """One frame in the XML. `name` and `shape` are there only in the format for images."""

    name: str = ""
    shape: tuple[int, int] | None = None
    shapes: list[tuple[str, Element]] = field(default_factory=list)


@dataclass
class _Task:
    """A task or a job, with its frames by their numbers in the file.

    Attributes:
        offset: how far those numbers are ahead of the video's own, since a project numbers on through its tasks.
        numbers: all the frames that the task holds, with shapes or without.
    """

    path: Path
    name: str = ""
    source: str = ""
    subset: str = ""
    mode: str = ""
    shape: tuple[int, int] | None = None
    offset: int = 0
    numbers: range = range(0)
    frames: dict[int, _Frame] = field(default_factory=lambda: defaultdict(_Frame))

    @property
    def is_video(self) -> bool:
        by_name = all(re.fullmatch(r"(frame_\d+)?", frame.name) for frame in self.frames.values())
        return self.mode == "interpolation" or (not self.mode and by_name)


def read(root: Path, reading: Reading) -> Catalogue:
    top = root if root.is_dir() else export_home(root)
    finder = cache(FrameFinder)
    tasks: list[_Task] = []
    declared: dict[Path, list[str]] = {}
    for path in _files(root):
        reading.mark_read(path)
        document = read_xml(path)
        with well_formed(path, "CVAT's XML"):
            tasks += _read_tasks(path, document, reading)
        declared[path] = [
            label.findtext("name", "")
            for label in document.iterfind("meta/*/labels/label")
            if label.findtext("type", "any") in ("any", *_OUTLINES) and not label.findtext("parent")
        ]
    sources, homes = Counter(task.source for task in tasks), Counter(export_home(task.path) for task in tasks)
    drawings: dict[Path, list[Drawing]] = defaultdict(list)
    for task in tasks:
        home = export_home(task.path)
        title = task.name or task.source or (home.resolve().name if homes[home] == 1 else task.path.stem)
        if task.name and sources[task.source] > 1 and not _ANY_VIDEO.fullmatch(task.source):
            title = f"{task.source}/{title}"  # several tasks on one video
        with well_formed(task.path, "CVAT's XML"):
            if task.is_video:
                found = _video_frames(task, title, finder(home), finder(top), reading, alone=homes[home] == 1)
            else:
                found = _image_frames(task, title if len(tasks) > 1 else "", finder(home), reading)
            split = split_named(task.subset) or split_named(task.path.stem)
            drawings[task.path] += [
                Drawing(replace(record, split=split), task.path, frame.shape or task.shape, _shapes(frame))
                for record, frame in found
            ]
    records: list[Record] = []
    classes: list[str] = []
    for path, some in drawings.items():  # each export covers its own labels
        annotated, names = annotate(some, outlined_labels(some, declared[path]), path, reading, ordered=True)
        records += annotated
        classes += names
    first: dict[Path, Record] = {}
    for record in records:
        if record.frame is None and (other := first.setdefault(record.image, record)).name != record.name:
            raise UserError(
                f"{record.image} could be the frame of both {other.name} and {record.name}. "
                "Put each export, with its own images, in a folder of its own."
            )
    return Catalogue(tuple(with_video_samples(records)), classes_of(classes), "CVAT XML")


def _files(root: Path) -> list[Path]:
    return [path for path in files_near(root, ".xml") if _SIGNS.search(peek(path))]


def _read_tasks(path: Path, document: Element, reading: Reading) -> list[_Task]:
    """Return the file's tasks, each with the shapes of its frames."""
    tasks: dict[str, _Task] = {}
    in_project = document.findall("meta/project/tasks/task")
    offsets: Counter[str] = Counter()
    for meta in in_project or [*document.findall("meta/task"), *document.findall("meta/job")]:
        name, subset, mode = (meta.findtext(key, "").strip() for key in ("name", "subset", "mode"))
        start, step = int(meta.findtext("start_frame") or 0), int(meta.findtext("frame_filter", "")[5:] or 1)
        size = int(meta.findtext("size") or (int(meta.findtext("stop_frame") or -1) - start) // step + 1)
        source = PureWindowsPath(meta.findtext("source") or document.findtext("meta/source", "")).stem
        stated = [*meta.findall("original_size"), *document.findall("meta/original_size")]
        shape = (int(stated[0].findtext("height", "")), int(stated[0].findtext("width", ""))) if stated else None
        offset = offsets[subset]
        offsets[subset] += start + step * size
        numbers = range(offset + start, offsets[subset], step)
        name = re.sub(r"[/\\]|^\.+", "_", name)
        tasks[meta.findtext("id", name)] = _Task(path, name, source, subset, mode, shape, offset, numbers)
    tasks = tasks or {"": _Task(path)}

    def task_of(element: Element) -> _Task:
        return tasks[element.attrib["task_id"]] if len(tasks) > 1 else next(iter(tasks.values()))

    for image in document.iterfind("image"):
        shape = (int(image.attrib["height"]), int(image.attrib["width"])) if image.get("height") else None
        frame = _Frame(image.attrib["name"], shape, [(item.get("label", ""), item) for item in image])
        if task_of(image).frames.setdefault(int(image.attrib["id"]), frame) is not frame:
            raise UserError(f"{path} gives the id {image.attrib['id']} to two images. Export it again.")
    interpolated = 0
    for track in document.iterfind("track"):
        for item in track:
            if item.tag in _SHAPES and item.get("outside") != "1":
                task_of(track).frames[int(item.attrib["frame"])].shapes.append((track.attrib["label"], item))
                interpolated += item.get("keyframe") == "0" and item.tag in _OUTLINES
    if interpolated:
        reading.notes.append(f"{path}: {interpolated} shape(s) were interpolated by CVAT, and are used as if drawn.")
    if tags := len(document.findall(".//tag")):
        reading.notes.append(f"{path}: passed over {tags} tag(s), which outline nothing.")
    return list(tasks.values())


def _still(near: FrameFinder, task: _Task, name: str) -> Path | None:
    """A project keeps each subset's frames in a folder of its own, under names that other subsets use too."""
    folder = task.subset if (near.home / "images" / task.subset).is_dir() else ""
    return near.still(f"{task.path.stem}/{name}") or near.still(f"{folder}/{name}")


def _image_frames(task: _Task, title: str, near: FrameFinder, reading: Reading) -> Iterator[tuple[Record, _Frame]]:
    if not all(frame.name for frame in task.frames.values()):
        raise UserError(
            f"{task.path} is a task of images exported as 'CVAT for video', which does not name them. "
            "Export it as 'CVAT for images'."
        )
    missing = {}
    for frame in task.frames.values():
        if still := _still(near, task, frame.name):
            above = [part for part in PureWindowsPath(frame.name).parts[:-1] if part.strip("./\\")]
            name = "/".join([*(above or filter(None, [title])), name_below(still, still.parent)])
            yield Record(name, "", still), frame
        else:
            missing[frame.name] = frame
    _report(task, missing, f"Export it with 'Save images', or put them in {near.home / 'images'}.", reading)


def _video_frames(
    task: _Task, title: str, near: FrameFinder, anywhere: FrameFinder, reading: Reading, *, alone: bool
) -> Iterator[tuple[Record, _Frame]]:
    """Pair a video task's frames with the stills that were saved with it, or else with its video."""
    frames = {int(found[1]) if (found := VIDEO_FRAME.fullmatch(f.name)) else n: f for n, f in task.frames.items()}
    lists_all = any(frame.name for frame in frames.values())  # the format for video leaves out the empty frames
    numbers = task.numbers or range(1 << 31)

    def still_of(number: int) -> Path | None:
        return _still(near, task, f"frame_{number:06d}")

    stills = {number: still_of(number) for number in frames}
    video = None
    if not any(stills.values()):
        video = near.video(task.source, task.name) or anywhere.video(task.source, task.name, title)
        video = video or (near.videos[0] if alone and len(near.videos) == 1 else None)
    if video:
        held = range(numbers.start, min(numbers.stop, task.offset + (frame_count(video) or 0)), numbers.step)
        for number in sorted({*frames, *(() if lists_all else held)}):
            if record := video_record(title, video, number - task.offset, task.path, reading):
                yield record, frames.get(number, _Frame())
        return
    saved = near.frame_numbers
    empty = () if lists_all else saved[bisect_left(saved, numbers.start) : bisect_left(saved, numbers.stop)]
    for number in sorted({*frames, *empty}):
        if still := stills[number] if number in frames else still_of(number):
            yield Record(f"{title}/frame_{number - task.offset:06d}", "", still), frames.get(number, _Frame())
    advice = f"Export it with 'Save images', or put its video in {near.home}, named {task.source or title}."
    _report(task, {f"frame_{n:06d}": frames[n] for n, still in stills.items() if not still}, advice, reading)


def _report(task: _Task, missing: dict[str, _Frame], advice: str, reading: Reading) -> None:
    """A frame that is not there is a problem if it has an outline."""
    outlined = [name for name, frame in missing.items() if any(item.tag in _OUTLINES for _, item in frame.shapes)]
    report_missing(task.path, outlined, advice, reading)
    if others := len(missing) - len(outlined):
        reading.notes.append(f"{task.path}: passed over {others} frame(s) that are not there and have no outline.")


def _shapes(frame: _Frame) -> list[tuple[str, Any]]:
    """A frame's shapes from the lowest layer up."""
    shapes = [(label, item) for label, item in frame.shapes if item.tag in _SHAPES]
    return [(label, _outline(item)) for label, item in sorted(shapes, key=lambda s: int(s[1].get("z_order", 0)))]


def _outline(item: Element) -> Any:
    given = item.attrib
    if item.tag == "polygon":
        points = [float(number) for number in re.split("[,;]", given["points"])]
        return [points] if len(points) >= 6 else None
    if item.tag == "mask":
        return {"runs": given["rle"], "box": [int(given[key]) for key in ("left", "top", "width", "height")]}
    if item.tag == "ellipse":
        x, y, across, down = (float(given[key]) for key in ("cx", "cy", "rx", "ry"))
        return ellipse((x, y), (across, down), float(given.get("rotation", 0)))
    return None


LAYOUT = Layout(
    "cvat_xml",
    lambda root: bool(_files(root)),
    read,
    order=95,
    reads_file=True,
    is_top_folder=lambda _: True,
    exports_every_frame=True,
)
