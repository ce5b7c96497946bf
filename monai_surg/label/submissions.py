"""Checking a label that a client sends, and numbering it as the studies do."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from monai_surg.data.catalogue import BACKGROUND, Annotation, Record, class_key
from monai_surg.data.masks import count_values, read_mask, show_values
from monai_surg.data.options import ReadOptions
from monai_surg.data.reading.layout import Reading
from monai_surg.data.reading.mask_values import name_values
from monai_surg.errors import UserError, refuse
from monai_surg.label.answers import VOLUME_SUFFIXES, require_upright
from monai_surg.media.images import IGNORE, image_shape, read_values, suffix_of
from monai_surg.media.medical import read_header


def read_submission(
    upload: Path, frame: Path, params: Mapping[str, Any], classes: Mapping[str, int], proposed: Sequence[str] = ()
) -> np.ndarray:
    """Return the (H, W) label in `upload` with the values of `classes`, or say why it cannot be accepted.

    Args:
        params: what came with it. `label_info` or `label_names` names its values; otherwise `classes` does.
        proposed: the served model's classes, whose numbering a corrected proposal would still have.
    """
    segments = _segments(upload, frame, classes)
    values = read_mask(segments) if segments else read_values(upload)
    height, width = image_shape(frame)
    if values.shape != (height, width):
        raise UserError(
            f"The label is {values.shape[1]}x{values.shape[0]} but its frame is {width}x{height}. "
            "Save it at the frame's size, the same way up."
        )
    if suffix_of(upload) in VOLUME_SUFFIXES:
        require_upright(frame)
    present = count_values(values).keys() - {0}
    names = segments.values if segments else _stated_names(params, present) or _own_names(present, classes, proposed)
    if present == {IGNORE} and IGNORE not in names:
        if len(classes) > 1:
            raise UserError(f"The label holds only 0 and 255, which could be any class. Use {dict(classes)}.")
        names = {IGNORE: next(iter(classes))}
    if unnamed := sorted(present - names.keys() - {IGNORE}):
        raise UserError(
            f"The label holds values that name no class: {show_values(unnamed)}. "
            f"Save it without loss, using {dict(classes)}."
        )
    known = {class_key(name): value for name, value in {BACKGROUND: 0, **classes}.items()}
    labels = np.zeros(values.shape, np.uint8)
    for value in present:
        if (name := names.get(value)) and class_key(name) not in known:
            raise UserError(
                f"The label has a segment '{name}', and the studies' classes are {', '.join(classes)}. "
                "Move its pixels to those, or delete it."
            )
        labels[values == value] = known[class_key(name)] if name else IGNORE
    return labels


def _segments(upload: Path, frame: Path, classes: Mapping[str, int]) -> Annotation | None:
    """3D Slicer's .seg.nrrd names its own segments, and its values do not follow `label_info`."""
    if suffix_of(upload) != ".nrrd" or "Segment0_Name" not in read_header(upload).fields:
        return None
    reading, record = Reading(ReadOptions.parse({})), Record("", "", frame, mask=Annotation(upload, {}, ()))
    records, _ = name_values([record], {value: name for name, value in classes.items()}, upload, reading)
    refuse(reading.problems)
    return records[0].mask


def _stated_names(params: Mapping[str, Any], present: set[int]) -> dict[int, str]:
    try:
        pairs = [(int(item["idx"]), str(item["name"])) for item in params.get("label_info") or ()]
        pairs = pairs or [(int(value), str(name)) for name, value in (params.get("label_names") or {}).items()]
    except (TypeError, KeyError, ValueError, AttributeError) as error:
        raise UserError(
            'The label\'s names cannot be read. Send "label_info": [{"name": "liver", "idx": 1}].'
        ) from error
    stated = dict(pairs)
    if len(stated) < len(pairs):
        raise UserError("label_info gives one value to two segments. Give each its own.")
    # 3D Slicer counts a segment named background in `idx`, but leaves it out when it numbers the pixels.
    counted = dict(enumerate(stated.values(), 1))
    from_slicer = params.get("label_info") and pairs == sorted(pairs) and pairs[0][0] > 0 and present <= counted.keys()
    if from_slicer and any(stated.get(value) != counted[value] for value in present):
        if present <= stated.keys():
            raise UserError(
                "label_info skips a value, so the label can be read in two ways. In 3D Slicer, delete the segment "
                "named background. From a script, send label_names."
            )
        return counted
    return stated


def _own_names(present: set[int], classes: Mapping[str, int], proposed: Sequence[str]) -> dict[int, str]:
    own, model = {value: name for name, value in classes.items()}, dict(enumerate(proposed, 1))
    if present <= model.keys():
        for value in present:
            if class_key(model[value]) != class_key(own.get(value, model[value])):
                raise UserError(
                    f"Value {value} is {own[value]} in classes.json but {model[value]} in the model's proposals. "
                    f'Say which with "label_info": [{{"name": "{own[value]}", "idx": {value}}}].'
                )
        return model
    return own
