"""Random affine transforms: the views of the mean teacher, and the geometry of every augmentation."""

import math
from collections.abc import Hashable, Sequence

import torch
from monai.config import KeysCollection
from monai.utils import ensure_tuple_rep
from torch import Tensor
from torch.nn import functional

from monai_surg.transforms.batch import BatchTransform, Draws, Maps, constant

Modes = str | Sequence[str | None] | None

_STRIDE = 4
_SLIVER = 16.0  # sampled pixels: a class with fewer draws the window less often


def sampling_grid(matrices: Tensor, size: Sequence[int], window: Sequence[int] | None = None) -> Tensor:
    """Return the (N, H, W, 2) grid for `warp`.

    Args:
        matrices: (N, 2, 3), from an output pixel (x, y, 1) to the input pixel that it shows. Both are measured in
            pixels from the centre, so that a rotation stays a rotation on a wide frame.
        size: the frames' (H, W).
        window: the output's (H, W), where that is another.
    """
    rows, columns = (torch.arange(n, device=matrices.device) - (n - 1) / 2 for n in window or size)
    to_unit = constant((2 / size[1], 2 / size[0]), matrices.device)[:, None]
    x, y, offset = (matrices * to_unit)[:, :, None, None].unbind(-1)
    return (x * columns + (y * rows[:, None] + offset)).permute(0, 2, 3, 1).contiguous()


def warp(maps: Tensor, grid: Tensor, mode: str = "bilinear") -> Tensor:
    """Resample (N, C, H, W), with zeros beyond the edge. Gradients pass through. "nearest" keeps the type."""
    warped = functional.grid_sample(maps.float(), grid, mode, align_corners=False)
    return warped.to(maps.dtype) if mode == "nearest" else warped


class _Resampling(BatchTransform):
    def __init__(self, keys: KeysCollection | None, mode: Modes, allow_missing_keys: bool) -> None:
        super().__init__(keys, allow_missing_keys)
        if keys is None and mode is not None:
            raise ValueError("mode goes with keys. Give both, or neither.")
        self.modes = dict(zip(self.keys, ensure_tuple_rep(mode, len(self.keys)), strict=True))

    def resample(self, maps: Maps, matrices: Tensor, window: Sequence[int] | None = None) -> Maps:
        if len(sizes := {tuple(value.shape[2:]) for value in maps.values()}) > 1:
            raise ValueError(f"The maps {list(maps)} differ in size: {sizes}. Resize them, or set keys to some.")
        grid = sampling_grid(matrices, sizes.pop(), window)
        modes = {key: self.modes.get(key) or ("bilinear" if v.shape[1] > 1 else "nearest") for key, v in maps.items()}
        return {key: warp(value, grid[: len(value)], modes[key]) for key, value in maps.items()}


class RandAffineNoised(_Resampling):
    """Rotate, zoom, shift and mirror each sample by its own random amounts, in one resampling.

    Padding is zero. In a label with a channel for each class, that marks it as pixels that no loss counts; in an
    index label, it is background.

    Args:
        keys: the maps to move together. By default, every map in the dictionary.
        mode: "bilinear" or "nearest", for all keys or for each. By default a map of one channel, such as an index
            label, takes its nearest value, and any other is interpolated.
        degrees: the largest rotation.
        scale: the range of zoom. Above 1 crops and below 1 pads.
        shift: the largest shift, as a share of the height and of the width.
        flip: the probability of mirroring left and right.
        allow_missing_keys: pass over those of `keys` that are absent.

    Example:
        >>> sample = {"image": torch.rand(3, 32, 48), "seg": 2 * (torch.rand(1, 32, 48) > 0.5)}
        >>> RandAffineNoised(["image", "seg"], degrees=20)(sample)["seg"].unique().tolist()
        [0, 2]
    """

    def __init__(
        self,
        keys: KeysCollection | None = None,
        mode: Modes = None,
        *,
        degrees: float = 10,
        scale: Sequence[float] = (0.9, 1.1),
        shift: float = 0.1,
        flip: float = 0,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, mode, allow_missing_keys)
        self.degrees = degrees
        self.scale = scale
        self.shift = shift
        self.flip = flip

    def draw(self, draws: Draws, size: Sequence[int]) -> Tensor:
        """Return (N, 2, 3) matrices for `sampling_grid`."""
        angle = draws.symmetric(math.radians(self.degrees))
        zoom = draws.uniform(math.log(self.scale[0]), math.log(self.scale[1])).exp()
        mirror = 1 - 2 * draws.bernoulli(self.flip).float()
        cos, sin = angle.cos() / zoom, angle.sin() / zoom
        x, y = draws.symmetric(self.shift * size[1]), draws.symmetric(self.shift * size[0])
        return torch.stack([cos * mirror, -sin, x, sin * mirror, cos, y], 1).view(-1, 2, 3)

    def apply(self, maps: Maps, draws: Draws) -> Maps:
        return self.resample(maps, self.draw(draws, next(iter(maps.values())).shape[2:]))


class RandWindowd(_Resampling):
    """Crop a randomly rotated and zoomed window from each sample, around one of the classes that its label shows.

    Each class in a sample, the background included, is chosen in inverse proportion to the square root of its area.
    So a thin structure is seen often, and at full resolution, in a small input. The window is then moved inside the
    frame, and the noise's `shift` is a share of the window's size.

    Args:
        keys: the maps to crop together, `label_key` among them. By default, every map in the dictionary.
        mode: as for `RandAffineNoised`.
        size: the window's (H, W). With None the whole frame is given out, with the noise alone.
        noise: gives the ranges of rotation, zoom, shift and mirroring. By default, those of `RandAffineNoised`.
        label_key: the label, as indices or with a channel for each class.
        allow_missing_keys: pass over those of `keys` that are absent.

    Example:
        >>> sample = {"image": torch.rand(3, 64, 96), "seg": torch.zeros(1, 64, 96)}
        >>> RandWindowd(["image", "seg"], size=(32, 48), label_key="seg")(sample)["image"].shape
        torch.Size([3, 32, 48])
    """

    def __init__(
        self,
        keys: KeysCollection | None = None,
        mode: Modes = None,
        *,
        size: Sequence[int] | None,
        noise: RandAffineNoised | None = None,
        label_key: Hashable = "label",
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, mode, allow_missing_keys)
        self.noise = noise or RandAffineNoised()
        self.size = size
        self.label_key = label_key

    def apply(self, maps: Maps, draws: Draws) -> Maps:
        if self.label_key not in maps:
            raise KeyError(f"label_key is '{self.label_key}', which is not among {list(maps)}. Set it to the label.")
        label = maps[self.label_key]
        matrices = self.noise.draw(draws, self.size or label.shape[2:])
        if self.size:
            frame, window = (constant((x, y), label.device) for y, x in (label.shape[2:], self.size))
            room = ((frame - window * matrices[:, :, 0].norm(dim=1, keepdim=True)) / 2).clamp(min=0)
            matrices[:, :, 2] += (_draw_centre(label, draws) - (frame - 1) / 2).clamp(-room, room)
        return self.resample(maps, matrices, self.size)


def _draw_centre(label: Tensor, draws: Draws) -> Tensor:
    """Draw (N, 2) pixels, as (x, y), from (N, K, H, W) labels."""
    coarse = label[:, :, ::_STRIDE, ::_STRIDE].float()
    if coarse.shape[1] == 1:
        coarse = (coarse == coarse.unique()[:, None, None]).float()
    chances = (coarse / coarse.sum((2, 3), keepdim=True).clamp(min=_SLIVER) ** 1.5).sum(1).flatten(1).cumsum(1)
    index = torch.searchsorted(chances, draws.uniform(1e-6, 1, 1) * chances[:, -1:])
    return torch.cat([index % coarse.shape[3], index // coarse.shape[3]], 1) * _STRIDE
