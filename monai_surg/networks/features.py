"""A short description of a frame, from feature maps that a network computes anyway."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def view_count(network: nn.Module) -> int:
    """How many views of a frame the network averages in evaluation mode."""
    return 2 if getattr(network, "second_view", None) else 1


def logits_and_features(network: nn.Module, image: Tensor, view: int | None = None) -> tuple[Tensor, Tensor]:
    """Return the logits of (N, 3, H, W) images, and (N, D) features: the mean of each deep level, at unit length.

    A network gives its levels through a method `logits_and_levels`. For one without it, D is 0.

    Args:
        view: 0 or 1 for that view's logits alone, and not the mean of both. Only the first view's features are
            comparable with those that a run stores.
    """
    own: Any = getattr(network, "logits_and_levels", None)
    if own is None:
        return network(image), image.flatten(1)[:, :0]
    logits, levels = own(image, view) if view_count(network) > 1 else own(image)
    return logits, _pooled(levels)


def each_view_and_features(network: Any, image: Tensor) -> tuple[list[Tensor], Tensor]:
    """Return the network's logits and, if it has two views, each one's own after them; and the features."""
    if view_count(network) == 1:
        logits, features = logits_and_features(network, image)
        return [logits], features
    views, levels = network.each_view(image)
    return views, _pooled(levels)


def _pooled(levels: list[Tensor]) -> Tensor:
    return torch.cat([functional.normalize(level.float().mean((2, 3))) for level in levels], 1)
