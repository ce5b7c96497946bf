"""Affine noise: the views of the mean teacher, and the geometry of every augmentation."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from monai_surg.transforms.batch import BatchTransform, Draws


def sampling_grid(matrices: Tensor, size: Sequence[int], window: Sequence[int] | None = None) -> Tensor:
    """Return the (N, H, W, 2) grid for `warp`.

    Args:
        matrices: (N, 2, 3), from an output pixel (x, y, 1) to the input pixel that it shows. Both are measured in
            pixels from the centre, so that a rotation stays a rotation on a wide frame.
        size: the frames' (H, W).
        window: the output's (H, W), where that is another.
    """
    height, width = size
    rows, columns = (torch.arange(n, device=matrices.device) - (n - 1) / 2 for n in window or size)
    x, y, offset = (matrices * matrices.new_tensor([[2 / width], [2 / height]]))[:, :, None, None].unbind(-1)
    return (x * columns + (y * rows[:, None] + offset)).permute(0, 2, 3, 1).contiguous()


def warp(maps: Tensor, grid: Tensor) -> Tensor:
    """Resample (N, C, H, W) linearly, with zeros beyond the edge. Gradients pass through."""
    return functional.grid_sample(maps.float(), grid, align_corners=False)


class RandAffineNoised(BatchTransform):
    """Rotate, zoom, shift and mirror each sample by its own random amounts, in one resampling.

    Labels are resampled linearly, so give them one channel a class: where all are zero afterwards is padding.

    Args:
        degrees: the largest rotation.
        scale: the range of zoom. Above 1 crops and below 1 pads.
        shift: the largest shift, as a share of the height and of the width.
        flip: the probability of mirroring left and right.
    """

    def __init__(
        self, *, degrees: float = 10, scale: Sequence[float] = (0.9, 1.1), shift: float = 0.1, flip: float = 0
    ) -> None:
        self.degrees = degrees
        self.scale = scale
        self.shift = shift
        self.flip = flip

    def draw(self, draws: Draws, size: Sequence[int]) -> Tensor:
        """Return (N, 2, 3) matrices for `sampling_grid`."""
        angle = draws.spread(math.radians(self.degrees))
        zoom = draws.uniform(math.log(self.scale[0]), math.log(self.scale[1])).exp()
        mirror = 1 - 2 * draws.chance(self.flip).float()
        cos, sin = angle.cos() / zoom, angle.sin() / zoom
        x, y = draws.spread(self.shift * size[1]), draws.spread(self.shift * size[0])
        return torch.stack([cos * mirror, -sin, x, sin * mirror, cos, y], 1).view(-1, 2, 3)

    def apply(self, maps: dict[str, Tensor], draws: Draws) -> dict[str, Tensor]:
        size = maps["image"].shape[2:]
        grid = sampling_grid(self.draw(draws, size), size)
        return {key: warp(value, grid) for key, value in maps.items()}
