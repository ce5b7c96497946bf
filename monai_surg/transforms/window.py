"""Learning a thin structure at a fine resolution, for the price of a coarse one."""

from collections.abc import Sequence

import torch
from torch import Tensor

from monai_surg.transforms.affine import RandAffineNoised, sampling_grid, warp
from monai_surg.transforms.batch import BatchTransform, Draws

_STRIDE = 4
_SLIVER = 16.0  # sampled pixels: a class with fewer draws the window less often


class RandWindowd(BatchTransform):
    """Affine noise that gives out only a window of each sample, around one of the classes that "label" shows.

    Each class in a sample, the background included, is chosen in inverse proportion to the square root of its area.
    The window is then moved inside the frame, and the noise's `shift` is a share of the window's size.

    Args:
        size: the window's (H, W). With None the whole frame is given out, with the noise alone.
    """

    def __init__(self, *, size: Sequence[int] | None, noise: RandAffineNoised) -> None:
        self.noise = noise
        self.size = size

    def apply(self, maps: dict[str, Tensor], draws: Draws) -> dict[str, Tensor]:
        if self.size is None:
            return self.noise.apply(maps, draws)
        label, matrices = maps["label"], self.noise.draw(draws, self.size)
        frame, window = (matrices.new_tensor([width, height]) for height, width in (label.shape[2:], self.size))
        room = ((frame - window * matrices[:, :, 0].norm(dim=1, keepdim=True)) / 2).clamp(min=0)
        matrices[:, :, 2] += (_some_pixel(label, draws) - (frame - 1) / 2).clamp(-room, room)
        grid = sampling_grid(matrices, label.shape[2:], self.size)
        return {key: warp(value, grid) for key, value in maps.items()}


def _some_pixel(label: Tensor, draws: Draws) -> Tensor:
    """Draw (N, 2) pixels, as (x, y), from (N, K, H, W) labels."""
    coarse = label[:, :, ::_STRIDE, ::_STRIDE].float()
    chances = (coarse / coarse.sum((2, 3), keepdim=True).clamp(min=_SLIVER) ** 1.5).sum(1).flatten(1).cumsum(1)
    index = torch.searchsorted(chances, draws.uniform(1e-6, 1, 1) * chances[:, -1:])
    return torch.cat([index % coarse.shape[3], index // coarse.shape[3]], 1) * _STRIDE
