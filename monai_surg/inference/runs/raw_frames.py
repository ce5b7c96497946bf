"""The predictor's steps before and after its network, as modules that TorchScript and ONNX can hold.

With them an export takes raw frames. Each frame of a batch has a box of its own, so cropping and resizing are written
as products with matrices of weights.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from monai_surg.inference.spec import ModelSpec
from monai_surg.media.field_search import locate
from monai_surg.media.screening import DIM, LEAST_LIT, THUMBNAIL


class CropToField(nn.Module):
    """Map (N, 3, H, W) frames in 0..1 to the network's input and (N, 7) fields, as `frame_for_network` does.

    A field is the box's top, left, bottom and right, and the circle's y, x and radius. That is 0 for a dark frame.

    Args:
        size: the network's (h, w).
        example: a (3, H, W) frame to trace the search with.
    """

    def __init__(self, size: tuple[int, int], example: Tensor) -> None:
        super().__init__()
        self.size = size
        self.locate = _locator(255 * example)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        levels = (255 * image).round()
        field = self.locate(levels)
        weights, centres = [], []
        for axis, count in enumerate(self.size):
            start, stop = field[:, axis, None, None], field[:, axis + 2, None, None]
            step, pixels = (stop - start) / count, _centres(image.shape[axis + 2])
            centres.append(start + step * _centres(count)[:, None])
            tent = (1 - (pixels - centres[-1]).abs() / step.clamp(min=1)).relu() * ((pixels > start) & (pixels < stop))
            weights.append((tent / tent.sum(2, keepdim=True))[:, None])
        narrow = (levels @ weights[1].transpose(2, 3) + 0.5).floor()  # the predictor has 8 bits after each pass
        small = (weights[0] @ narrow + 0.5).floor()
        small = small * _inside(field, centres[0], centres[1].transpose(1, 2))
        return small / 255, field * functional.pad(_is_lit(small), (6, 0), value=1)


class PasteIntoFrame(nn.Module):
    """Map the network's probabilities to the frames' size, and to (N, H, W) masks, as `Prediction` does.

    Args:
        spec: the model's size, and its rules for making a mask.
    """

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        self.enclosed = torch.jit.script(_enclosed)

    def forward(self, image: Tensor, field: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        pred = self.probabilities(image, field, scores)
        mask = (pred[:, 1] > self.spec.threshold).long() if len(self.spec.classes) == 1 else pred.argmax(1)
        filled = mask
        for value in range(1, len(self.spec.classes) + 1) if self.spec.fill_holes else ():
            filled = torch.where(self.enclosed((mask == value).long()) & (mask == 0), value, filled)
        return pred, filled.to(torch.uint8)

    def probabilities(self, image: Tensor, field: Tensor, scores: Tensor) -> Tensor:
        """The (N, classes + 1, H, W) probabilities. Outside the field of view, the background's is 1."""
        weights, pixels = [], [_centres(image.shape[2])[:, None], _centres(image.shape[3])[:, None]]
        for axis, count in enumerate(self.spec.size):
            start, stop = field[:, axis, None, None], field[:, axis + 2, None, None]
            source = ((pixels[axis] - start) * count / (stop - start)).clamp(0.5, count - 0.5)
            weights.append((1 - (_centres(count) - source).abs()).relu()[:, None])
        classes = weights[0] @ scores[:, 1:] @ weights[1].transpose(2, 3) * _inside(field, pixels[0], pixels[1].T)
        return torch.cat([(1 - classes.sum(1, keepdim=True)).relu(), classes], 1)


def _locator(example: Tensor) -> Callable[[Tensor], Tensor]:
    """`locate` for a batch. A trace would fix the number of frames, so the loop is scripted."""

    def locate_one(frame: Tensor) -> Tensor:
        return locate(frame, torch)[:7]

    traced = torch.jit.trace(locate_one, example, check_trace=False)

    def locate_each(frames: Tensor) -> Tensor:
        return torch.stack([traced(frames[index]) for index in range(frames.size(0))])

    return torch.jit.script(locate_each)


def _enclosed(walls: Tensor) -> Tensor:
    """Which pixels of (N, H, W) cannot be reached from outside the frame without crossing a 1."""
    reached = 1 - functional.pad(torch.ones_like(walls), [1, 1, 1, 1])
    walls = functional.pad(walls, [1, 1, 1, 1])
    spreading = True
    while spreading:
        before = reached.sum()
        reached = _spread(_spread(reached, walls, 1), walls, 2)
        spreading = bool(reached.sum() > before)
    return reached[:, 1:-1, 1:-1] == 0


def _spread(reached: Tensor, walls: Tensor, axis: int) -> Tensor:
    """Reach the whole of each stretch between two walls of which any pixel is reached."""
    stretch = walls.cumsum(axis)
    touched = torch.zeros_like(reached).scatter_add(axis, stretch, reached).gather(axis, stretch)
    return (touched > 0).long() * (1 - walls)


def _is_lit(levels: Tensor) -> Tensor:
    """1 for each of (N, 3, h, w) pictures that `screen` does not find dark, as (N, 1)."""
    near = functional.interpolate(levels, [4 * side for side in THUMBNAIL], mode="bilinear")
    brightest = functional.avg_pool2d(near, 4).round().amax(1)
    black = brightest[:, 10:-10, 16:-16].amin((1, 2), keepdim=True).clamp(max=16)
    return ((brightest > black + DIM).float().mean((1, 2)) >= LEAST_LIT).float()[:, None]


def _centres(count: int) -> Tensor:
    return torch.arange(count).float() + 0.5


def _inside(field: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """Whether the points at a column of `y` and a row of `x` are in each field, as (N, 1, rows, columns)."""
    top, left, bottom, right, centre_y, centre_x, radius = (field[:, index, None, None] for index in range(7))
    in_circle = (y - centre_y).square() + (x - centre_x).square() < radius.square()
    return (in_circle & (y > top) & (y < bottom) & (x > left) & (x < right))[:, None].float()
