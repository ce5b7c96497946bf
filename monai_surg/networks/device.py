"""Choosing where a network runs."""

import os

import torch

from monai_surg.errors import UserError


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """Return CUDA when `name` is "auto" and there is one, otherwise the device named."""
    if name == "auto":
        return torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"The device '{name}' is not available here. Set device to auto, cpu or cuda.") from error
