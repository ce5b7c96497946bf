"""How caching and pseudo-labelling grow with the unlabelled pool."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import Figure, seconds
from benchmarks._isolated import isolated, peak_memory
from monai_surg.data.synthetic import draw_scene
from monai_surg.data.unlabelled import read_unlabelled
from monai_surg.media.video_writer import write_video


def measure(data: Path, scratch: Path) -> Iterator[Figure]:
    scenes = [draw_scene(0, time / 4)[0] for time in range(100)]
    for count in (1000, 10_000):
        write_video(scratch / f"{count}.mp4", itertools.islice(itertools.cycle(scenes), count), rate=1)
    small, large = (isolated(_grow, scratch / f"{count}.mp4") for count in (1000, 10_000))
    yield Figure("caching 10,000 frames", large[0], "s")
    yield Figure("caching time, 10,000 frames against 1,000", large[0] / small[0], "x", at_most=11)
    yield Figure("caching memory, 10,000 frames against 1,000", large[1] / small[1], "x", at_most=1.2)
    yield Figure("pseudo-labelling memory, 10,000 frames against 1,000", large[2] / small[2], "x", at_most=1.1)
    ours, bare = isolated(_rates, data / "unlabelled" / "VID70.mp4", scratch)
    yield Figure("pseudo-labelling with ResNet-18 at 160x256", ours, "frames/s")
    yield Figure("pseudo-labelling, share of the bare network's rate", ours / bare, at_least=0.85)


def _grow(video: Path) -> tuple[float, float, float]:
    """Return the seconds and the peak memory of caching, and the peak memory of pseudo-labelling."""
    from monai_surg.data import CachedFrames, FrameCache, PseudoLabelledFrames
    from monai_surg.handlers import PseudoLabeller
    from monai_surg.inference import ModelSpec
    from monai_surg.networks import PyramidUNet

    with peak_memory() as caching:
        frames = CachedFrames(read_unlabelled(video), size=(64, 96), cache=FrameCache())
        taken = seconds(frames.fill)
    dataset = PseudoLabelledFrames(frames, folder=video.with_suffix(""))
    with peak_memory() as labelling:
        PseudoLabeller(PyramidUNet(widths=(4, 4)), ModelSpec(("any",), (64, 96)), dataset).write()
    return taken, caching[0], labelling[0]


def _rates(video: Path, scratch: Path) -> tuple[float, float]:
    import torch

    from monai_surg.data import CachedFrames, FrameCache, PseudoLabelledFrames
    from monai_surg.engines import prepare_network
    from monai_surg.engines.machine import tuned_for_training
    from monai_surg.handlers import PseudoLabeller
    from monai_surg.inference import ModelSpec
    from monai_surg.networks import ResNetFCN, choose_device

    size, device = (160, 256), choose_device()
    network = prepare_network(ResNetFCN(backbone="resnet18", output_stride=16), device=device).eval()
    frames = CachedFrames(read_unlabelled(video)[:256], size=size, cache=FrameCache())
    frames.fill()
    images = torch.from_numpy(np.stack([frames[index]["image"] for index in range(8)])).to(device) / 255
    images = images.contiguous(memory_format=torch.channels_last)
    labeller = PseudoLabeller(network, ModelSpec(("any",), size), PseudoLabelledFrames(frames, folder=scratch / "soft"))
    with tuned_for_training(device):
        with torch.inference_mode():
            network(images)
            bare = seconds(lambda: [network(images).sum().item() for _ in range(len(frames) // 8)])
        return len(frames) / seconds(labeller.write), len(frames) / bare
