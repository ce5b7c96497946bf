"""Making the most of the machine: memory allocation, kernels and precision."""

import copy
import ctypes
import platform
import time

import torch
from torch import nn

from monai_surg.data.hashing import digest
from monai_surg.files import cache_folder, read_json, write_json

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_PROBE_FRAMES = 2


def tune(device: torch.device) -> None:
    """Set this process up for training steps that are all of one shape."""
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high")
    elif platform.libc_ver()[0] == "glibc":
        # glibc returns large blocks to the kernel when they are freed, so every step would fault its pages in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def faster_precision(network: nn.Module, size: tuple[int, ...], batch_size: int) -> str:
    """Return "float32" or "bfloat16", whichever trains this network faster here. It is measured once."""
    device = next(network.parameters()).device
    cuda = device.type == "cuda"
    if not (torch.cuda.is_bf16_supported(including_emulation=False) if cuda else _cpu_has_bfloat16()):
        return "float32"
    hardware = torch.cuda.get_device_name(device) if cuda else (platform.node(), torch.get_num_threads())
    path = cache_folder("precision") / digest(hardware, torch.__version__, repr(network), size, batch_size)
    if not path.exists():
        images = torch.zeros(batch_size if cuda else _PROBE_FRAMES, 3, *size, device=device)
        probe = copy.deepcopy(network).train()
        seconds = {name: _step_seconds(probe, images, name) for name in ("float32", "bfloat16")}
        write_json(path, min(seconds, key=lambda name: seconds[name]))
    return read_json(path)


def _cpu_has_bfloat16() -> bool:
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def _step_seconds(network: nn.Module, images: torch.Tensor, precision: str) -> float:
    times = []
    for _ in range(3):
        started = time.perf_counter()
        with torch.autocast(images.device.type, torch.bfloat16, enabled=precision == "bfloat16"):
            loss = network(images.contiguous(memory_format=torch.channels_last)).float().mean()
        loss.backward()
        loss.item()  # waits for the device
        times.append(time.perf_counter() - started)
    return min(times)
