"""Raising the logits of rare classes at the end of a run that has seen its few masks many times."""

import math
from collections.abc import Sequence

import torch
from torch import nn

_COMMON = 0.1  # the share of a frame from which a class needs no help
_RAREST = 1e-3
_FREE_PASSES = 15
_MOST_GROWTH = 2


class LogitAdjustment:
    """Add t ln(0.1 / share) to the logit of each class that covers under a tenth of the frames (Menon et al. 2021).

    A network that knows its masks by heart marks a rare class in a new patient only where it is certain, and misses
    most of it. Its margins grow with the logarithm of the time spent, and so does t: `strength` ln(passes / 15), from
    0 at 15 passes over the labelled frames to twice `strength` at 111. It reads no validation frame.

    Args:
        shares: each output's mean share of the labelled frames, background first. Under 0.001 counts as that.
        steps_per_pass: the steps in which the windows cover every labelled frame once.
        strength: 0 adds nothing.

    Example:
        >>> adjustment = LogitAdjustment(shares=[0.69, 0.3, 0.01], steps_per_pass=10, strength=0.5)
        >>> adjustment.offsets(150), adjustment.offsets(2000)
        ([0.0, 0.0, 0.0], [0.0, 0.0, 2.303])
    """

    def __init__(self, *, shares: Sequence[float], steps_per_pass: float, strength: float) -> None:
        self.shares = shares
        self.steps_per_pass = steps_per_pass
        self.strength = strength

    def offsets(self, steps: int) -> list[float]:
        """What to add to each logit after `steps`. The background's is always 0."""
        growth = min(math.log(max(steps / self.steps_per_pass / _FREE_PASSES, 1)), _MOST_GROWTH)
        rarities = [math.log(max(_COMMON / max(share, _RAREST), 1)) for share in self.shares[1:]]
        return [0.0, *(round(self.strength * growth * rarity, 3) for rarity in rarities)]

    def apply(self, network: nn.Module, steps: int) -> list[float]:
        """Add the offsets to the bias of the output layer, so that every runtime has them, and return them."""
        if any(offsets := self.offsets(steps)):
            bias = network.get_parameter(f"{output_layer(network)}.bias")
            bias.detach().add_(torch.tensor(offsets, device=bias.device))
        return offsets


def output_layer(network: nn.Module) -> str:
    """The name of the convolution that gives the logits."""
    return [name for name, layer in network.named_modules() if isinstance(layer, nn.Conv2d)][-1]
