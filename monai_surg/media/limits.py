"""Limits on the size of inputs, checked from a file's size or header before it is read."""

from pathlib import Path

from monai_surg.errors import UserError

MAX_PIXELS = 40_000_000  # 8K video has 33 million
MAX_CLASSES = 250  # a label map is 8-bit
MAX_ANNOTATION_BYTES = 512 << 20
MAX_STACK_BYTES = 4 << 30
MAX_SHAPES = 5000  # on one frame
MAX_XML_ELEMENTS = 5_000_000
MAX_YAML_BYTES = 256 << 10
MAX_NESTING = 32  # of XML and YAML; CVAT's is 9 deep


def require_frame_size(path: Path, height: int, width: int) -> None:
    """Refuse a frame or a mask by the size that its header states."""
    if not (height > 0 and width > 0 and height * width <= MAX_PIXELS):
        raise UserError(f"{path} is {width}x{height}, and a frame has 1 to {MAX_PIXELS:,} pixels. Scale it to fit.")


def require_small(path: Path) -> None:
    """Refuse an annotation file that is too large to parse in memory."""
    if (size := path.stat().st_size) > MAX_ANNOTATION_BYTES:
        raise UserError(
            f"{path} is {size >> 20} MiB, over the limit of {MAX_ANNOTATION_BYTES >> 20} MiB for an annotation file. "
            "Export it in parts."
        )


def require_few_classes(path: Path, count: int) -> None:
    """Refuse more classes than a label map holds."""
    if count > MAX_CLASSES:
        raise UserError(f"{path} has {count} classes, over the limit of {MAX_CLASSES}. Export only those you need.")
