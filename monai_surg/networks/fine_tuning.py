"""Which parts of a pretrained encoder learn, and how fast."""

from typing import Any

from torch import nn

from monai_surg.networks.encoder_decoder import EncoderDecoder


def freeze_early_layers(network: EncoderDecoder, share: float) -> EncoderDecoder:
    """Freeze the first `share` of a transformer's blocks, which spares their backward pass. A CNN learns throughout."""
    if network.patched and share:
        encoder = network.encoder.requires_grad_(False)
        for index, block in enumerate(encoder.blocks, 1):
            block.requires_grad_(index / len(encoder.blocks) > share)
        getattr(encoder, "norm", nn.Identity()).requires_grad_(share < 1)
    return network


def parameter_groups(network: nn.Module, *, encoder_rate: float) -> list[dict[str, Any]]:
    """Optimiser groups: the decoder at the optimiser's own rate, and the encoder at `encoder_rate`."""
    encoder = set(network.get_submodule("encoder").parameters())
    learning = [parameter for parameter in network.parameters() if parameter.requires_grad]
    return [
        {"params": [parameter for parameter in learning if parameter not in encoder]},
        {"params": [parameter for parameter in learning if parameter in encoder], "lr": encoder_rate},
    ]
