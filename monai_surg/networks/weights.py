"""Pretrained weights for an encoder."""

import re
import sys
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from timm.models import load_state_dict
from torch import Tensor, nn

from monai_surg.errors import UserError
from monai_surg.networks.foundation import FOUNDATION_MODELS, in_timm_layout
from monai_surg.networks.hub import bounded_timeouts


def read_weights(source: str | Path) -> dict[str, Tensor]:
    """Return the tensors in a file, a hub repository such as `timm/resnet18.a1_in1k`, or a foundation model's file."""
    path = Path(source).expanduser()
    if not path.is_file():
        if any(source == model.weights for model in FOUNDATION_MODELS.values()):
            repository, _, file = str(source).rpartition("/")
        elif path.suffix in (".pt", ".pth", ".bin", ".ckpt", ".safetensors") or path.is_absolute():
            raise UserError(f"The weights file {path} does not exist. Correct its path.")
        else:
            repository, file = str(source), "model.safetensors"
        try:
            cached = try_to_load_from_cache(repository, file)
            with bounded_timeouts():
                path = Path(cached if isinstance(cached, str) else hf_hub_download(repository, file))
        except Exception as error:  # the hub's client has no common base for refusals and network faults
            raise UserError(
                f"The weights '{source}' could not be downloaded ({type(error).__name__}). Set weights to a file "
                "that you have fetched, or to none to start from random weights."
            ) from error
    try:
        return load_state_dict(str(path), weights_only=True)
    except Exception as error:  # each format fails in its own way
        raise UserError(f"{path} is not a file of plain weights. Save the encoder's state dict alone.") from error


def load_encoder(encoder: nn.Module, weights: dict[str, Tensor], source: str | Path) -> None:
    """Load every parameter of `encoder`. Tensors that it has no use for, such as a classifier's, are passed over."""
    weights = in_timm_layout(weights, encoder)
    if hasattr(encoder, "blocks"):  # some conversions look up every block of the file in the encoder
        depth = len(list(encoder.get_submodule("blocks").children()))
        weights = {key: value for key, value in weights.items() if _block(key) < depth}
    convert = getattr(sys.modules[type(encoder).__module__], "checkpoint_filter_fn", None)
    if convert:  # timm's own: it renames the authors' tensors and resamples a position embedding
        weights = convert(weights, encoder)
    needed = {key: value for key, value in encoder.state_dict().items() if value.dtype != torch.int64}
    unfit = [key for key, value in needed.items() if key not in weights or weights[key].shape != value.shape]
    if unfit:
        raise UserError(
            f"The weights '{source}' do not fit this encoder: {len(unfit)} of {len(needed)} tensors are missing or of "
            f"another shape, starting with {unfit[0]}. Name the architecture that they were trained in."
        )
    encoder.load_state_dict({key: weights[key] for key in needed}, strict=False)


def _block(key: str) -> int:
    return int(match[1]) if (match := re.match(r"blocks\.(\d+)\.", key)) else -1
