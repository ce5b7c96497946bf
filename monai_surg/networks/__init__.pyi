from .device import choose_device as choose_device
from .device import describe_device as describe_device
from .encoder_decoder import EncoderDecoder as EncoderDecoder
from .fcn import ResNetFCN as ResNetFCN
from .fine_tuning import freeze_early_layers as freeze_early_layers
from .fine_tuning import parameter_groups as parameter_groups
from .pyramid_unet import PyramidUNet as PyramidUNet
