"""Which parts of a pretrained encoder learn, and how fast."""

from collections import defaultdict
from typing import Any

from torch import nn

from monai_surg.networks.encoder_decoder import EncoderDecoder


def _depths(network: EncoderDecoder) -> dict[nn.Parameter, float]:
    """How deep each parameter of a transformer lies, from 0 for the embeddings to 1 for the last block."""
    encoder = network.encoder
    depths = dict.fromkeys(encoder.parameters(), 0.0)
    for index, block in enumerate(encoder.blocks, 1):
        depths |= dict.fromkeys(block.parameters(), index / len(encoder.blocks))
    return depths | dict.fromkeys(getattr(encoder, "norm", nn.Identity()).parameters(), 1.0)


def freeze_early_layers(network: EncoderDecoder, share: float) -> EncoderDecoder:
    """Freeze the first `share` of a transformer's blocks, which spares their backward pass. A CNN learns throughout."""
    if network.patched and share:
        for parameter, depth in _depths(network).items():
            parameter.requires_grad = depth > share
    return network


def parameter_groups(network: nn.Module, *, encoder_rate: float, first_layer: float = 0.15) -> list[dict[str, Any]]:
    """Optimiser groups: the decoder at the optimiser's own rate, and the encoder at `encoder_rate`.

    In a transformer the rate falls geometrically towards the input, where it is `first_layer` times as large.
    """
    depths = dict.fromkeys(network.get_submodule("encoder").parameters(), 1.0)
    if isinstance(network, EncoderDecoder) and network.patched:
        depths = _depths(network)
    groups = defaultdict(list)
    for parameter, depth in depths.items():
        if parameter.requires_grad:
            groups[encoder_rate * first_layer ** (1 - depth)].append(parameter)
    rest = [parameter for parameter in network.parameters() if parameter not in depths]
    return [{"params": rest}, *({"params": parameters, "lr": rate} for rate, parameters in groups.items())]
