"""The network of Owen et al."""

from collections import OrderedDict

import timm
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.segmentation.fcn import FCNHead

from monai_surg.errors import UserError
from monai_surg.networks.normalise import Normalise

_RESNETS = ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152")


class ResNetFCN(nn.Module):
    """torchvision's FCN head, with its dropout, on a dilated ResNet. There is no auxiliary head.

    It takes (N, 3, H, W) RGB in 0..1 and returns (N, `out_channels`, H, W) logits. Building it fetches nothing.

    Args:
        backbone: resnet18, resnet34, resnet50, resnet101 or resnet152.
        out_channels: the classes, with the background.
        output_stride: 8 is torchvision's FCN. The last stages are dilated to reach it; 16 and 32 cost less.

    Example:
        >>> import torch
        >>> ResNetFCN(backbone="resnet18").eval()(torch.rand(1, 3, 32, 48)).shape
        torch.Size([1, 2, 32, 48])
    """

    def __init__(self, *, backbone: str = "resnet101", out_channels: int = 2, output_stride: int = 8) -> None:
        super().__init__()
        if backbone not in _RESNETS or output_stride not in (8, 16, 32):
            raise UserError(f"Set backbone to one of {', '.join(_RESNETS)}, and output_stride to 8, 16 or 32.")
        resnet = timm.create_model(backbone, output_stride=output_stride, zero_init_last=False)
        self.normalise = Normalise((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        self.encoder = nn.Sequential(OrderedDict(list(resnet.named_children())[:-2]))
        self.head = FCNHead(resnet.num_features, out_channels)

    def forward(self, image: Tensor) -> Tensor:
        return self.logits_and_levels(image)[0]

    def logits_and_levels(self, image: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the logits, and the feature maps of the ResNet's last three stages."""
        levels = [self.encoder[:-3](self.normalise(image))]
        for stage in self.encoder[-3:]:
            levels.append(stage(levels[-1]))
        return functional.interpolate(self.head(levels[-1]).contiguous(), image.shape[2:], mode="bilinear"), levels[1:]
