"""Collectives for the processes of a `torchrun` job. In a single process, each does nothing.

Numbers travel over gloo on the CPU. `ignite.distributed` would send them through the GPU, and so wait for it each step.
"""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.distributed as dist


def initialize(device: torch.device) -> None:
    """Join the other processes, if `torchrun` started this one."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def is_rank_zero() -> bool:
    """Whether this is the process that writes."""
    return rank() == 0


def partition[T](items: Sequence[T]) -> Sequence[T]:
    """This process's part of `items`. The parts may differ in length, and nothing is repeated."""
    return items[len(items) * rank() // world_size() : len(items) * (rank() + 1) // world_size()]


def all_gather[T](value: T) -> list[T]:
    """Every process's `value`, in rank order. It returns once all have called it."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    dist.all_gather_object(values, value)
    return values


def all_reduce_max(value: float) -> float:
    """The largest of every process's `value`. It is quick enough to call at each step."""
    if world_size() == 1:
        return value
    tensor = torch.tensor(value, dtype=torch.float64)
    dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return tensor.item()


def broadcast(tensors: Iterable[torch.Tensor]) -> None:
    """Overwrite `tensors` with the first process's, in one message for each type."""
    if world_size() == 1:
        return
    tensors = list(tensors)
    for kind in dict.fromkeys(tensor.dtype for tensor in tensors):
        alike = [tensor for tensor in tensors if tensor.dtype == kind]
        flat = torch.cat([tensor.flatten() for tensor in alike])
        dist.broadcast(flat, 0)
        for tensor, values in zip(alike, flat.split([tensor.numel() for tensor in alike]), strict=True):
            tensor.data.copy_(values.view_as(tensor))
