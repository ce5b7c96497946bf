from .device import choose_device as choose_device
from .pyramid_unet import PyramidUNet as PyramidUNet
