"""From a camera's frame to a network's input: crop to the field of view, then resize."""

from typing import NamedTuple

import numpy as np

from monai_surg.media.field_of_view import FieldOfView, find_field, keep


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
