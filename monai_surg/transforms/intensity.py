"""The papers' changes of intensity."""

import torch
from torch import Tensor
from torch.nn import functional

from monai_surg.transforms.batch import BatchTransform, Draws


class RandBrightnessContrastd(BatchTransform):
    """Scale each image about its mean by 1 +- `contrast`, add +- `brightness`, and clip to 0..1."""

    def __init__(self, *, brightness: float = 0.1, contrast: float = 0.2) -> None:
        self.brightness = brightness
        self.contrast = contrast

    def apply(self, maps: dict[str, Tensor], draws: Draws) -> dict[str, Tensor]:
        image = maps["image"]
        gain = 1 + draws.spread(self.contrast, 1, 1, 1)
        offset = image.mean((1, 2, 3), keepdim=True) * (1 - gain) + draws.spread(self.brightness, 1, 1, 1)
        return {"image": torch.addcmul(offset, image, gain).clamp_(0, 1)}


class RandBlurNoised(BatchTransform):
    """Blur by a Gaussian of up to `sigma` pixels and add noise of deviation up to `noise`, each with `probability`."""

    def __init__(self, *, sigma: float = 1.0, noise: float = 0.03, probability: float = 0.3) -> None:
        self.sigma = sigma
        self.noise = noise
        self.probability = probability

    def apply(self, maps: dict[str, Tensor], draws: Draws) -> dict[str, Tensor]:
        image = maps["image"]
        channels = image.shape[0] * image.shape[1]
        radius = int(2.5 * self.sigma + 0.5)
        sigma = (draws.uniform(0, self.sigma, 1) * draws.chance(self.probability, 1)).clamp(min=0.01)
        offsets = torch.arange(-radius, radius + 1, device=image.device)
        kernels = (-0.5 * (offsets / sigma) ** 2).softmax(1).repeat_interleave(image.shape[1], 0)
        blurred = functional.pad(image.flatten(0, 1)[None], [radius] * 4, mode="replicate")
        for kernel in (kernels[:, None, None, :], kernels[:, None, :, None]):
            blurred = functional.conv2d(blurred, kernel, groups=channels)
        deviation = draws.uniform(0, self.noise, 1, 1, 1) * draws.chance(self.probability, 1, 1, 1)
        return {"image": torch.addcmul(blurred.view_as(image), draws.normal(*image.shape[1:]), deviation).clamp_(0, 1)}
