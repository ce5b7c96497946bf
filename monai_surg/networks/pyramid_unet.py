"""The U-Net of Fu et al."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional


def _block(in_channels: int, out_channels: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (in_channels, out_channels):
        convolution = nn.Conv2d(channels, out_channels, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class PyramidUNet(nn.Module):
    """A U-Net in which a resized copy of the image enters every encoder level but the bottom one.

    It standardises each image itself, so it takes (N, 3, H, W) in any range, and returns (N, `out_channels`, H, W).

    Args:
        out_channels: the classes, with the background.
        widths: the channels of each level, from the top. Five levels give the paper's four poolings.

    Example:
        >>> PyramidUNet(out_channels=3, widths=(4, 8, 16))(torch.rand(2, 3, 32, 48)).shape
        torch.Size([2, 3, 32, 48])
    """

    def __init__(self, *, out_channels: int = 2, widths: Sequence[int] = (32, 64, 128, 256, 512)) -> None:
        super().__init__()
        above = [0, *widths[:-2]]
        self.encoder = nn.ModuleList(_block(a + 3, width) for a, width in zip(above, widths[:-1], strict=True))
        self.bottom = _block(widths[-2], widths[-1])
        rising = list(zip(widths[:0:-1], widths[-2::-1], strict=True))
        self.narrow = nn.ModuleList(nn.Conv2d(below, width, 1) for below, width in rising)
        self.decoder = nn.ModuleList(_block(2 * width, width) for _, width in rising)
        self.head = nn.Conv2d(widths[0], out_channels, 1)

    def forward(self, image: Tensor) -> Tensor:
        return self.logits_and_levels(image)[0]

    def logits_and_levels(self, image: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the logits, and the feature maps of the encoder's last three levels."""
        image = image - image.mean((1, 2, 3), keepdim=True)
        image = image * torch.rsqrt(image.square().mean((1, 2, 3), keepdim=True) + 1e-6)
        skips: list[Tensor] = []
        features = image
        for level, block in enumerate(self.encoder):
            if level > 0:
                image = functional.avg_pool2d(image, 2)
                features = torch.cat([features, image.to(features.dtype)], 1)
            skips.append(block(features))
            features = functional.max_pool2d(skips[-1], 2)
        features = self.bottom(features)
        levels = skips[-2:]
        levels.append(features)
        for narrow, block in zip(self.narrow, self.decoder):  # noqa: B905 (TorchScript has no strict zip)
            skip = skips.pop()
            features = functional.interpolate(narrow(features), skip.shape[2:], mode="nearest")
            features = block(torch.cat([features, skip], 1))
        return self.head(features), levels
