"""Learning from labels alone."""

from collections.abc import Callable

from torch import Tensor, nn

from monai_surg.engines.trainer import Batch, Forward
from monai_surg.losses import merge_uncovered


class Supervised:
    """Augment a batch in which every frame has a label, true or pseudo, and apply `loss` to the logits.

    Args:
        loss: takes logits and a target.
        augmentation: a dictionary transform of the batch.
    """

    def __init__(self, *, loss: nn.Module, augmentation: Callable[[Batch], Batch]) -> None:
        self.loss = loss
        self.augmentation = augmentation

    def __call__(self, batch: Batch, student: nn.Module, forward: Forward, progress: float) -> dict[str, Tensor]:
        batch = self.augmentation(batch)
        return {"loss": self.loss(labelled_logits(forward(student, batch["image"]), batch), batch["label"])}


def labelled_logits(logits: Tensor, batch: Batch) -> Tensor:
    """The logits of the batch's labelled frames, in the classes that their annotations cover."""
    logits = logits[: len(batch["label"])]
    return merge_uncovered(logits, batch["covered"][: len(logits)]) if "covered" in batch else logits
