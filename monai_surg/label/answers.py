"""A predicted mask in the forms that clients ask for."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import SimpleITK as sitk
from PIL import ExifTags, Image

from monai_surg.errors import UserError
from monai_surg.media.images import write_image

VOLUME_SUFFIXES = (".nii.gz", ".nii", ".nrrd", ".mha")
RASTER_SUFFIXES = (".png", ".tif", ".tiff", ".bmp", *VOLUME_SUFFIXES)
_TOLERANCES = (2.0, 1.0, 0.7)  # pixels
_LEAST_IOU = 0.993


def write_mask(mask: np.ndarray, suffix: object, frame: Path) -> Path:
    """Write an (H, W) mask to a temporary file. A volume is (W, H, 1), and lies on `frame` as 3D Slicer opens that."""
    if suffix not in RASTER_SUFFIXES:
        raise UserError(f"A mask cannot be sent as '{suffix}'. Set result_extension to {', '.join(RASTER_SUFFIXES)}.")
    volume = _volume(mask, frame) if suffix in VOLUME_SUFFIXES else None
    handle, name = tempfile.mkstemp(str(suffix))
    os.close(handle)
    if volume is None:
        write_image(Path(name), mask)
    else:
        sitk.WriteImage(volume, name, True, 1)
    return Path(name)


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


def polygons(mask: np.ndarray, classes: tuple[str, ...]) -> dict[str, Any]:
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
