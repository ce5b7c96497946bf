"""Pairing mask files with stills by name, and with frames of videos and stacks by number."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from monai_surg.data.catalogue import Annotation, Record, Values, classes_of
from monai_surg.data.frames import frame_count, is_video, sample_frames
from monai_surg.data.options import how_to_set
from monai_surg.data.patients.names import split_folder
from monai_surg.data.reading.layout import Reading
from monai_surg.errors import collecting, some_of
from monai_surg.media.images import name_below

MASK_ENDING = re.compile(r"([ _.-](masks?|seg|segmentation|labels?|gt)|\.(png|jpe?g|bmp|tiff?))+$", re.IGNORECASE)
_COPY = re.compile(r"( ?\(\d+\)| - Copy( \(\d+\))?| copy( \d+)?)$")
_NUMBERED = re.compile(r"(.*?)[/_ .-]+(?:(?:frame|mask|image|img)[_ -]?)?(\d+)", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"(.*)/[^/]*?(\d+)")
_START_OF_VIDEO = 0.21  # where masks numbered by sample end, at up to 5 samples in 25 frames

Files = dict[str, Path]


def by_name(paths: Iterable[Path], folder: Path, reading: Reading, prefix: str = "") -> Files:
    """Name files by their paths below `folder`. Copies like `frame (1).png` are passed over, or reported."""
    files: Files = {}
    twins = []
    for path in paths:
        if (first := files.setdefault(prefix + name_below(path, folder), path)) is not path:
            twins.append((path, first))
    for name in [name for name in files if (original := _COPY.sub("", name)) != name and original in files]:
        twins.append((files.pop(name), files.get(_COPY.sub("", name), folder)))
    copies = []
    reading.mark_read(*(path for path, _ in twins))
    for path, first in twins:
        if filecmp.cmp(path, first, shallow=False):
            copies.append(path)
        else:
            reading.problems.append(f"{path} is a duplicate of {first.name} in name, but differs. Keep one of them.")
    if copies:
        reading.notes.append(f"Passed over as duplicates: {some_of(copies)}.")
    return files


def pair(images: Files, masks: Files, reading: Reading) -> list[Record]:
    """Return a record for every still, for every frame with a mask, and for one frame a second of each video or stack.

    The masks' values have no names yet. The records have no patients.
    """
    known = {name.casefold(): name for name in images} | {name: name for name in images}
    found: dict[str, dict[int | None, Path]] = defaultdict(dict)
    for name, path in masks.items():
        place = _place(name, known)
        reading.mark_read(path)
        if place is None or (place[1] is not None and not _has_frames(images[place[0]], reading)):
            reading.problems.append(f"{path} has no image of the same name. Add the image, or remove the mask.")
        elif (other := found[place[0]].setdefault(place[1], path)) is not path:
            reading.problems.append(f"{path} and {other.name} are masks of the same frame. Keep one of them.")
    records = []
    for name, image in images.items():
        reading.mark_read(image)
        with collecting(reading.problems):
            if (count := frame_count(image)) is None:
                mask = Annotation(found[name][None], {}, ()) if None in found[name] else None
                records.append(Record(name, "", image, mask=mask, split=split_folder(name)))
                continue
            numbered = _number_masks(image, count, found[name], reading)
            records += [
                Record(f"{name}/{index:06d}", "", image, index, numbered.get(index), split_folder(name))
                for index in sorted({*numbered, *(sample_frames(image, 1) or ())})
            ]
    return records


def _place(name: str, known: dict[str, str]) -> tuple[str, int | None] | None:
    """Return the image that a mask's name points to, and the frame number in it."""
    bare = MASK_ENDING.sub("", name)
    for spelling in (name, bare, name.casefold(), bare.casefold()):
        if spelling in known:
            return known[spelling], None
    for pattern in (_NUMBERED, _LAST_NUMBER):
        if (match := pattern.fullmatch(bare)) and (image := known.get(match[1]) or known.get(match[1].casefold())):
            return image, int(match[2])
    return None


def _has_frames(image: Path, reading: Reading) -> bool:
    with collecting(reading.problems):
        return is_video(image) or frame_count(image) is not None
    return False


def frame_index(number: int, image: Path, count: int, where: object, reading: Reading) -> int | None:
    """Turn a frame's number as the user counts it into an index, or report that there is no such frame."""
    first = int(reading.options.first_frame or 0)
    if first <= number < count + first:
        return number - first
    reading.problems.append(
        f"{where} is for frame {number}, but {image} has frames {first} to {count + first - 1}. "
        f"Remove it, or set {how_to_set('first_frame', str(1 - first))} if the masks count from {1 - first}."
    )
    return None


def _number_masks(image: Path, count: int, masks: dict[int | None, Path], reading: Reading) -> dict[int, Annotation]:
    numbered = {}
    rate = reading.options.mask_rate
    samples = (rate and sample_frames(image, rate)) or range(count)
    numbers = [number for number in masks if number is not None]
    if not rate and len(numbers) > 1 and max(numbers) <= count * _START_OF_VIDEO:
        reading.notes.append(
            f"The {len(numbers)} masks of {image} all lie in the first {max(numbers) + 1} of its {count} frames. If "
            f"they are numbered by sample and not by frame, give their rate, as in {how_to_set('mask_rate', '1')}"
            + (f", with {how_to_set('first_frame', '1')} if the first is 1." if min(numbers) else ".")
        )
    for number, path in masks.items():
        if number is not None:
            if (index := frame_index(number, image, len(samples), path, reading)) is not None:
                numbered[samples[index]] = Annotation(path, {}, ())
        elif (slices := frame_count(path) or 1) == count:
            numbered |= {index: Annotation(path, {}, (), detail=str(index)) for index in range(count)}
        else:
            reading.problems.append(
                f"{path} holds {slices} mask(s) and {image} has {count} frames. Save one mask for every frame in it, "
                f"or put masks named by frame number in a folder called {path.name.partition('.')[0]}."
            )
    return numbered


def with_values(records: Iterable[Record], values: Values, kind: str = "values") -> list[Record]:
    """Give every mask the one table of values that its layout lays down."""
    covers = classes_of(values.values())
    return [
        replace(record, mask=Annotation(record.mask.path, values, covers, kind, record.mask.detail))
        if record.mask
        else record
        for record in records
    ]
