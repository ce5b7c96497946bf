"""Losses on (N, K, H, W) targets whose channels sum to 1 where a pixel counts and to 0 where it does not."""

from monai_surg.losses.cross_entropy import SoftCrossEntropyLoss
from monai_surg.losses.dice import SoftDiceLoss
from monai_surg.losses.partial import merge_uncovered
from monai_surg.losses.total import TotalLoss

__all__ = ["SoftCrossEntropyLoss", "SoftDiceLoss", "TotalLoss", "merge_uncovered"]
