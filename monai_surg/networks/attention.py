"""The faster way to compute a transformer's attention, where PyTorch's own choice is not."""

import torch
from timm.layers import Attention
from torch import Tensor, nn

_MOST_TOKENS = 1024  # plain products keep a matrix of tokens by tokens for the backward pass


def choose_attention(network: nn.Module) -> None:
    """Use plain products under a CPU's bfloat16, where the fused kernel makes a training step about 30% longer."""
    for module in network.modules():
        if isinstance(module, Attention) and module.fused_attn:
            module.register_forward_pre_hook(_choose)


def _choose(module: Attention, inputs: tuple[Tensor, ...]) -> None:
    plain = torch.is_autocast_enabled("cpu") and inputs[0].shape[1] <= _MOST_TOKENS
    module.fused_attn = not plain  # type: ignore[misc]
