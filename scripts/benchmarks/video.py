"""From a video file to its overlay: against an earlier version, a stock MONAI loop, the bare network and the codecs."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from urllib.request import urlopen

import av
import cv2
import numpy as np
import torch
from monai.data import ThreadDataLoader
from monai.data.video_dataset import VideoFileDataset
from monai.inferers import SimpleInferer
from monai.transforms import AsDiscrete, Compose, Resize, ScaleIntensityRange
from monai.visualize import blend_images

from benchmarks import Figure, seconds
from monai_surg.data.synthetic import draw_scene
from monai_surg.errors import UserError
from monai_surg.inference import LivePredictor, draw_overlay, load_predictor, open_run
from monai_surg.media.video import decode_pictures, read_video_frames
from monai_surg.media.video_writer import VideoWriter
from monai_surg.threads import in_threads

CLIPS, FRAMES_A_CLIP = 6, 50
FRAMES = CLIPS * FRAMES_A_CLIP
STOCK_FRAMES = 24
LIVE_SECONDS = 10
COMMAND = [sys.executable, "-P", "-c", "from monai_surg.cli.main import main; main()"]


def measure(
    data: Path | None, scratch: Path, run: Path | None = None, device: str = "cpu", released: Path | None = None
) -> Iterator[Figure]:
    """Without `data`, the video shows drawn scenes. The targets are for a run of the default recipe on a CPU."""
    if run is None:
        if data is None:
            raise UserError("Give the video benchmark a run with --run, or data to train one with --data.")
        from benchmarks._student import student

        run = student(data, scratch)
    small = recording(data, scratch / "480p.mp4", (854, 480))
    large = recording(data, scratch / "1080p.mp4", (1920, 1080))

    def command(video: Path, *options: str, checkout: Path | None = None) -> float:
        """The seconds that `predict` reports, which leave out starting and loading the model."""
        model = as_released(run, scratch / "released") if checkout else run
        arguments = [model, video, "--out", tempfile.mkdtemp(dir=scratch), "--device", device, "--json", *options]
        environment = os.environ | ({"PYTHONPATH": str(checkout)} if checkout else {})
        return json.loads(subprocess.check_output([*COMMAND, "predict", *arguments], env=environment))["seconds"]

    for when in ("converting the model", "after that"):
        yield Figure(f"command to a one-frame overlay, {when}", seconds(lambda: command(small, "--end", "0.01")), "s")
    ours = FRAMES / command(small)
    yield Figure("file to overlay, 854x480", ours, "frames/s")
    if released:
        earlier = FRAMES / command(small, checkout=released)
        yield Figure("the earlier version", earlier, "frames/s")
        yield Figure("against the earlier version", ours / earlier, "x", at_least=8)
    taken, codecs = command(large), seconds(lambda: transcode(large, scratch / "copy.mp4"))
    yield Figure("file to overlay, 1920x1080", FRAMES / taken, "frames/s")
    yield Figure("decoding and encoding alone, 1920x1080", FRAMES / codecs, "frames/s")
    yield Figure("time over that of the codecs, 1920x1080", taken / codecs, "x", at_most=2)
    stock, bare = stock_rate(run, small, scratch, device), bare_rate(run, device)
    yield Figure("stock MONAI loop, same weights", stock, "frames/s")
    yield Figure("against the stock loop", ours / stock, "x", at_least=3)
    yield Figure("the bare eager network on every frame", bare, "frames/s")
    yield Figure("against the bare network", ours / bare, "x")

    live = LivePredictor(load_predictor(run, device=device))
    frames = read_video_frames(small, range(FRAMES // 2))
    waits = [1000 * seconds(lambda frame=frame: draw_overlay(frame, live(frame))) for frame in frames]
    for name, share in (("median", 50), ("95th percentile", 95)):
        yield Figure(f"LivePredictor, frame to overlay at 854x480, {name}", float(np.percentile(waits, share)), "ms")
    yield from served(run, small, device)


def served(run: Path, video: Path, device: str) -> Iterator[Figure]:
    """What a page gets from `live` for ten seconds of a video that plays at 25 frames a second."""
    command = [*COMMAND, "live", run, video, "--port", "0", "--no-browser", "--device", device]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(found[1] for line in server.stderr if (found := re.search(r"live at (\S+)", line)))
            number, ages, end = "0", [], None
            while end is None or time.monotonic() < end:
                with urlopen(f"{address}frame?after={number}") as response:
                    if response.read():
                        number, end = response.headers["X-Number"], end or time.monotonic() + LIVE_SECONDS
                        ages.append(int(response.headers["X-Age"]))
        finally:
            server.terminate()
    yield Figure("live, pictures served", len(ages) / LIVE_SECONDS, "frames/s")
    for name, share in (("median", 50), ("95th percentile", 95)):
        yield Figure(f"live, from a frame's arrival to its picture, {name}", float(np.percentile(ages, share)), "ms")


def recording(data: Path | None, path: Path, size: tuple[int, int]) -> Path:
    """Join the starts of the six clips, or of six drawn scenes, between black borders, as H.264 with B-frames."""
    width, height = size
    if data:
        clips = [read_video_frames(clip, range(FRAMES_A_CLIP)) for clip in sorted((data / "clips").glob("*.mp4"))]
    else:
        clips = [[draw_scene(clip, n / 25, (240, 240))[0] for n in range(FRAMES_A_CLIP)] for clip in range(CLIPS)]
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=25, options={"preset": "veryfast", "crf": "20"})
        stream.codec_context.width, stream.codec_context.height = size
        for clip in clips:
            for frame in clip:
                canvas = np.zeros((height, width, 3), np.uint8)
                lit = canvas[:, width // 10 : -width // 10]
                lit[:] = cv2.resize(frame.transpose(1, 2, 0), lit.shape[1::-1])
                container.mux(stream.encode(av.VideoFrame.from_ndarray(canvas, "rgb24")))
        container.mux(stream.encode())
    return path


def as_released(run: Path, folder: Path) -> Path:
    """A copy of a run in version 1 of the format, which has no familiarity."""
    shutil.copytree(run, folder, ignore=shutil.ignore_patterns("private", "*.onnx", "*.ts"))
    metadata = json.loads((path := folder / "configs" / "metadata.json").read_text())
    metadata["monai_surg"]["format_version"] = 1
    metadata["monai_surg"]["model"].pop("familiarity", None)
    path.write_text(json.dumps(metadata))
    return folder


def transcode(source: Path, target: Path) -> None:
    """Decode and encode as `predict` does, overlapped, with nothing between them: not even a conversion of colour."""
    with VideoWriter(target, 25) as writer:
        frames = decode_pictures(source, range(FRAMES))
        with closing(in_threads(lambda frame: writer.write(frame[1], frame[0] / 25), frames, 1)) as written:
            list(written)


def stock_rate(run: Path, video: Path, scratch: Path, device: str) -> float:
    """MONAI's video dataset, threaded loader, transforms, inferer and blend, written by OpenCV."""
    opened = open_run(run)
    network, inferer = opened.network(device=device), SimpleInferer()
    dataset = VideoFileDataset(str(video), transform=ScaleIntensityRange(0, 255, 0.0, 1.0))
    shrink = Resize(opened.spec.size, mode="bilinear")
    to_mask = Compose([Resize((480, 854), mode="bilinear"), AsDiscrete(argmax=True)])
    writer = cv2.VideoWriter(str(scratch / "stock.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 25, (854, 480))

    def loop(frames: int) -> None:
        for batch in islice(ThreadDataLoader(dataset, batch_size=4), frames // 4):
            batch = batch.to(device)
            with torch.inference_mode():
                logits = inferer(torch.stack([shrink(image) for image in batch]), network)
            for image, scores in zip(batch, logits, strict=True):
                blended = blend_images(image, to_mask(scores), alpha=0.35, rescale_arrays=False, cmap="hsv")
                pixels = np.asarray(blended.cpu() * 255).astype(np.uint8).transpose(1, 2, 0)
                writer.write(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))

    loop(4)
    taken = seconds(lambda: loop(STOCK_FRAMES))
    writer.release()
    return STOCK_FRAMES / taken


def bare_rate(run: Path, device: str) -> float:
    """Batches of four that are already on the device, in float32."""
    opened = open_run(run)
    network, batch = opened.network(device=device), torch.rand(4, 3, *opened.spec.size, device=device)
    with torch.inference_mode():
        return len(batch) / seconds(lambda: network(batch).sum().item(), repeats=3)
