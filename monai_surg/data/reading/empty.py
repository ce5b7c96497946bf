"""Empty masks, in exports that write one for every frame whether or not anybody looked at it."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from monai_surg.data.catalogue import BACKGROUND, Annotation, Record
from monai_surg.data.options import how_to_set
from monai_surg.data.reading.source import Reading
from monai_surg.data.survey import MaskSummary, survey_masks


def settle_empty_masks(records: Sequence[Record], root: Path, reading: Reading) -> list[Record]:
    """Drop empty masks if they mean "not annotated". Ask where an export leaves that open."""
    choice = reading.options.empty_masks
    if choice == "absent":
        return list(records)
    doubtful = [(record, record.mask) for record in records if record.mask and (choice or _written_anyway(record.mask))]
    empty = {
        record.name: record
        for (record, mask), facts in zip(doubtful, survey_masks([mask for _, mask in doubtful]), strict=True)
        if isinstance(facts, MaskSummary) and all(mask.values.get(value) == BACKGROUND for value in facts.counts)
    }
    if empty and not choice:
        reading.problems.append(
            f"{len(empty)} of the {len(doubtful)} masks in {root} are empty, first that of "
            f"{next(iter(empty.values())).where}. Set {how_to_set('empty_masks', 'absent')} if those frames show none "
            f"of the classes, or {how_to_set('empty_masks', 'unlabelled')} if they were not annotated."
        )
        return list(records)
    return [replace(record, mask=None) if record.name in empty else record for record in records]


def _written_anyway(mask: Annotation) -> bool:
    """CVAT, COCO and Supervisely exports, and the slices of a stack."""
    in_stack = mask.detail.isdecimal() or (mask.kind == "segments" and json.loads(mask.detail)["index"] is not None)
    return in_stack or mask.kind in ("coco", "supervisely") or "SegmentationClass" in mask.path.parts
