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


def parameter_groups(network: nn.Module, *, encoder_rate: float, layer_decay: float = 1) -> list[dict[str, Any]]:
    """Optimiser groups: the decoder at the optimiser's own rate, and the encoder at `encoder_rate`.

    Each block of a transformer learns at `layer_decay` times the rate of the next, and its embeddings below the first.
    """
    encoder: Any = network.get_submodule("encoder")
    below_top = dict.fromkeys(encoder.parameters(), 0)
    if getattr(network, "patched", False):
        for name, parameter in encoder.named_parameters():
            below_top[parameter] = 0 if name.startswith("norm.") else len(encoder.blocks)
        for index, block in enumerate(reversed(encoder.blocks)):
            below_top |= dict.fromkeys(block.parameters(), index)
    groups: dict[float | None, list[nn.Parameter]] = {None: [], encoder_rate: []}
    for parameter in (parameter for parameter in network.parameters() if parameter.requires_grad):
        rate = encoder_rate * layer_decay ** below_top[parameter] if parameter in below_top else None
        groups.setdefault(rate, []).append(parameter)
    return [{"params": group} | ({} if rate is None else {"lr": rate}) for rate, group in groups.items()]
