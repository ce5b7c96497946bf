"""Random changes of intensity, for images that are float in 0..1."""

import copy
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from monai.config import KeysCollection
from torch import Tensor
from torch.nn import functional

from monai_surg.transforms.batch import BatchTransform, Draws, Maps

_ROUNDING = 1e-3


class _Intensity(BatchTransform):
    def __call__(self, data: Mapping[Any, Any]) -> dict[Any, Any]:
        for key in () if "draws" in data else self.key_iterator(data):  # our trainer is spared the wait for a GPU
            if data[key].min() < -_ROUNDING or data[key].max() > 1 + _ROUNDING:
                raise ValueError(f"{type(self).__name__} needs '{key}' in 0..1. Put ScaleIntensityRanged before it.")
        return super().__call__(data)

    def apply(self, maps: Maps, draws: Draws) -> Maps:
        same_draws = [draws, *(copy.deepcopy(draws) for _ in range(len(maps) - 1))]
        return {key: self.adjust(maps[key].float(), each) for key, each in zip(maps, same_draws, strict=True)}

    @abstractmethod
    def adjust(self, image: Tensor, draws: Draws) -> Tensor: ...


class RandBrightnessContrastd(_Intensity):
    """Jitter brightness and contrast as Fu et al. do, and clip to 0..1.

    Args:
        keys: the images.
        brightness: the largest value that is added or taken away.
        contrast: an image is scaled about its mean by 1 +- up to this.
        allow_missing_keys: pass over those of `keys` that are absent.

    Example:
        >>> grey = RandBrightnessContrastd("image", brightness=0.1)({"image": torch.full((3, 8, 8), 0.5)})["image"]
        >>> bool(0.4 <= grey.mean() <= 0.6)
        True
    """

    def __init__(
        self,
        keys: KeysCollection = "image",
        *,
        brightness: float = 0.1,
        contrast: float = 0.2,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.brightness = brightness
        self.contrast = contrast

    def adjust(self, image: Tensor, draws: Draws) -> Tensor:
        gain = 1 + draws.symmetric(self.contrast, 1, 1, 1)
        offset = image.mean((1, 2, 3), keepdim=True) * (1 - gain) + draws.symmetric(self.brightness, 1, 1, 1)
        return torch.addcmul(offset, image, gain).clamp_(0, 1)


class RandBlurNoised(_Intensity):
    """Blur by a Gaussian and add Gaussian noise, as Owen et al. do, and clip to 0..1.

    Args:
        keys: the images.
        sigma: the widest blur, in pixels.
        noise: the largest standard deviation of the noise.
        probability: of the blur, and separately of the noise.
        allow_missing_keys: pass over those of `keys` that are absent.

    Example:
        >>> image = torch.rand(3, 16, 16)
        >>> bool(RandBlurNoised("image", probability=0)({"image": image})["image"].allclose(image))
        True
    """

    def __init__(
        self,
        keys: KeysCollection = "image",
        *,
        sigma: float = 1.0,
        noise: float = 0.03,
        probability: float = 0.3,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.sigma = sigma
        self.noise = noise
        self.probability = probability

    def adjust(self, image: Tensor, draws: Draws) -> Tensor:
        channels = image.shape[0] * image.shape[1]
        radius = int(2.5 * self.sigma + 0.5)
        sigma = (draws.uniform(0, self.sigma, 1) * draws.bernoulli(self.probability, 1)).clamp(min=0.01)
        offsets = torch.arange(-radius, radius + 1, device=image.device)
        kernels = (-0.5 * (offsets / sigma) ** 2).softmax(1).repeat_interleave(image.shape[1], 0)
        blurred = functional.pad(image.flatten(0, 1)[None], [radius] * 4, mode="replicate")
        for kernel in (kernels[:, None, None, :], kernels[:, None, :, None]):
            blurred = functional.conv2d(blurred, kernel, groups=channels)
        deviation = draws.uniform(0, self.noise, 1, 1, 1) * draws.bernoulli(self.probability, 1, 1, 1)
        return torch.addcmul(blurred.view_as(image), draws.normal(*image.shape[1:]), deviation).clamp_(0, 1)


class RandSurgicalLightd(_Intensity):
    """Vary exposure, white balance, the evenness of the light, saturation and gamma, as between two operations.

    Args:
        keys: the images.
        strength: scales the logarithm of every factor. At 1, exposure varies by up to 40%; at 0 nothing changes.
        allow_missing_keys: pass over those of `keys` that are absent.

    Example:
        >>> image = torch.rand(3, 16, 16)
        >>> bool(RandSurgicalLightd("image", strength=0)({"image": image})["image"].allclose(image, atol=1e-3))
        True
    """

    def __init__(
        self, keys: KeysCollection = "image", *, strength: float = 1.0, allow_missing_keys: bool = False
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.strength = strength

    def adjust(self, image: Tensor, draws: Draws) -> Tensor:
        def factor(extent: float, *shape: int) -> Tensor:
            return draws.symmetric(extent * self.strength, *shape).exp()

        light = functional.interpolate(factor(0.3, 1, 3, 4), image.shape[2:], mode="bilinear")
        image = image * light * (factor(0.35, 1, 1, 1) * factor(0.12, image.shape[1], 1, 1))
        image = image.mean(1, keepdim=True).lerp(image, factor(0.35, 1, 1, 1)).clamp_(1e-4, 1)
        return image.log_().mul_(factor(0.3, 1, 1, 1)).exp_()
