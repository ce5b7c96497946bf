"""Steps for the masks of every layout once it is read: empty ones, added classes, and anamorphic video."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from monai_surg.data.catalogue import BACKGROUND, Annotation, Catalogue, Record, classes_of
from monai_surg.data.frames import frame_shape, is_video, sample_frames
from monai_surg.data.options import how_to_set
from monai_surg.data.reading.layout import Reading, named
from monai_surg.data.reading.mask_values import held_values, listed_classes
from monai_surg.data.survey import MaskSummary, survey_masks
from monai_surg.errors import collecting
from monai_surg.media.video_index import stored_shape


def settle_empty_masks(records: Sequence[Record], root: Path, reading: Reading, *, every_frame: bool) -> list[Record]:
    """Drop empty masks if they mean "not annotated". Ask where `every_frame` has a mask anyway, as in a stack."""
    choice = reading.options.empty_masks
    if choice == "absent":
        return list(records)
    doubtful = [(r, r.mask) for r in records if r.mask and (choice or every_frame or _is_slice(r.mask))]
    empty = {
        record.name: record
        for (record, mask), held in zip(doubtful, held_values([mask for _, mask in doubtful]), strict=True)
        if held and all(mask.values.get(value) == BACKGROUND for value in held)
    }
    if empty and not choice:
        reading.problems.append(
            f"{len(empty)} of the {len(doubtful)} masks in {root} are empty, first that of "
            f"{next(iter(empty.values())).where}. Set {how_to_set('empty_masks', 'absent')} if those frames show none "
            f"of the classes, or {how_to_set('empty_masks', 'unlabelled')} if they were not annotated."
        )
    videos = {record.image for record in empty.values() if is_video(record.image)}
    sampled = {video: set(sample_frames(video, 1) or ()) for video in videos}
    dropped = {name for name, r in empty.items() if r.image in sampled and r.frame not in sampled[r.image]}
    if dropped:
        reading.notes.append(
            f"{root}: of the videos' frames without masks, one a second is kept, and {len(dropped)} are not."
        )
    return [replace(r, mask=None) if r.name in empty else r for r in records if r.name not in dropped]


def _is_slice(mask: Annotation) -> bool:
    return mask.detail.isdecimal() or (mask.kind == "segments" and json.loads(mask.detail)["index"] is not None)


def with_added_classes(catalogue: Catalogue, home: Path, reading: Reading) -> Catalogue:
    """Name, from `classes.json`, the values that masks hold and that their layout's own list lacks."""
    reading.mark_read(*named(home, "classes.json"))
    masks = [r.mask for r in catalogue.records if r.mask and r.mask.kind in ("values", "colours")]
    listed = listed_classes(home) if masks and named(home, "classes.json") else None
    masks = [mask for mask in masks if listed and not listed.keys() <= mask.values.keys()]
    lacking = set().union(*(held - m.values.keys() for m, held in zip(masks, held_values(masks), strict=True)))
    if not (added := {value: name for value, name in (listed or {}).items() if value in lacking}):
        return catalogue

    def extend(mask: Annotation) -> Annotation:
        return replace(mask, values={**added, **mask.values}, covers=classes_of([*mask.covers, *added.values()]))

    records = tuple(replace(r, mask=extend(r.mask)) if r.mask else r for r in catalogue.records)
    return replace(catalogue, records=records, classes=classes_of([*catalogue.classes, *added.values()]))


def fit_anamorphic(records: Sequence[Record], reading: Reading) -> list[Record]:
    """Stretch masks that have an anamorphic video's stored size, as CVAT's do, to the size at which it is shown."""
    videos = defaultdict(list)
    for record in records:
        if record.mask and record.frame is not None:
            videos[record.image].append((record, record.mask))
    stretched = {}
    for video, pairs in videos.items():
        with collecting(reading.problems):
            if not (is_video(video) and (stored := stored_shape(video))):
                continue
            shown = frame_shape(pairs[0][0])
            stored = stored if shown[0] == stored[0] else stored[::-1]  # it may be turned as well
            for (record, mask), summary in zip(pairs, survey_masks([mask for _, mask in pairs]), strict=True):
                if isinstance(summary, MaskSummary) and summary.shape == stored != shown:
                    detail = json.dumps({"kind": mask.kind, "detail": mask.detail, "shape": shown})
                    stretched[record.name] = replace(record, mask=replace(mask, kind="stretched", detail=detail))
                    reading.notes.append(
                        f"{video} is stored at {stored[1]}x{stored[0]} and shown at {shown[1]}x{shown[0]}. "
                        "Its masks of the stored size are stretched with it."
                    )
    return [stretched.get(record.name, record) for record in records]
