"""Reading and writing still images. Frames are (3, H, W) RGB uint8, as views of (H, W, 3) memory."""

import io
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path, PurePath

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from monai_surg.errors import UserError
from monai_surg.media.limits import MAX_STACK_BYTES, require_frame_size
from monai_surg.media.medical import MEDICAL_SUFFIXES, read_header, read_stack

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp"}) | MEDICAL_SUFFIXES
IGNORE = 255
"""In a label map, 0 is the background, i + 1 is the i-th class asked for, and this value is not annotated."""
COLOUR = 1 << 24
"""A mask's colour is the pixel value `COLOUR + 0xRRGGBB`, so that it is never mistaken for a number."""

_PAGED_SUFFIXES = (".tif", ".tiff", ".webp")
_page_lock = threading.Lock()
_BLACK, _WHITE = (0, 0, 0), (255, 255, 255)
_RANGE_SAMPLES = 24  # frames of a recording from which its bit depth is found


def suffix_of(path: PurePath) -> str:
    """The suffix in lower case, with `.nii.gz` as one."""
    name = path.name.lower()
    return ".nii.gz" if name.endswith(".nii.gz") else name[name.rfind(".") :] if "." in name else ""


def name_below(path: Path, folder: Path) -> str:
    """A file's path from a folder that holds it, without its suffix."""
    name = "/".join(path.parts[len(folder.parts) :])
    return name[: len(name) - len(suffix_of(path))]


def is_hidden(name: str) -> bool:
    """Whether an operating system or a file server made this file or folder for itself."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def list_files(folder: Path, suffixes: frozenset[str]) -> list[Path]:
    """Return the files below `folder` that have one of `suffixes`, sorted, without hidden files. Links are followed."""
    return list(map(Path, walk_files(folder, suffixes)))


def walk_files(folder: Path, suffixes: frozenset[str] | None = None) -> Iterator[str]:
    """Yield what `list_files` returns, or all files, as text and one at a time."""
    return _walk(os.fspath(folder), ("",) if suffixes is None else tuple(suffixes), ()) if folder.is_dir() else iter(())


def _walk(folder: str, suffixes: tuple[str, ...], above: tuple[str, ...]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in above:
        return
    with os.scandir(folder) as entries:
        found = sorted((entry.name, entry.path, entry.is_dir()) for entry in entries if not is_hidden(entry.name))
    for name, path, is_folder in found:
        if is_folder:
            yield from _walk(path, suffixes, (*above, real))
        elif name.lower().endswith(suffixes):
            yield path


def stack_length(path: Path) -> int:
    """Return the number of frames in a medical file, or of pages in a TIFF or WebP. It is 1 for any other still."""
    if suffix_of(path) in MEDICAL_SUFFIXES:
        return read_header(path).frames
    return _count_pages(path, path.stat().st_ctime_ns) if suffix_of(path) in _PAGED_SUFFIXES and path.is_file() else 1


@lru_cache(maxsize=4096)
def _count_pages(path: Path, _changed: int) -> int:
    with _open(path) as image:
        if not getattr(image, "is_animated", False):
            return 1
        image.seek(1)
        is_thumbnail = getattr(image, "tag_v2", {}).get(ExifTags.Base.NewSubfileType, 0) & 1
        return 1 if is_thumbnail else getattr(image, "n_frames", 1)


def read_image(path: Path, index: int | None = None, *, at_least: tuple[int, int] | None = None) -> np.ndarray:
    """Return a frame as (3, H, W) RGB uint8, the way up that a viewer shows it.

    Frames of more than 8 bits are scaled by the range of their whole recording, never by their own.

    Args:
        path: an image file, or a medical file.
        index: the frame of a medical file, or the page of a TIFF, that holds several.
        at_least: an (H, W) that is enough. A JPEG is then decoded at a fraction of its size and of the cost.
    """
    pixels = _decode(path, index, at_least)
    if pixels.dtype != np.uint8:
        black, white = _recording_range(path)
        pixels = np.rint((pixels - black) * (255 / (white - black))).clip(0, 255)
    return np.require(pixels, np.uint8, ["C", "W"]).transpose(2, 0, 1)


def _decode(path: Path, index: int | None, at_least: tuple[int, int] | None = None) -> np.ndarray:
    """Return (H, W, 3) as uint8, or as float32 where the file is deeper."""
    if suffix_of(path) in MEDICAL_SUFFIXES:
        pixels = read_slice(path, index)
    else:
        with _open_frame(path, index) as image:
            if _has_deep_colour(image):  # Pillow would keep the high bytes alone
                flags, page = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH, index or 0
                _, deep = cv2.imdecodemulti(np.memmap(path, mode="r"), flags, None, (page, page + 1))
                if not deep:
                    raise OSError("it is damaged or cut short")
                return deep[0][..., ::-1].astype(np.float32, order="C")
            if at_least:
                image.draft("RGB", at_least[::-1])
            ImageOps.exif_transpose(image, in_place=True)
            kept = image.mode == "RGB" or image.mode[0] in "IF"
            pixels = np.atleast_3d(np.asarray(image if kept else image.convert("RGB")))
    pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., [0, 0, 0]]
    if pixels.dtype == np.uint8:
        return pixels
    return np.nan_to_num(pixels.astype(np.float32, order="C"), posinf=0, neginf=0)


def _recording_range(path: Path) -> tuple[float, float]:
    """Return the black and white levels of a stack, or of the stills that are numbered like `path` in its folder.

    White is that of the fewest of 8, 10, 12 or 16 bits that hold the recording, or 1 for fractions. A recording too
    dark to show its depth is taken for 12 bits, as most cameras give.
    """
    files = [path]
    if stack_length(path) == 1:
        files += _sample_stills(path.parent.absolute(), path.parent.stat().st_mtime_ns).get(_series(path), ())
    levels = []
    for file in files:
        with suppress(UserError, OSError):  # a damaged neighbour is reported when it is itself read
            levels += _levels(file, file.stat().st_ctime_ns)
    black = min(0, *levels)
    peak = max(levels) - black
    white = next((white for white in (1, 255, 1023, 4095, 65535) if peak <= white), peak)
    return black, black + (4095 if 1 < white < 4095 and peak < white * 2 / 3 else white)


def _series(path: Path) -> tuple[str, str]:
    """A still's name up to its last number, and its suffix."""
    return re.sub(r"\d*\D*$", "", name_below(path, path.parent)), suffix_of(path)


@lru_cache(maxsize=64)
def _sample_stills(folder: Path, _changed: int) -> dict[tuple[str, str], list[Path]]:
    series: dict[tuple[str, str], list[Path]] = {}
    for path in sorted(folder.iterdir()):
        if not is_hidden(path.name):
            series.setdefault(_series(path), []).append(path)
    return {key: paths[:: -(-len(paths) // _RANGE_SAMPLES)] for key, paths in series.items()}


@lru_cache(maxsize=4096)
def _levels(path: Path, _changed: int) -> list[float]:
    """Return the least and greatest values of some of a file's frames, without hot or dead pixels."""
    count = stack_length(path)
    frames = (cv2.medianBlur(_decode(path, index), 3) for index in range(0, count, -(-count // _RANGE_SAMPLES)))
    return [float(level) for frame in frames for level in (frame.min(), frame.max())]


def image_shape(path: Path) -> tuple[int, int]:
    """Return the (H, W) that `read_image` gives, from the header."""
    if suffix_of(path) in MEDICAL_SUFFIXES:
        return read_header(path).shape
    with _open(path) as image:
        # Asking a PNG for its EXIF would decode it, and Pillow states a TIFF's size already turned.
        turned = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return image.size if turned else (image.height, image.width)


def read_values(path: Path, index: int | None = None, *, colours: bool = False, indices: bool = True) -> np.ndarray:
    """Return a mask's (H, W) pixel values as integers, from any format.

    Three equal channels give their grey, and other colours give `COLOUR + 0xRRGGBB`.

    Args:
        path: an image file, or a medical file.
        index: the frame or page, in a file that holds several.
        colours: give every pixel as a colour.
        indices: a palette gives its indices, and not what it shows. One of only black and white gives 1 for white
            either way, as a 1-bit image does.
    """
    if suffix_of(path) in MEDICAL_SUFFIXES:
        return _as_values(path, read_slice(path, index), colours)
    with _open_frame(path, index, verify=True) as image:
        ImageOps.exif_transpose(image, in_place=True)
        palette = _palette(image)
        if not colours and _is_black_and_white(palette):
            pixels = np.isin(np.asarray(image), [place for place, colour in enumerate(palette) if colour == _WHITE])
        else:
            pixels = np.array(image.convert("RGB") if colours or (palette and not indices) else image)
    return _as_values(path, np.atleast_3d(pixels), colours)


def read_palette(path: Path) -> list[tuple[int, ...]]:
    """Return the (r, g, b) of each index where `read_values` gives a palette's indices, and otherwise nothing."""
    if suffix_of(path) in MEDICAL_SUFFIXES:
        return []
    with _open(path) as image:
        return [] if _is_black_and_white(palette := _palette(image)) else palette


def _is_black_and_white(palette: list[tuple[int, ...]]) -> bool:
    return _WHITE in palette and set(palette) <= {_BLACK, _WHITE}


def _palette(image: Image.Image) -> list[tuple[int, ...]]:
    levels = image.getpalette() if image.mode == "P" else None
    return list(zip(levels[::3], levels[1::3], levels[2::3], strict=True)) if levels else []


def read_slice(path: Path, index: int | None) -> np.ndarray:
    """Return one (H, W, channels) frame of a medical file, as stored."""
    _require_frame(path, index)
    return read_stack(path)[index or 0]


def _require_frame(path: Path, index: int | None) -> None:
    frames = stack_length(path)
    if index is None and frames > 1:
        raise UserError(f"{path} holds {frames} frames where one is expected. Save each in a file of its own.")
    if (index or 0) >= frames:
        raise UserError(f"{path} has frames 0 to {frames - 1}, and no frame {index}. Number masks from 0.")


def write_image(path: Path, pixels: np.ndarray) -> None:
    """Write a (3, H, W) frame or an (H, W) map."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.transpose(1, 2, 0) if pixels.ndim == 3 else pixels).save(path, compress_level=1, quality=90)


@contextmanager
def _open(path: Path, *, verify: bool = False) -> Iterator[Image.Image]:
    # Given a path, Pillow maps an uncompressed TIFF into memory, and scrambles one that is stored on its side.
    with _reading(path), path.open("rb") as file:
        image = Image.open(file)
        require_frame_size(path, image.height, image.width)
        if verify:  # decoding a PNG skips its checksums
            image.verify()
            image = Image.open(file, formats=[image.format or ""])
        yield image


@contextmanager
def _open_frame(path: Path, index: int | None, *, verify: bool = False) -> Iterator[Image.Image]:
    _require_frame(path, index)
    if stack_length(path) == 1:
        with _open(path, verify=verify) as image:
            if image.format == "PNG" and getattr(image, "is_animated", False):
                raise UserError(f"{path} is an animated PNG. Save each of its frames in a file of its own.")
            yield image
        return
    with _reading(path), _page_lock:
        pages = _pages(path, path.stat().st_ctime_ns)
        pages.seek(index or 0)
        require_frame_size(path, pages.height, pages.width)
        yield pages if _has_deep_colour(pages) else pages.copy()


@lru_cache(maxsize=2)
def _pages(path: Path, _changed: int) -> Image.Image:
    """Keep a file of pages open, since finding page n afresh means reading past all those before it."""
    if path.stat().st_size > MAX_STACK_BYTES:
        raise UserError(f"{path} is over {MAX_STACK_BYTES >> 30} GiB. Save it as a video, or in parts.")
    return Image.open(io.BytesIO(path.read_bytes()))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or str(error).partition(" <")[0]
        raise UserError(f"{path} cannot be read as an image ({cause}). Replace it or remove it.") from error


def _has_deep_colour(image: Image.Image) -> bool:
    return image.mode in ("RGB", "RGBA") and any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))


def _as_values(path: Path, pixels: np.ndarray, colours: bool) -> np.ndarray:
    if pixels.dtype != np.uint8:
        if not (np.array_equal(pixels, np.rint(pixels)) and pixels.min() >= 0 and pixels.max() < COLOUR):
            raise UserError(
                f"{path} holds values from {pixels.min():g} to {pixels.max():g} that are not all whole numbers "
                "from 0 up. Save it as a label map, and resize masks by nearest neighbour only."
            )
        pixels = pixels.astype(np.uint8 if pixels.max() < 256 else np.int32)
    if pixels.shape[2] in (2, 4):
        pixels, alpha = pixels[..., :-1], pixels[..., -1]
        if alpha.min() < alpha.max() and (pixels == pixels[0, 0]).all():  # painted on a transparent layer
            return np.array(alpha, order="C")
    first = np.ascontiguousarray(pixels[..., 0])
    if not colours and all(np.array_equal(first, pixels[..., channel]) for channel in range(1, pixels.shape[2])):
        return first
    red, green, blue = (pixels[..., channel % pixels.shape[2]].astype(np.int32, order="C") for channel in range(3))
    return COLOUR | red << 16 | green << 8 | blue
