"""Choosing frames worth labelling from videos, and adding them to the studies."""

import dataclasses
import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import groupby
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from monai_surg.data.catalogue import Record
from monai_surg.data.frames import field_of, frame_count, is_video, read_frames
from monai_surg.data.intervals import Intervals
from monai_surg.data.patients.names import patient_key
from monai_surg.data.patients.roster import patients_of
from monai_surg.data.patients.splits import evenly
from monai_surg.data.reading.unread import unread_beside
from monai_surg.data.unlabelled import FRAME_SUFFIXES
from monai_surg.errors import UserError, some_of
from monai_surg.label.frame_scores import Coverage, Scored, describe, is_doubtful, showing_tissue, small_view
from monai_surg.label.split import place, side_key
from monai_surg.label.store import SEPARATOR, Store
from monai_surg.media.crop import Crop
from monai_surg.media.images import list_files, name_below, read_image
from monai_surg.media.screening import Mark, screen_frame
from monai_surg.media.video import decode_video
from monai_surg.media.video_index import index_video
from monai_surg.progress import track

logger = logging.getLogger(__name__)

_CANDIDATES = 5  # for each frame that is kept
_SAMPLE = 1000
_LIT = (25, 225)  # the mean grey level of the lit part
_SOFTEST = 0.6  # of the patient's median sharpness
_SAME_SCENE = 0.01  # a frame that gains less than this share of one frame repeats a chosen one


@dataclasses.dataclass
class Imported:
    """What was done. `problems` has a line for each file that was passed over or read only in part."""

    frames: dict[str, int] = dataclasses.field(default_factory=dict)
    problems: list[str] = dataclasses.field(default_factory=list)


def import_frames(
    source: Path,
    studies: Store,
    *,
    count: int = 40,
    patient: str | None = None,
    exclude: Intervals | None = None,
    crop: Crop | None = None,
    only_new: bool = False,
) -> Imported:
    """Add up to `count` varied, sharp and lit frames of each patient in `source`. Doing it again adds nothing.

    Args:
        patient: whose the files are. Otherwise their paths or `patients.csv` say.
        exclude: times of the videos to leave out.
        crop: the field of view, in place of the one that is found. A video's frames are saved black outside it.
        only_new: do not look again at a patient whose videos have all been imported.
    """
    splits: dict[str, str] = {}
    files = _by_patient(source, studies, patient, splits)
    if exclude:
        exclude.require_fit(path for paths in files.values() for path in paths)
    studies.create()
    done = Imported()
    known = {(entry["video"], entry["bytes"]) for entry in studies.sources.read().values()} if only_new else set()
    for name, paths in track(files.items(), "Importing", len(files)):
        if known.issuperset((os.fspath(path.resolve()), path.stat().st_size) for path in paths):
            continue
        records = [record for path, stem in paths.items() for record in _records(path, name, stem, exclude, done)]
        looked_at = [
            dataclasses.replace(records[index], crop=crop) for index in evenly(len(records), count * _CANDIDATES)
        ]
        chosen = _choose(list(_candidates(looked_at, done)), count)
        if records and not chosen:
            done.problems.append(f"{records[0].image} has no lit frame. Check that it shows the operation.")
        done.frames[name], refused = 0, set()
        for record, frame in zip(chosen, read_frames(chosen), strict=True):
            try:
                existing = studies.frames.path(record.name) or studies.not_surgery.path(record.name)
                blanked = field_of(record, frame).blank(frame) if crop or is_video(record.image) else frame
                if not (existing and any(np.array_equal(read_image(existing), same) for same in (blanked, frame))):
                    studies.add_frame(record.name, blanked)
                    done.frames[name] += 1
            except UserError as error:
                done.problems.append(str(error))
                refused.add(record.name)
        stored = (studies.frames.names().keys() | studies.not_surgery.names().keys()) - refused
        studies.sources.update(_sources(records, stored))
        if exclude and (left := _stored_but_excluded(studies, paths, records)):
            done.problems.append(f"{some_of(left)} came in before these times were excluded. Mark them Not surgery.")
    if placed := place(studies, splits):
        done.problems.append(f"The table has another side for {some_of(placed)} than {studies.folder / 'split.json'}.")
    return done


def _stored_but_excluded(studies: Store, videos: Iterable[Path], allowed: Sequence[Record]) -> list[str]:
    """The frames of these videos that an earlier import stored, and that are no longer among the `allowed`."""
    paths, names = {os.fspath(path.resolve()) for path in videos}, {record.name for record in allowed}
    sources = studies.sources.read()
    return [n for n in studies.frames.names() if n not in names and n in sources and sources[n]["video"] in paths]


def _sources(records: Sequence[Record], stored: Set[str]) -> dict[str, dict[str, Any]]:
    """Where each stored frame lies in its video, and the run of frames around it in which none is excluded."""
    sources: dict[str, dict[str, Any]] = {}
    for (path, _), run in groupby(enumerate(records), lambda item: (item[1].image, (item[1].frame or 0) - item[0])):
        frames = [record for _, record in run]
        if is_video(path):
            video = {"video": os.fspath(path.resolve()), "bytes": path.stat().st_size}
            video["within"] = [frames[0].frame, frames[-1].frame]
            sources |= {record.name: video | {"frame": record.frame} for record in frames if record.name in stored}
    return sources


def _by_patient(
    source: Path, studies: Store, patient: str | None, splits: dict[str, str]
) -> dict[str, dict[Path, str]]:
    """Each patient's files, with the part of a frame's id that tells them apart."""
    files = [source] if source.is_file() else list_files(source, FRAME_SUFFIXES)
    files = [path for path in files if is_video(path) or studies.folder not in path.resolve().parents]
    if not files:
        raise UserError(f"{source} holds no videos or frames. Give a video, or a folder with one for each operation.")
    for note in unread_beside(source, files):
        logger.warning(note)
    root = source if source.is_dir() else source.parent
    known = {record.patient for record in studies.records()}
    patients = dict.fromkeys(files, patient) if patient else patients_of(files, root, known=known, splits=splits)
    groups: dict[str, dict[Path, str]] = defaultdict(dict)
    for path, whose in patients.items():
        name = name_below(path, root)
        part = _plain(name.partition("/")[0])
        if not patient and part in known and side_key(part) == side_key(whose):  # studies that hold parts apart
            whose = part
        starts = ((name[: found.start()], name[found.end() :]) for found in re.finditer(f"/|{SEPARATOR}|$", name))
        own = (rest for start, rest in starts if patient_key(start.rpartition("/")[2]) == patient_key(whose))
        rest = name if patient else next(own, name)
        groups[_plain(whose)][path] = rest and _plain(rest)
    return groups


def _plain(name: str) -> str:
    """A name that is safe in a file's name and in a URL, and cannot be taken for the separator."""
    return re.sub(r"(?:[^\w-]|_)+", "_", name).strip("_") or "unnamed"


def _records(path: Path, patient: str, stem: str, exclude: Intervals | None, done: Imported) -> list[Record]:
    try:
        count = frame_count(path)
    except UserError as error:
        done.problems.append(str(error))
        return []
    if count is None:
        return [Record(f"{patient}{SEPARATOR}{stem}", patient, path)]
    numbers: Sequence[int] = range(count)
    if is_video(path):
        index = index_video(path)
        if index.missing:
            done.problems.append(f"{path} is cut short by {index.missing} frames. The rest is used; copy it again.")
        if exclude:
            numbers = np.flatnonzero(~exclude.covers(path, index.times)).tolist()
    prefix = f"{patient}{SEPARATOR}{stem}{'_' if stem else ''}"
    return [Record(f"{prefix}{number:06d}", patient, path, number) for number in numbers]


def _candidates(records: Sequence[Record], done: Imported) -> Iterator[tuple[Scored, float]]:
    """Yield the frames that are neither dark nor washed out, each with its sharpness."""
    for path, group in groupby(records, lambda record: record.image):
        wanted = list(group)
        numbers = [record.frame or 0 for record in wanted]
        damaged = 0
        try:
            frames = (frame for _, frame in decode_video(path, numbers)) if is_video(path) else read_frames(wanted)
            for record, frame in zip(wanted, frames, strict=True):
                damaged += frame is None
                if frame is not None:
                    field = field_of(record, frame)
                    view, mark = small_view(frame, field), screen_frame(frame, field)
                    grey = cv2.cvtColor(view, cv2.COLOR_RGB2GRAY)
                    if mark is not Mark.DARK and _LIT[0] <= (level := grey.mean()) <= _LIT[1]:
                        sharpness = float(cv2.Laplacian(grey, cv2.CV_32F).std() / level)
                        yield Scored(record, describe(view), 0, is_doubtful(frame, field)), sharpness
        except UserError as error:
            done.problems.append(str(error))
        if damaged:
            done.problems.append(f"{path} is damaged at {damaged} of {len(wanted)} frames tried. Copy it again.")


def _choose(candidates: Sequence[tuple[Scored, float]], count: int) -> list[Record]:
    """Cover the patient's scenes with the sharp frames, and stop early once only repeats are left."""
    if not candidates:
        return []
    sharpness = {frame.record.name: value for frame, value in candidates}
    frames = showing_tissue([frame for frame, _ in candidates])
    least = _SOFTEST * np.median([sharpness[frame.record.name] for frame in frames])
    sharp = [frame for frame in frames if sharpness[frame.record.name] >= least]
    coverage, chosen = Coverage(np.stack([c.look for c in sharp]), sample=_SAMPLE), np.zeros(len(sharp), bool)
    for _ in range(count):
        gains = coverage.gains(chosen)
        if gains.max() * len(sharp) < _SAME_SCENE:
            break
        chosen[gains.argmax()] = True
    return [sharp[index].record for index in np.flatnonzero(chosen)]
