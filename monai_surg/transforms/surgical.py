"""Changes of light and colour like those between one operation and the next."""

from torch import Tensor
from torch.nn import functional

from monai_surg.transforms.batch import BatchTransform, Draws


class RandSurgicalLightd(BatchTransform):
    """Vary exposure, white balance, the evenness of the light, saturation and gamma, each by a random factor.

    Args:
        strength: scales the logarithm of every factor. At 1, exposure varies by up to 40%; at 0 nothing changes.
    """

    def __init__(self, *, strength: float = 1.0) -> None:
        self.strength = strength

    def apply(self, maps: dict[str, Tensor], draws: Draws) -> dict[str, Tensor]:
        def factor(extent: float, *shape: int) -> Tensor:
            return draws.spread(extent * self.strength, *shape).exp()

        image = maps["image"]
        light = functional.interpolate(factor(0.3, 1, 3, 4), image.shape[2:], mode="bilinear")
        image = image * light * (factor(0.35, 1, 1, 1) * factor(0.12, 3, 1, 1))
        image = image.mean(1, keepdim=True).lerp(image, factor(0.35, 1, 1, 1)).clamp_(1e-4, 1)
        return {"image": image.log_().mul_(factor(0.3, 1, 1, 1)).exp_()}
