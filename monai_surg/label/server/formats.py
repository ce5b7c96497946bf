"""Masks in the formats that MONAI Label's clients ask for and send."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import Any

import cv2
import numpy as np
import SimpleITK as sitk
from fastapi import UploadFile
from PIL import ExifTags, Image

from monai_surg.data.catalogue import BACKGROUND, Annotation, Record, class_key
from monai_surg.data.hashing import file_digest
from monai_surg.data.masks import count_values, read_mask, show_values
from monai_surg.data.options import ReadOptions
from monai_surg.data.reading.layout import Reading
from monai_surg.data.reading.mask_values import name_values
from monai_surg.errors import UserError, refuse
from monai_surg.media.images import IGNORE, IMAGE_SUFFIXES, image_shape, name_below, read_values, suffix_of, write_image
from monai_surg.media.medical import read_header

VOLUME_SUFFIXES = (".nii.gz", ".nii", ".nrrd", ".mha")
RASTER_SUFFIXES = (".png", ".tif", ".tiff", ".bmp", *VOLUME_SUFFIXES)
_TOLERANCES = (2.0, 1.0, 0.7)  # pixels
_LEAST_IOU = 0.993
_HEADERS = (".nrrd", ".nhdr", ".mha", ".mhd")
_PIXELS_ELSEWHERE = re.compile(rb"data ?file(?! = LOCAL\r?\n)", re.IGNORECASE)


def encode_mask(mask: np.ndarray, suffix: object, frame: Path) -> bytes:
    """An (H, W) mask as a file's content. A volume is (W, H, 1), and lies on `frame` as 3D Slicer opens that."""
    if suffix not in RASTER_SUFFIXES:
        raise UserError(f"A mask cannot be sent as '{suffix}'. Set result_extension to {', '.join(RASTER_SUFFIXES)}.")
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, f"mask{suffix}")
        if suffix in VOLUME_SUFFIXES:
            sitk.WriteImage(_volume(mask, frame), path, True, 1)
        else:
            write_image(path, mask)
        return path.read_bytes()


def download_name(frame: Path) -> str:
    """The name under which a client saves a frame. It has a word of letters that depends on the content.

    3D Slicer opens files whose names differ only in a number as one stack, and reuses a download of the same name.
    """
    word = file_digest(frame)[:12].translate(str.maketrans("0123456789", "ghijklmnop"))
    return f"{name_below(frame, frame.parent)}_{word}{suffix_of(frame)}"


def require_upright(frame: Path) -> None:
    """Refuse a frame that an EXIF tag turns. ITK ignores the tag, so a volume would lie the wrong way on it."""
    if frame.suffix.lower() in (".jpg", ".jpeg"):
        with Image.open(frame) as image:
            if image.getexif().get(ExifTags.Base.Orientation, 1) > 1:
                raise UserError(f"{frame.name} is turned by a tag that 3D Slicer ignores. Add it with label-import.")


def _volume(mask: np.ndarray, frame: Path) -> sitk.Image:
    require_upright(frame)
    volume = sitk.GetImageFromArray(mask[None])
    if frame.suffix.lower() != ".png":  # ITK takes the others' dots per inch as their spacing
        reader = sitk.ImageFileReader()
        reader.SetFileName(os.fspath(frame))
        with suppress(RuntimeError):  # what ITK cannot open, 3D Slicer is not showing
            reader.ReadImageInformation()
            volume.SetSpacing((*reader.GetSpacing()[:2], 1))
    return volume


def polygons(mask: np.ndarray, classes: Sequence[str]) -> dict[str, Any]:
    """The outer outlines of each class as MONAI Label's CVAT function reads them. A polygon has no holes."""
    elements = []
    for value, name in enumerate(classes, 1):
        outlines, _ = cv2.findContours((mask == value).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        if contours := [_simplify(outline)[:, 0].tolist() for outline in outlines if len(outline) >= 3]:
            elements.append({"label": name, "contours": contours})
    return {"annotations": [{"annotation": {"elements": elements}}]}


def _simplify(outline: np.ndarray) -> np.ndarray:
    """Leave as few points to drag as keep the region that the outline fills."""
    left, top, width, height = cv2.boundingRect(outline)

    def filled(points: np.ndarray) -> np.ndarray:
        return cv2.fillPoly(np.zeros((height, width), np.uint8), [points], (1,), offset=(-left, -top))

    exact = filled(outline)
    allowed = (1 - _LEAST_IOU) * np.count_nonzero(exact)
    for tolerance in _TOLERANCES:
        fewer = cv2.approxPolyDP(outline, tolerance, True)
        if len(fewer) >= 3 and np.count_nonzero(filled(fewer) != exact) <= allowed:
            return fewer
    return outline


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


@contextmanager
def uploaded(upload: UploadFile, what: str) -> Iterator[Path]:
    """Yield a private copy of what a client sent. An error about that file calls it `what`."""
    suffix = suffix_of(PurePath(upload.filename or ""))
    content = upload.file.read()
    if suffix in _HEADERS and _PIXELS_ELSEWHERE.search(content):
        raise UserError(f"{what} names another file for its pixels. Send one .nrrd or .mha that holds them.")
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, f"upload{suffix if suffix in IMAGE_SUFFIXES else ''}")
        path.write_bytes(content)
        try:
            yield path
        except UserError as error:
            if str(path) in str(error):
                raise UserError(str(error).replace(str(path), what, 1).replace(str(path), "it")) from error
            raise
