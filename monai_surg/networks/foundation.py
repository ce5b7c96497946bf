"""Surgical foundation models that `encoder` knows by name, and the layouts of their published files."""

import re
from typing import Any, NamedTuple

from torch import Tensor, nn


class FoundationModel(NamedTuple):
    """A published encoder.

    Attributes:
        architecture: its timm name.
        weights: its file on the Hugging Face hub, as owner/repository/file.
        statistics: the mean and the deviation of each channel that it was trained with, where those are not timm's.
    """

    architecture: str
    weights: str
    statistics: tuple[tuple[float, ...], tuple[float, ...]] | None = None


_SURGENET = "rlpddejong/SurgeNetXL_DINOv1-v3/{}_SurgeNetXL.pth".format
FOUNDATION_MODELS = {
    "surgenet_dinov1_s": FoundationModel("vit_small_patch16_224.dino", _SURGENET("DINOv1_ViTs16_size224")),
    "surgenet_dinov1_b": FoundationModel("vit_base_patch16_224.dino", _SURGENET("DINOv1_ViTb16_size224")),
    "surgenet_dinov2_s": FoundationModel("vit_small_patch14_dinov2", _SURGENET("DINOv2_ViTs14_size336")),
    "surgenet_dinov2_b": FoundationModel("vit_base_patch14_dinov2", _SURGENET("DINOv2_ViTb14_size336")),
    "surgenet_dinov2_l": FoundationModel("vit_large_patch14_dinov2", _SURGENET("DINOv2_ViTl14_size336")),
    "endovit": FoundationModel(
        "vit_base_patch16_224.mae",
        "egeozsoy/EndoViT/pytorch_model.bin",
        ((0.3464, 0.2280, 0.2228), (0.2520, 0.2128, 0.2093)),
    ),
    "lemonfm": FoundationModel("convnext_large.fb_in1k", "visurg/LemonFM/lemonfm.pth"),
}

_CONVNEXT_BLOCK = {"block.0": "conv_dw", "block.2": "norm", "block.3": "mlp.fc1", "block.5": "mlp.fc2"}


def in_timm_layout(checkpoint: dict[str, Any], encoder: nn.Module) -> dict[str, Tensor]:
    """Unwrap a self-distillation checkpoint, and rename what timm's own conversions do not."""
    weights = {key.removeprefix("backbone."): value for key, value in checkpoint.get("teacher", checkpoint).items()}
    if getattr(encoder, "reg_token", None) is None:  # SurgeNet's authors load DINOv2 without its registers
        weights.pop("register_tokens", None)
    if "features.1.0.layer_scale" in weights:
        return dict(_from_torchvision_convnext(key, value) for key, value in weights.items())
    return weights


def _from_torchvision_convnext(key: str, value: Tensor) -> tuple[str, Tensor]:
    """torchvision lists the stem, and then each stage and the downsampling after it, in turn."""
    if not (found := re.fullmatch(r"features\.(\d)\.(\d+)\.(.+)", key)):
        return key.replace("classifier.0", "head.norm"), value
    position, layer, name = int(found[1]), found[2], found[3]
    if position % 2 == 0:
        return (f"stages.{position // 2}.downsample" if position else "stem") + f".{layer}.{name}", value
    block = f"stages.{position // 2}.blocks.{layer}"
    if name == "layer_scale":
        return f"{block}.gamma", value.flatten()
    part, _, kind = name.rpartition(".")
    return f"{block}.{_CONVNEXT_BLOCK[part]}.{kind}", value
