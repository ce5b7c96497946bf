"""Reading and writing still images. Frames are (3, H, W) RGB uint8, as views of (H, W, 3) memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from monai_surg.errors import UserError

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp"})


def list_files(folder: Path, suffixes: frozenset[str]) -> list[Path]:
    """Return the files below `folder` that have one of `suffixes`, sorted, without hidden files."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in suffixes and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


@contextmanager
def _open(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            ImageOps.exif_transpose(image, in_place=True)
            yield image
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"{path} cannot be read as an image ({error}). Replace it or remove it.") from error


def read_image(path: Path) -> np.ndarray:
    """Return a frame as (3, H, W) RGB uint8, the way up that a viewer shows it."""
    with _open(path) as image:
        return np.array(image.convert("RGB")).transpose(2, 0, 1)


def read_values(path: Path) -> np.ndarray:
    """Return a mask's pixel values as (H, W). A palette image gives its indices."""
    with _open(path) as image:
        return np.array(image.getchannel(0))


def write_image(path: Path, pixels: np.ndarray) -> None:
    """Write a (3, H, W) frame or an (H, W) map."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.transpose(1, 2, 0) if pixels.ndim == 3 else pixels).save(path, compress_level=1, quality=90)
