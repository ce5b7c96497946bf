"""Any timm encoder under a light decoder."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple, cast

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from monai_surg.errors import UserError, suggest
from monai_surg.networks.attention import choose_attention
from monai_surg.networks.normalise import Normalise

_DETAIL_WIDTH = 32
_FEWEST_BLOCKS = 3  # the decoder reads three
_BACKGROUND_LOGIT = 2.5  # most pixels are background, which a short run should not spend its steps on learning


class Architecture(NamedTuple):
    """What an encoder asks of its input.

    Attributes:
        patch: the side of a plain vision transformer's patches, or None for an encoder with several resolutions.
        any_size: whether it can take frames of another size than it was built for.
    """

    patch: int | None
    any_size: bool


@cache
def architecture(encoder: str) -> Architecture:
    """Describe a timm encoder, or refuse one that cannot be used."""
    if not timm.is_model(encoder) or ":" in encoder:
        raise UserError(f"timm has no encoder '{encoder}'.{suggest(encoder, timm.list_models())} Set encoder to one.")
    with torch.device("meta"):
        model: Any = timm.create_model(encoder.split(".")[0])
    if not hasattr(model, "forward_intermediates"):
        raise UserError(f"The encoder '{encoder}' does not give out its feature maps. Set encoder to another.")
    reductions = {level["reduction"] for level in model.feature_info}
    if len(reductions) > 1:
        return Architecture(None, not model.pretrained_cfg.get("fixed_input_size"))
    return Architecture(reductions.pop(), hasattr(model, "dynamic_img_size"))


def _unit(in_channels: int, out_channels: int, kernel: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(in_channels, out_channels, kernel, stride, (kernel - stride) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def _enlarge(features: Tensor, like: Tensor) -> Tensor:
    return functional.interpolate(features, like.shape[2:], mode="bilinear")


class _PyramidDecoder(nn.Module):
    """Adds each resolution to the enlarged one below it."""

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(_unit(count, width, 1) for count in reversed(channels))
        self.merge = nn.ModuleList(_unit(width, width, 3) for _ in channels[1:])
        self.out_channels = width

    def forward(self, image: Tensor, levels: list[Tensor]) -> Tensor:
        features, *finer = (lateral(level) for lateral, level in zip(self.lateral, levels[::-1], strict=True))
        for merge, level in zip(self.merge, finer, strict=True):
            features = merge(_enlarge(features, level) + level)
        return features


class _PatchDecoder(nn.Module):
    """Mixes a transformer's layers, and recovers edges finer than its patches from the image itself."""

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.mix = _unit(sum(channels), 2 * width, 1)
        self.middle = _unit(2 * width, _DETAIL_WIDTH, 3)
        self.detail = nn.Sequential(_unit(3, _DETAIL_WIDTH // 2, 4, 4), _unit(_DETAIL_WIDTH // 2, _DETAIL_WIDTH, 3))
        self.merge = _unit(_DETAIL_WIDTH, _DETAIL_WIDTH, 3)
        self.out_channels = _DETAIL_WIDTH

    def forward(self, image: Tensor, levels: list[Tensor]) -> Tensor:
        features = functional.interpolate(self.mix(torch.cat(levels, 1)), scale_factor=2.0, mode="bilinear")
        whole_cells = [side // 4 * 4 for side in image.shape[2:]]  # or the stride would drop the last rows
        detail = self.detail(functional.interpolate(image, whole_cells, mode="bilinear"))
        return self.merge(_enlarge(self.middle(features), detail) + detail)


class EncoderDecoder(nn.Module):
    """A timm encoder under a light decoder. Building it fetches nothing.

    It takes (N, 3, H, W) RGB in 0..1 and returns (N, `out_channels`, H, W) logits.

    Args:
        encoder: a timm architecture, with or without a tag after a dot.
        out_channels: the classes, with the background.
        size: the input's (H, W), for which a transformer's position embedding is laid out.
        width: the decoder's channels.
        depth: how many of a transformer's blocks to keep, from the first. By default, all.
        second_view: another (H, W). In evaluation mode, a frame of `size` is also seen mirrored at this size, and
            the logits are averaged. Two sizes make different mistakes, where mirroring alone changes little.

    Example:
        >>> EncoderDecoder(encoder="resnet18", out_channels=3, size=(64, 96))(torch.rand(2, 3, 64, 96)).shape
        torch.Size([2, 3, 64, 96])
    """

    encoder: Any

    def __init__(
        self,
        *,
        encoder: str,
        out_channels: int,
        size: Sequence[int],
        width: int = 48,
        depth: int | None = None,
        second_view: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        self.size = tuple(size)
        self.second_view = second_view and tuple(second_view)
        patch, any_size = architecture(encoder)
        patched = patch is not None
        arguments: dict[str, Any] = {"img_size": tuple(size)} if patched or not any_size else {}
        if patched and any_size:
            arguments["dynamic_img_size"] = True
        self.encoder = cast(Any, timm.create_model(encoder, **arguments))
        levels = self.encoder.feature_info
        if depth and not (patched and _FEWEST_BLOCKS <= depth <= len(levels)):
            fix = f"Set it from {_FEWEST_BLOCKS} to {len(levels)}" if patched else "It is for plain transformers only"
            raise UserError(f"depth is {depth}, which does not fit the encoder '{encoder}'. {fix}.")
        depth = depth or len(levels)
        self.indices = [depth // 2 - 1, 3 * depth // 4 - 1, depth - 1] if patched else list(range(depth))[-4:]
        self.patched = patched
        self.encoder.prune_intermediate_layers(self.indices, prune_norm=not patched)
        choose_attention(self.encoder)
        self.normalise = Normalise(self.encoder.pretrained_cfg["mean"], self.encoder.pretrained_cfg["std"])
        channels = [levels[index]["num_chs"] for index in self.indices]
        self.decoder = (_PatchDecoder if patched else _PyramidDecoder)(channels, width)
        self.head = nn.Conv2d(self.decoder.out_channels, out_channels, 1)
        nn.init.constant_(self.head.get_parameter("bias")[:1], _BACKGROUND_LOGIT)

    def forward(self, image: Tensor) -> Tensor:
        return self.logits_and_levels(image)[0]

    def logits_and_levels(self, image: Tensor, view: int | None = None) -> tuple[Tensor, list[Tensor]]:
        """Return the logits and the encoder's last three feature maps. `view` is 0 or 1 to see only that one."""
        image = self.normalise(image)
        logits, levels = self._second_view(image) if view == 1 else self._first_view(image)
        if view is None and self.second_view and not self.training and image.shape[2:] == self.size:
            logits = (logits + _enlarge(self._second_view(image)[0], logits)) / 2
        return _enlarge(logits, image), levels[-3:]

    def each_view(self, image: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """`logits_and_levels` for both views together, the first alone and the second alone, in one pass."""
        image = self.normalise(image)
        (first, levels), (second, _) = self._first_view(image), self._second_view(image)
        return [_enlarge(each, image) for each in ((first + _enlarge(second, first)) / 2, first, second)], levels[-3:]

    def _first_view(self, image: Tensor) -> tuple[Tensor, list[Tensor]]:
        levels = self.encoder.forward_intermediates(image, self.indices, norm=self.patched, intermediates_only=True)
        return self.head(self.decoder(image, levels)).contiguous(), levels

    def _second_view(self, image: Tensor) -> tuple[Tensor, list[Tensor]]:
        logits, levels = self._first_view(functional.interpolate(image.flip(3), self.second_view, mode="bilinear"))
        return logits.flip(3), levels
