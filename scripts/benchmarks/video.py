"""From a video file to its overlay, against a stock MONAI loop and the model zoo's endoscopy network."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np
import torch
from monai.data import ThreadDataLoader
from monai.data.video_dataset import VideoFileDataset
from monai.inferers import SimpleInferer
from monai.networks.nets import FlexibleUNet
from monai.transforms import AsDiscrete, Compose, Resize, ScaleIntensityRange
from monai.visualize import blend_images

from benchmarks import Figure, seconds
from benchmarks._student import student
from monai_surg.inference import LivePredictor, draw_overlay, load_predictor, open_run, predict
from monai_surg.media.video import read_video_frames

STOCK_FRAMES = 48


def measure(data: Path, scratch: Path) -> Iterator[Figure]:
    run = student(data, scratch)
    small = recording(data, scratch / "480p.mp4", (854, 480), 50)
    large = recording(data, scratch / "1080p.mp4", (1920, 1080), 15)

    def start_up() -> None:
        command = [Path(sys.executable).with_name("monai-surg"), "predict", run, small, "--end", "0.01"]
        subprocess.run([*command, "--out", tempfile.mkdtemp(dir=scratch)], check=True, capture_output=True)

    yield Figure("command to a one-frame overlay, converting the model", seconds(start_up), "s")
    yield Figure("command to a one-frame overlay, after that", seconds(start_up), "s")

    def rate(video: Path, frames: int, runtime: str = "auto") -> float:
        predictor = load_predictor(run, device="cpu", runtime=runtime, throughput=True)
        return frames / seconds(lambda: predict(predictor, video, tempfile.mkdtemp(dir=scratch)))

    ours, stock, zoo = rate(small, 300), stock_rate(run, small, scratch), zoo_rate()
    yield Figure("file to overlay, 854x480", ours, "frames/s")
    yield Figure("file to overlay, 854x480, ONNX Runtime", rate(small, 300, "onnxruntime"), "frames/s")
    yield Figure("file to overlay, 1920x1080", rate(large, 90), "frames/s")
    yield Figure("stock MONAI loop, same weights", stock, "frames/s")
    yield Figure("the zoo network's forward pass", zoo, "frames/s")
    yield Figure("against the stock loop", ours / stock, "x", at_least=3)
    yield Figure("against the zoo network", ours / zoo, "x", at_least=15)

    live = LivePredictor(load_predictor(run, device="cpu"))
    frames = list(read_video_frames(small, range(200)))
    waits = [1000 * seconds(lambda frame=frame: draw_overlay(frame, live(frame))) for frame in frames]
    yield Figure("live, frame to overlay at 854x480, median", float(np.median(waits)), "ms")
    yield Figure("live, frame to overlay at 854x480, 99th percentile", float(np.percentile(waits, 99)), "ms")


def recording(data: Path, path: Path, size: tuple[int, int], frames_a_clip: int) -> Path:
    """Join the starts of the six clips between black borders, as H.264 with B-frames."""
    width, height = size
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=25, options={"preset": "veryfast", "crf": "20"})
        stream.codec_context.width, stream.codec_context.height = size
        for clip in sorted((data / "clips").glob("*.mp4")):
            for frame in read_video_frames(clip, range(frames_a_clip)):
                canvas = np.zeros((height, width, 3), np.uint8)
                lit = canvas[:, width // 10 : -width // 10]
                lit[:] = cv2.resize(frame.transpose(1, 2, 0), lit.shape[1::-1])
                container.mux(stream.encode(av.VideoFrame.from_ndarray(canvas, "rgb24")))
        container.mux(stream.encode())
    return path


def stock_rate(run: Path, video: Path, scratch: Path) -> float:
    """MONAI's video dataset, threaded loader, transforms, inferer and blend, written by OpenCV."""
    opened = open_run(run)
    network, inferer = opened.network(), SimpleInferer()
    dataset = VideoFileDataset(str(video), transform=ScaleIntensityRange(0, 255, 0.0, 1.0))
    shrink = Resize(opened.spec.size, mode="bilinear")
    to_mask = Compose([Resize((480, 854), mode="bilinear"), AsDiscrete(argmax=True)])
    writer = cv2.VideoWriter(str(scratch / "stock.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 25, (854, 480))

    def loop(frames: int) -> None:
        for batch in islice(ThreadDataLoader(dataset, batch_size=4), frames // 4):
            with torch.inference_mode():
                logits = inferer(torch.stack([shrink(image) for image in batch]), network)
            for image, scores in zip(batch, logits, strict=True):
                blended = blend_images(image, to_mask(scores), alpha=0.35, rescale_arrays=False, cmap="hsv")
                pixels = np.asarray(blended * 255).astype(np.uint8).transpose(1, 2, 0)
                writer.write(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))

    loop(4)
    taken = seconds(lambda: loop(STOCK_FRAMES))
    writer.release()
    return STOCK_FRAMES / taken


def zoo_rate() -> float:
    """The network of the zoo's endoscopic_tool_segmentation bundle. Its speed does not depend on its weights."""
    network = FlexibleUNet(3, 2, "efficientnet-b2", pretrained=False, is_pad=False, pre_conv=None).eval()
    image = torch.rand(1, 3, 736, 480)
    with torch.inference_mode():
        return 1 / seconds(lambda: network(image), repeats=6)
