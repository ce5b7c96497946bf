"""Training on frames that were annotated for only some classes."""

import torch
from torch import Tensor

_NEVER = -1e4


def merge_uncovered(logits: Tensor, covered: Tensor) -> Tensor:
    """Fold the classes that an annotator did not look for into the background.

    Afterwards, moving probability between the background and such a class changes no loss.

    Args:
        logits: (N, K, H, W), background first.
        covered: booleans that broadcast to that shape. The background's is ignored.
    """
    classes, covered = logits[:, 1:], covered[:, 1:]
    background = torch.cat([logits[:, :1], classes.masked_fill(covered, _NEVER)], 1).logsumexp(1, keepdim=True)
    return torch.cat([background, classes.masked_fill(~covered, _NEVER)], 1)
