"""Frames a second in training: the bundles as users run them, against stock MONAI and against the bare step."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from benchmarks import Figure
from benchmarks._isolated import isolated, peak_memory

_CUDA = torch.cuda.is_available()


def measure(data: Path, scratch: Path) -> Iterator[Figure]:
    from benchmarks._stock_mean_teacher import step_times

    liver = data / "cholecseg8k"
    for name, quick, steps in (("quick", True, 80), ("paper", False, 200 if _CUDA else 4)):
        options = {"quick": quick, "max_steps": steps, "unlabelled_dir": data / "unlabelled"}
        ours, bare, used, _ = isolated(_ours, "liver_mean_teacher", liver, scratch / name, options)
        widths, batch = used["widths"], used["batch_size"]
        peer = _rate(isolated(step_times, liver, used["size"], widths, batch, steps, _CUDA))
        yield Figure(f"{name}, ours in {used['precision_used']}", ours * batch, "frames/s")
        yield Figure(f"{name}, stock MONAI", peer * batch, "frames/s")
        yield Figure(f"{name}, against stock MONAI", ours / peer, "x", at_least=3 if _CUDA else 2)
        if used["precision_used"] != "float32":
            options["precision"] = "float32"
            plain = isolated(_ours, "liver_mean_teacher", liver, scratch / f"{name}32", options)[0]
            peer = _rate(isolated(step_times, liver, used["size"], widths, batch, steps, False))
            yield Figure(f"{name}, against stock MONAI, both in float32", plain / peer, "x")
        yield Figure(f"{name}, share of the bare step's rate", ours / bare, at_least=0.9)

    options = {"max_steps": 120, "method": "supervised", "classes": None, "whole_frames": 0}
    ours, bare, used, memory = isolated(_ours, "surgical_anatomy", data / "endoscapes", scratch / "anatomy", options)
    yield Figure("surgical_anatomy on Endoscapes, share of the bare step's rate", ours / bare, at_least=0.9)
    yield Figure("surgical_anatomy on Endoscapes, peak memory", memory, "MB", at_most=6000)


def _rate(times: list[float]) -> float:
    """Steps a second, leaving out the first quarter as warm-up."""
    first = len(times) // 4
    return (len(times) - 1 - first) / (times[-1] - times[first])


def _ours(bundle: str, data: Path, out: Path, options: dict[str, Any]) -> tuple[float, float, dict[str, Any], float]:
    """Return the bundle's steps a second, the bare step's, the settings that were used and the peak memory."""
    from monai_surg.engines import train

    times: list[float] = []
    settings = {"classes": "liver", "dataset_dir": data, "output_dir": out, "val_interval": 1} | options
    with peak_memory() as memory:
        run = train(bundle, on_progress=lambda _: times.append(time.perf_counter()), **settings)
    used = run.training["settings"]
    return _rate(times), _rate(_bare_step_times(run.network(device="auto"), used)), used, memory[0]


def _bare_step_times(student: torch.nn.Module, used: dict[str, Any]) -> list[float]:
    """Student, teacher, optimiser and EMA on a tensor that is already there, with next to no loss."""
    from monai_surg.handlers import EmaTeacher, frozen_copy
    from monai_surg.networks import freeze_early_layers

    if "recipe.frozen" in used:
        freeze_early_layers(student, used["recipe.frozen"])
    device = next(student.parameters()).device
    teacher = frozen_copy(student)
    ema, optimizer = EmaTeacher(student, teacher), torch.optim.Adam(student.train().parameters(), 1e-5, fused=True)
    size = used.get("recipe.window_size") or used["size"]
    images = torch.rand(used.get("recipe.batch_size") or used["batch_size"], 3, *size, device=device)
    images = images.contiguous(memory_format=torch.channels_last)
    times = []
    for _ in range(used["max_steps"]):
        with torch.autocast(device.type, torch.bfloat16, enabled=used["precision_used"] == "bfloat16"):
            if used["method"] == "mean_teacher":
                teacher(images)
            loss = student(images).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        ema.update(0.99)
        times.append(time.perf_counter())
    return times
