"""What the processes of a `torchrun` job tell each other. In a single process, each of these is trivial."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import distributed

T = TypeVar("T")


def join(device: torch.device) -> None:
    """Join the other processes, if `torchrun` started this one."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def index() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def is_first() -> bool:
    """Whether this is the process that writes."""
    return index() == 0


def share(items: Sequence[T]) -> Sequence[T]:
    """This process's part of `items`. The parts may differ in length, and nothing is repeated."""
    return items[len(items) * index() // count() : len(items) * (index() + 1) // count()]


def gather(value: T) -> list[T]:
    """Every process's `value`, in rank order. It returns once all have called it."""
    if count() == 1:
        return [value]
    values: list[Any] = [None] * count()
    distributed.all_gather_object(values, value)
    return values


def largest(value: float) -> float:
    """The largest of every process's `value`. It is quick enough to call at each step."""
    if count() == 1:
        return value
    tensor = torch.tensor(value, dtype=torch.float64)
    distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
    return tensor.item()


def copy_from_first(tensors: Iterable[torch.Tensor]) -> None:
    """Overwrite `tensors` with the first process's, in one message for each type."""
    if count() == 1:
        return
    tensors = list(tensors)
    for kind in dict.fromkeys(tensor.dtype for tensor in tensors):
        alike = [tensor for tensor in tensors if tensor.dtype == kind]
        flat = torch.cat([tensor.flatten() for tensor in alike])
        distributed.broadcast(flat, 0)
        for tensor, values in zip(alike, flat.split([tensor.numel() for tensor in alike]), strict=True):
            tensor.data.copy_(values.view_as(tensor))
