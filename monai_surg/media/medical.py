"""NIfTI through nibabel, and NRRD, MHA and DICOM through SimpleITK, as stacks of upright frames."""

import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from monai_surg.errors import UserError
from monai_surg.media.limits import MAX_STACK_BYTES, require_frame_size

_ITK_READERS = {".nrrd": "Nrrd", ".nhdr": "Nrrd", ".mha": "Meta", ".mhd": "Meta", ".dcm": "GDCM", ".dicom": "GDCM"}
MEDICAL_SUFFIXES = frozenset({".nii", ".nii.gz", *_ITK_READERS})

_lock = threading.RLock()  # threads share one decoded stack


class Header(NamedTuple):
    """The size and orientation of a medical file.

    Attributes:
        frames: the number of frames.
        shape: a frame's (H, W).
        axes: the stored axes that run along the frames, the rows and the columns.
        flipped: whether each of those runs backwards.
        fields: the text of a NRRD header, where 3D Slicer names its segments.
    """

    frames: int
    shape: tuple[int, int]
    axes: tuple[int, ...]
    flipped: tuple[bool, ...]
    fields: dict[str, str]


def read_header(path: Path) -> Header:
    """Read a file's header alone."""
    with _reading(path):
        return _header(path, path.stat().st_ctime_ns)


def read_stack(path: Path) -> np.ndarray:
    """Return a read-only (frames, H, W, channels) array in the file's own type."""
    with _reading(path):
        return _stack(path, path.stat().st_ctime_ns)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    from nibabel.filebasedimages import ImageFileError
    from nibabel.spatialimages import HeaderDataError

    try:
        with _lock:
            yield
    except (OSError, EOFError, ValueError, RuntimeError, zlib.error, ImageFileError, HeaderDataError) as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise UserError(f"{path} cannot be read as a medical image ({cause}). Save it again or remove it.") from error


def _open(path: Path) -> Any:
    if path.suffix.lower() not in _ITK_READERS:
        import nibabel

        return nibabel.load(path, mmap=False)
    import SimpleITK  # unlike `itk`, it never changes the working directory

    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO(f"{_ITK_READERS[path.suffix.lower()]}ImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


@lru_cache(maxsize=1024)
def _header(path: Path, _changed: int) -> Header:
    file, fields = _open(path), {}
    lps = np.eye(4)
    if path.suffix.lower() in _ITK_READERS:
        import SimpleITK

        sizes = list(file.GetSize())
        voxel = SimpleITK.Image([1, 1], file.GetPixelID(), file.GetNumberOfComponents())
        size = np.prod(sizes, dtype=float) * SimpleITK.GetArrayViewFromImage(voxel).nbytes
        if any(extra > 1 for extra in sizes[3:]):
            raise ValueError("it has more than three dimensions")
        if _ITK_READERS[path.suffix.lower()] != "GDCM":  # a DICOM frame is shown as it is stored
            count = min(len(sizes), 3)
            steps = np.reshape(file.GetDirection(), (len(sizes), -1)) * file.GetSpacing()
            lps[:count, :count], lps[:count, 3] = steps[:count, :count], file.GetOrigin()[:count]
            fields = {key: file.GetMetaData(key) for key in file.GetMetaDataKeys() if key.startswith("Segment")}
    else:
        sizes = _spatial(file.shape)
        size = np.prod(file.shape, dtype=float) * file.get_data_dtype().itemsize
        lps = np.diag([-1, -1, 1, 1]) @ file.affine
    sizes = [*sizes, 1, 1][:3]
    axes, flipped = _orientation(sizes, lps)
    frames, height, width = (sizes[axis] for axis in axes)
    require_frame_size(path, height, width)
    if size > MAX_STACK_BYTES:
        raise UserError(f"{path} unpacks to over {MAX_STACK_BYTES >> 30} GiB. Save it as a video, or in parts.")
    return Header(frames, (height, width), axes, flipped, fields)


def _spatial(shape: tuple[int, ...]) -> list[int]:
    """Tools built on nibabel save a colour frame as (W, H, 3)."""
    return list(shape[:2] if shape[2:] == (3,) else shape[:3])


def _orientation(sizes: list[int], lps: np.ndarray) -> tuple[tuple[int, ...], tuple[bool, ...]]:
    """Slicer and ITK-SNAP lay a frame's columns along L and its rows along P, from the origin.

    An axis that points the other way is a real flip if it starts at the frame's far edge, as after reorienting.
    If it starts at zero, its writer merely left the affine at the identity, and the voxels are in the frame's order.
    """
    along = np.abs(lps[:3, :3]).argmax(axis=0).tolist()
    axes = (along.index(2), along.index(1), along.index(0)) if sorted(along) == [0, 1, 2] else (2, 1, 0)
    if 1 in (sizes[axes[1]], sizes[axes[2]]):  # one coronal or sagittal slice
        rest = sorted(range(3), key=lambda axis: (sizes[axis] > 1, -axis))
        return tuple(rest), (False,) * 3
    steps = [(lps[world, axis], lps[world, 3], sizes[axis]) for world, axis in zip((2, 1, 0), axes, strict=True)]
    return axes, tuple(bool(step < 0 and abs(origin / step + size - 1) < 0.5) for step, origin, size in steps)


@lru_cache(maxsize=2)
def _stack(path: Path, changed: int) -> np.ndarray:
    header, file = _header(path, changed), _open(path)
    if path.suffix.lower() in _ITK_READERS:
        import SimpleITK

        image = file.Execute()
        voxels = SimpleITK.GetArrayFromImage(image).reshape(*[*image.GetSize(), 1][2::-1], -1).transpose(2, 1, 0, 3)
    else:
        voxels = np.asarray(file.dataobj)
        if voxels.dtype.names:
            voxels = np.stack([voxels[name] for name in voxels.dtype.names], axis=-1)
        voxels = voxels.reshape(*[*_spatial(file.shape), 1, 1][:3], -1)
    stack = np.flip(voxels.transpose(*header.axes, 3), tuple(np.flatnonzero(header.flipped)))
    stack.flags.writeable = False
    return stack
