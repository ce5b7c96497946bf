"""Summaries of masks and frames, made on all cores and cached by content, so that each file is read once."""

import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np

from monai_surg.data.catalogue import Annotation, Record
from monai_surg.data.checks.signatures import LENGTH, describe_frame
from monai_surg.data.frames import field_of, is_video, read_frames
from monai_surg.data.hashing import digest, file_digest
from monai_surg.data.masks import count_values, read_mask, values_digest
from monai_surg.data.patients.splits import evenly
from monai_surg.errors import UserError, explain
from monai_surg.files import cache_folder
from monai_surg.media.images import image_shape
from monai_surg.progress import track
from monai_surg.threads import READERS, in_threads

_FILE = "summaries-6.sqlite"  # raise the number whenever a summary of the same file would change
_MOST_ROWS = 400_000
_BATCH = 32
_SAVED_EVERY = 4096
_STILLS = 1000
_LEAST_SHAPE = (120, 160)
_MOST_VALUES = 1024  # a photograph in place of a mask has far more, and a few are enough for the message


class MaskSummary(NamedTuple):
    """A mask's (H, W), and the number of pixels of each value."""

    shape: tuple[int, int]
    counts: dict[int, int]


class FrameSummary(NamedTuple):
    """A frame's (H, W), and its `Description`."""

    shape: tuple[int, int]
    signatures: np.ndarray
    flat: bool


def quick_sample(records: Sequence[Record], *, video_frames: int = 0) -> list[Record]:
    """Return every labelled record, and as many of the others, evenly spread, as can be read in seconds."""
    kept = [record for record in records if record.mask]
    for from_video, most in ((False, _STILLS), (True, video_frames)):
        rest = [record for record in records if not record.mask and is_video(record.image) == from_video]
        kept += [rest[index] for index in evenly(len(rest), most)]
    return kept


def survey_masks(masks: Sequence[Annotation]) -> list[MaskSummary | UserError]:
    """Return each mask's summary, or the error that reading it gave."""

    def summarise(some: Sequence[Annotation]) -> Iterator[bytes]:
        for values in map(read_mask, some):
            yield json.dumps([values.shape, list(count_values(values).items())[:_MOST_VALUES]]).encode()

    def unpack(packed: bytes) -> MaskSummary:
        (height, width), counts = json.loads(packed)
        return MaskSummary((height, width), dict(counts))

    found = _cached(masks, values_digest, summarise, "Reading masks")
    return [unpack(each) if isinstance(each, bytes) else each for each in found]


def survey_frames(records: Sequence[Record]) -> list[FrameSummary | UserError]:
    """Return each frame's summary, or the error that reading it gave."""

    def summarise(some: Sequence[Record]) -> Iterator[bytes]:
        reduced = None if any(record.crop for record in some) else _LEAST_SHAPE
        for record, frame in zip(some, read_frames(some, at_least=reduced), strict=True):
            shape = frame.shape[1:] if is_video(record.image) else image_shape(record.image)
            signatures, flat = describe_frame(frame, field_of(record, frame) if record.crop else None)
            yield np.array([*shape, flat], "<i4").tobytes() + signatures.tobytes()

    def unpack(packed: bytes) -> FrameSummary:
        height, width, flat = np.frombuffer(packed, "<i4", 3).tolist()
        return FrameSummary((height, width), np.frombuffer(packed, np.int8, offset=12).reshape(-1, LENGTH), bool(flat))

    found = _cached(records, lambda r: digest(file_digest(r.image), r.frame, r.crop), summarise, "Reading frames")
    return [unpack(each) if isinstance(each, bytes) else each for each in found]


def _cached[T](
    items: Sequence[T], key: Callable[[T], str], summarise: Callable[[Sequence[T]], Iterator[bytes]], title: str
) -> list[bytes | UserError]:
    """Look each item up by its `key`. `summarise` gets the missing ones in runs, so a video's frames share a pass."""

    def batch(start: int) -> tuple[list[bytes | UserError], list[tuple[str, bytes]]]:
        some = items[start : start + _BATCH]
        keys = _past_errors(some, lambda rest: map(key, rest))
        asked = [found for found in keys if isinstance(found, str)]
        with _database() as database:
            known = dict(database.execute(f"SELECT * FROM cache WHERE key IN ({','.join('?' * len(asked))})", asked))
        new = {k: item for k, item in zip(keys, some, strict=True) if isinstance(k, str) and k not in known}
        known.update(zip(new, _past_errors(list(new.values()), summarise), strict=True))
        rows = [(k, known[k]) for k in new if isinstance(known[k], bytes)]
        return [known[k] if isinstance(k, str) else k for k in keys], rows

    with _database() as database:
        database.execute("CREATE TABLE IF NOT EXISTS cache (key TEXT UNIQUE, summary BLOB)")
    results: list[bytes | UserError] = []
    unsaved: list[tuple[str, bytes]] = []
    starts = range(0, len(items), _BATCH)
    with closing(in_threads(batch, starts, READERS)) as batches:
        for found, rows in track(batches, title, len(starts)):
            results += found
            unsaved += rows
            if unsaved and (len(unsaved) >= _SAVED_EVERY or len(results) == len(items)):
                with _database() as database:
                    database.executemany("INSERT OR REPLACE INTO cache VALUES (?, ?)", unsaved)
                    database.execute(
                        "DELETE FROM cache WHERE rowid <= (SELECT max(rowid) FROM cache) - ?", [_MOST_ROWS]
                    )
                unsaved = []
    return results


def _past_errors[T, R](items: Sequence[T], work: Callable[[Sequence[T]], Iterator[R]]) -> list[R | UserError]:
    """Return `work`'s results, with an error in place of each item that cannot be read."""
    results: list[R | UserError] = []
    while len(results) < len(items):
        try:
            for result in work(items[len(results) :]):
                results.append(result)
        except (UserError, OSError) as error:
            results.append(UserError(explain(error) or str(error)))
    return results[: len(items)]


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    path = cache_folder("checks") / _FILE
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database, database:
            yield database
    except sqlite3.Error as error:
        raise UserError(f"{path} cannot be used ({error}). Delete it, and check the free space there.") from error
