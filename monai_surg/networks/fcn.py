"""The network of Owen et al."""

from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import get_model
from torchvision.models.segmentation.fcn import FCNHead

from monai_surg.errors import UserError
from monai_surg.networks.normalise import Normalise

_RESNETS = ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152")


class ResNetFCN(nn.Module):
    """torchvision's FCN head, with its dropout, on a torchvision ResNet. There is no auxiliary head.

    It takes (N, 3, H, W) RGB in 0..1 and returns (N, `out_channels`, H, W) logits.

    Args:
        output_stride: 8 is torchvision's FCN. The last stages are dilated to reach it; 16 and 32 cost less.
    """

    def __init__(self, *, backbone: str = "resnet101", out_channels: int = 2, output_stride: int = 8) -> None:
        super().__init__()
        if backbone not in _RESNETS or output_stride not in (8, 16, 32):
            raise UserError(f"Set backbone to one of {', '.join(_RESNETS)}, and output_stride to 8, 16 or 32.")
        resnet = get_model(backbone, weights=None)
        dilation = 1
        for stage in [resnet.layer3, resnet.layer4][(8, 16, 32).index(output_stride) :]:
            dilation = _dilate(stage, dilation)
        self.normalise = Normalise((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        self.encoder = nn.Sequential()
        for name, layer in list(resnet.named_children())[:-2]:
            self.encoder.add_module(name, layer)
        self.head = FCNHead(resnet.fc.in_features, out_channels)

    def forward(self, image: Tensor) -> Tensor:
        logits = self.head(self.encoder(self.normalise(image)))
        return functional.interpolate(logits.contiguous(), image.shape[2:], mode="bilinear")


def _dilate(stage: nn.Sequential, dilation: int) -> int:
    """Trade a stage's stride for dilation, which torchvision offers only from ResNet-50 up. Return the new dilation."""
    current = dilation
    for layer in stage.modules():
        if isinstance(layer, nn.Conv2d):
            if layer.kernel_size == (3, 3):
                layer.dilation = layer.padding = (current, current)
            if layer.stride == (2, 2):
                layer.stride, current = (1, 1), 2 * dilation
    return current
