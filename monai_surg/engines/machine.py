"""Making the most of the machine: kernels and precision."""

import copy
import platform
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn

from monai_surg.data.hashing import digest
from monai_surg.files import cache_folder, read_json, write_json
from monai_surg.networks.device import autocast
from monai_surg.process import keep_freed_memory

_PROBE_FRAMES = 2
_TENSOR_CORES = (7, 0)  # the compute capability from which float16 is fast


@contextmanager
def tuned_for_training(device: torch.device) -> Iterator[None]:
    """During the block, let a GPU time its kernels for steps that are all of one shape, and multiply in TF32."""
    keep_freed_memory()
    with ExitStack() as undo:
        if device.type == "cuda":
            undo.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.backends.cudnn.benchmark = True
            torch.set_float32_matmul_precision("high")
        yield


def faster_precision(network: nn.Module, size: tuple[int, ...], batch_size: int) -> str:
    """Name the faster way to train this network here: float32, or the device's half precision. It is measured once."""
    device = next(network.parameters()).device
    cuda = device.type == "cuda"
    if not (half := _half_precision(device)):
        return "float32"
    hardware = torch.cuda.get_device_name(device) if cuda else (platform.node(), torch.get_num_threads())
    path = cache_folder("precision") / digest(hardware, torch.__version__, repr(network), size, batch_size)
    if not path.exists():
        images = torch.zeros(batch_size if cuda else _PROBE_FRAMES, 3, *size, device=device)
        probe = copy.deepcopy(network).train()
        seconds = {name: _step_seconds(probe, images, name) for name in ("float32", half)}
        write_json(path, min(seconds, key=lambda name: seconds[name]))
    return read_json(path)


def _half_precision(device: torch.device) -> str | None:
    if device.type == "cuda":
        if torch.cuda.is_bf16_supported(including_emulation=False):
            return "bfloat16"
        return "float16" if torch.cuda.get_device_capability(device) >= _TENSOR_CORES else None
    native = device.type == "cpu" and torch.backends.mkldnn.is_available()
    return "bfloat16" if native and torch.ops.mkldnn._is_mkldnn_bf16_supported() else None


def _step_seconds(network: nn.Module, images: torch.Tensor, precision: str) -> float:
    times = []
    for _ in range(3):
        started = time.perf_counter()
        with autocast(images.device, getattr(torch, precision)):
            loss = network(images.contiguous(memory_format=torch.channels_last)).float().mean()
        loss.backward()
        loss.item()  # waits for the device
        times.append(time.perf_counter() - started)
    return min(times)
