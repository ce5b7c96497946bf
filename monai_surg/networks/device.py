"""Choosing where a network runs."""

import logging
import os
import warnings
from functools import cache

import torch

from monai_surg.errors import UserError

logger = logging.getLogger(__name__)


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """Return the device `name`. Under `torchrun`, "cuda" is this process's own card.

    "auto" is that card if this build of torch can compute on it, and otherwise the CPU, with a warning that says why.

    Example:
        >>> choose_device("cpu")
        device(type='cpu')
    """
    name = str(name).lower()
    card = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    if name == "auto":
        return _card_or_cpu(card)
    name = card if name == "cuda" else name
    if fault := _fault(name):
        raise UserError(f"The device '{name}' cannot be used ({fault}). Set device to auto or cpu.")
    return torch.device(name)


def describe_device(device: torch.device) -> str:
    """Name a device for a message, as in "the CPU (2 threads)" or "cuda:0 (Tesla T4)"."""
    if device.type == "cpu":
        threads = torch.get_num_threads()
        return f"the CPU ({threads} thread{'s' * (threads > 1)})"
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)


@cache
def _card_or_cpu(card: str) -> torch.device:
    with warnings.catch_warnings():  # torch's own, about an old driver or a missing kernel, are said once below
        warnings.simplefilter("ignore")
        cards = torch.cuda.device_count()  # asks the driver's NVML, so it also counts cards that torch cannot use
        fault = _fault(card) if cards else None
    if fault and int(os.environ.get("WORLD_SIZE", 1)) > 1:  # one process alone must not fall back
        raise UserError(f"{card} cannot be used ({fault}). Start one process for each GPU, or set device to cpu.")
    if fault:
        logger.warning(f"The GPU is not used ({fault}). Install the build of torch that fits its driver and model.")
    return torch.device(card if cards and not fault else "cpu")


def _fault(device: str) -> str | None:
    """Why nothing can be computed on a device. Only launching a kernel shows that torch has none for the card."""
    try:
        torch.ones(1, device=device).add(1).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        return str(error).strip().partition("\n")[0].rstrip(".")
    return None


def autocast(device: torch.device, precision: torch.dtype) -> torch.autocast:
    """A context in which a network computes in `precision`."""
    reduced = precision != torch.float32
    return torch.autocast(device.type, precision if reduced else None, enabled=reduced)
