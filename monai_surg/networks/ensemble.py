"""Several networks as one."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional


class MeanProbability(nn.Module):
    """Networks of the same classes, whose output is the logarithm of their mean probability: logits, as theirs are.

    Args:
        networks: each maps (N, 3, H, W) images to logits of that size.
        sizes: the (H, W) that each takes.
    """

    def __init__(self, networks: Sequence[nn.Module], sizes: Sequence[tuple[int, int]]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)
        self.sizes = sizes

    def forward(self, image: Tensor) -> Tensor:
        probabilities = [
            resized(network(resized(image, size)).float().softmax(1), image.shape[2:])
            for network, size in zip(self.networks, self.sizes, strict=True)
        ]
        return torch.stack(probabilities).mean(0).clamp_min(1e-30).log()


def resized(batch: Tensor, size: Sequence[int]) -> Tensor:
    """An (N, C, H, W) batch at another size, or itself if it has that size."""
    same = tuple(batch.shape[2:]) == tuple(size)
    return batch if same else functional.interpolate(batch, tuple(size), mode="bilinear", antialias=True)
