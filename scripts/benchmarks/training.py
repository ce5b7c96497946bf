"""Frames a second in training: the bundles as users run them, against stock MONAI and against the bare step."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from benchmarks import Figure
from benchmarks._isolated import isolated, peak_memory
from monai_surg.networks import choose_device

_CUDA = choose_device().type == "cuda"


def measure(data: Path, scratch: Path) -> Iterator[Figure]:
    liver, pool = data / "cholecseg8k", {"unlabelled_dir": data / "unlabelled"}
    yield from mean_teacher(liver, scratch, quick=True, max_steps=120, **pool)
    yield from mean_teacher(liver, scratch, quick=False, max_steps=200 if _CUDA else 4, **pool)
    yield from default_recipe(data / "endoscapes", scratch, max_steps=120)


def mean_teacher(data: Path, scratch: Path, **options: Any) -> Iterator[Figure]:
    """Fu's bundle beside the same method in stock MONAI, which has mixed precision on a GPU, and the bare step."""
    from benchmarks._stock_mean_teacher import step_times

    name, options = "quick" if options["quick"] else "paper", {"classes": "liver", **options}
    ours, share, used, _ = isolated(_ours, "liver_mean_teacher", data, scratch / name, options)
    batch = used["batch_size"]
    peer = _rate(isolated(step_times, data, used["size"], used["widths"], batch, used["max_steps"], _CUDA))
    yield Figure(f"{name}, ours in {used['precision_used']}", ours * batch, "frames/s")
    yield Figure(f"{name}, stock MONAI", peer * batch, "frames/s")
    yield Figure(f"{name}, against stock MONAI", ours / peer, "x", at_least=3 if _CUDA else 2)
    if used["precision_used"] != "float32" and not _CUDA:
        plain = isolated(_ours, "liver_mean_teacher", data, scratch / f"{name}32", options | {"precision": "float32"})
        yield Figure(f"{name}, against stock MONAI, both in float32", plain[0] / peer, "x")
    yield Figure(f"{name}, share of the bare step's rate", share, at_least=0.9)


def default_recipe(data: Path, scratch: Path, **options: Any) -> Iterator[Figure]:
    """The supervised steps of `surgical_anatomy`, on windows, beside the bare step."""
    options |= {"method": "supervised", "whole_frames": 0}
    ours, share, used, memory = isolated(_ours, "surgical_anatomy", data, scratch / "anatomy", options)
    yield Figure(f"surgical_anatomy, in {used['precision_used']}", ours * used["recipe.batch_size"], "frames/s")
    yield Figure("surgical_anatomy, share of the bare step's rate", share, at_least=0.9)
    yield Figure("surgical_anatomy, peak memory", memory, "MB", at_most=6000)


def _rate(times: list[float]) -> float:
    """Steps a second, leaving out the first quarter as warm-up."""
    first = len(times) // 4
    return (len(times) - 1 - first) / (times[-1] - times[first])


def _ours(bundle: str, data: Path, out: Path, options: dict[str, Any]) -> tuple[float, float, dict[str, Any], float]:
    """Return the bundle's steps a second, their share of the bare step's, the settings used and the peak memory."""
    from monai_surg.engines import train
    from monai_surg.process import start_command

    start_command()
    times: list[float] = []
    with peak_memory() as memory:
        settings = {"dataset_dir": data, "output_dir": out, "val_interval": 1} | options
        run = train(bundle, on_progress=lambda _: times.append(time.perf_counter()), **settings)
    used = run.training["settings"]
    return _rate(times), _rate(times) / _rate(_bare_step_times(run.network(device="auto"), used)), used, memory[0]


def _bare_step_times(student: torch.nn.Module, used: dict[str, Any]) -> list[float]:
    """Student, teacher, optimiser and EMA on a tensor that is already there, with next to no loss."""
    from monai_surg.engines.machine import tuned_for_training
    from monai_surg.handlers import EmaTeacher, frozen_copy
    from monai_surg.networks import freeze_early_layers
    from monai_surg.networks.device import autocast

    if "recipe.frozen" in used:
        freeze_early_layers(student, used["recipe.frozen"])
    device = next(student.parameters()).device
    teacher = frozen_copy(student)
    ema, optimizer = EmaTeacher(student, teacher), torch.optim.Adam(student.train().parameters(), 1e-5, fused=True)
    size = used.get("recipe.window_size") or used["size"]
    images = torch.rand(used.get("recipe.batch_size") or used["batch_size"], 3, *size, device=device)
    images = images.contiguous(memory_format=torch.channels_last)
    times = []
    with tuned_for_training(device):
        for _ in range(used["max_steps"]):
            with autocast(device, getattr(torch, used["precision_used"])):
                if used["method"] == "mean_teacher":
                    teacher(images)
                loss = student(images).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            ema.update(0.99)
            times.append(time.perf_counter())
    return times
