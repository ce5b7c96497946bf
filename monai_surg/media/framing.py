"""From a camera's frame to a network's input: crop to the field of view, then resize."""

from typing import NamedTuple

import numpy as np

from monai_surg.media.field_of_view import Box, FieldOfView, find_field, keep

_BRIGHTEST_BORDER = 32  # limited-range video that was saved as full range has its black near 16 to 24
_ABOVE_BORDER = 8
_LIT_SHARE = 0.15  # of a row or column; a logo or a caption in the border stays below it
_SAMPLED_ROWS = 120


def lit_box(frame: np.ndarray) -> Box | None:
    """Return the box around the lit part of a (3, H, W) frame, or None when the frame is black."""
    height, width = frame.shape[1:]
    step = max(height // _SAMPLED_ROWS, 1)
    red, green, blue = frame[:, ::step, ::step]
    brightness = np.maximum(np.maximum(red, green), blue)
    edges = (brightness[0], brightness[-1], brightness[:, 0], brightness[:, -1])
    border = min(int(np.sort(edge)[len(edge) // 4]) for edge in edges)
    lit = brightness > (border if border <= _BRIGHTEST_BORDER else 0) + _ABOVE_BORDER
    per_row, per_column = np.count_nonzero(lit, axis=1), np.count_nonzero(lit, axis=0)
    if per_row.sum() < 0.02 * lit.size:
        return None
    rows, columns = _wide_runs(per_row), _wide_runs(per_column)
    if not (rows.size and columns.size):
        return Box(0, 0, height, width)
    return Box(
        max((int(rows[0]) - 1) * step + 1, 0),
        max((int(columns[0]) - 1) * step + 1, 0),
        min((int(rows[-1]) + 1) * step, height),
        min((int(columns[-1]) + 1) * step, width),
    )


def _wide_runs(counts: np.ndarray) -> np.ndarray:
    """The lit rows or columns that lie in a run of three or more. Recorders draw thin lines at the frame's edge."""
    lit = counts >= _LIT_SHARE * counts.max()
    starts = np.flatnonzero(lit[:-2] & lit[1:-1] & lit[2:])
    return np.concatenate([starts[:1], starts[-1:] + 2])


def resize(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize (C, H, W) linearly, with the antialiasing of Pillow and of ONNX's Resize."""
    import torch

    interleaved = torch.from_numpy(np.require(pixels.transpose(1, 2, 0), requirements=("C", "W")))
    batch = interleaved[None].permute(0, 3, 1, 2)
    return torch.nn.functional.interpolate(batch, size, mode="bilinear", antialias=True)[0].numpy()


class Framed(NamedTuple):
    """A network's (3, h, w) uint8 input, and the field of view that it shows."""

    pixels: np.ndarray
    field: FieldOfView


def frame_for_network(frame: np.ndarray, size: tuple[int, int], field: FieldOfView | None = None) -> Framed:
    """Crop a (3, H, W) uint8 frame to its field of view, resize that to `size`, and blacken what is outside its circle.

    Without `field`, it is found in this frame alone.
    """
    field = field or find_field(frame)
    pixels = resize(field.box.crop(frame), size)
    return Framed(keep(pixels, field.box_mask(size)) if field.circle else pixels, field)
