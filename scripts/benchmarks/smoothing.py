"""Flicker and lag of the temporal smoothing, on the 25 fps clips."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from benchmarks import Figure
from benchmarks._student import student
from monai_surg.inference import LivePredictor, TemporalSmoother, load_predictor
from monai_surg.media.framing import resize
from monai_surg.media.video import frame_times, read_video_frames

JUDGED_SIZE = (240, 240)


def measure(data: Path, scratch: Path) -> Iterator[Figure]:
    predictor = load_predictor(student(data, scratch))
    flickers, blinks, stills = [], [], []
    for clip in sorted((data / "clips").glob("*.mp4")):
        live, greys, raw, smooth = LivePredictor(predictor), [], [], []
        for frame in read_video_frames(clip, range(len(frame_times(clip)))):
            framed = predictor.prepare(frame)
            (prediction,) = predictor.run([framed])
            greys.append(cv2.cvtColor(resize(frame, JUDGED_SIZE).transpose(1, 2, 0), cv2.COLOR_RGB2GRAY))
            for masks, result in ((raw, prediction), (smooth, live.steady(framed, prediction))):
                masks.append(cv2.resize(result.mask(), JUDGED_SIZE, interpolation=cv2.INTER_NEAREST_EXACT))
        flows = motion(greys)
        flickers.append([flicker(raw, flows), flicker(smooth, flows)])
        blinks.append([blinking(raw), blinking(smooth)])
        stills.append(framed.pixels)
        yield Figure(f"flicker left in {clip.stem}", flickers[-1][1] / flickers[-1][0], "x")
    for name, figures in (("flicker", flickers), ("blinking", blinks)):
        before, after = np.mean(figures, axis=0)
        yield Figure(f"{name} without smoothing", 100 * before, "% of pixels a frame")
        yield Figure(f"{name} left", after / before, "x", at_most=0.5)
    pairs = list(zip(stills, stills[1:] + stills[:1], strict=True))
    for speed in (1, 3, 8):
        panning = max(lag(still, still, speed, pan=True) for still in stills)
        crossing = max(lag(front, back, speed, pan=False) for front, back in pairs)
        yield Figure(f"worst lag, camera panning {speed} px a frame", panning, "frames", at_most=1)
        yield Figure(f"worst lag, tissue crossing tissue at {speed} px a frame", crossing, "frames", at_most=1)


def motion(greys: list[np.ndarray]) -> list[np.ndarray]:
    """Where each pixel was a frame earlier, by Farneback's method, which is not the smoother's."""
    grid = np.indices(JUDGED_SIZE, np.float32)[::-1].transpose(1, 2, 0)
    pairs = zip(greys[1:], greys, strict=False)
    return [grid + cv2.calcOpticalFlowFarneback(now, then, None, 0.5, 3, 15, 3, 5, 1.2, 0) for now, then in pairs]


def flicker(masks: list[np.ndarray], flows: list[np.ndarray]) -> float:
    """The share of pixels whose class is not what the same tissue had a frame earlier."""
    moved = [
        cv2.remap(mask, flow, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
        for mask, flow in zip(masks, flows, strict=False)
    ]
    return float(np.mean(np.array(moved) != masks[1:]))


def blinking(masks: list[np.ndarray]) -> float:
    """The share of pixels that change class for one frame and change back. It needs no flow."""
    stack = np.array(masks)
    return float(np.mean((stack[:-2] == stack[2:]) & (stack[1:-1] != stack[2:])))


def lag(front: np.ndarray, back: np.ndarray, speed: int, *, pan: bool) -> float:
    """How many frames the smoothed edge trails a known one, as real tissue slides in from the left."""
    smoother, width = TemporalSmoother(), front.shape[2]
    columns, behind = np.arange(width), []
    for step in range(14):
        edge = width // 5 + speed * step
        frame = np.where(pan | (columns < edge), np.roll(front, speed * step, axis=2), back)
        inside = np.broadcast_to(1 / (1 + np.exp((columns + 0.5 - edge) / 2)), front.shape[1:]).astype(np.float32)
        smoothed = smoother(frame, np.stack([1 - inside, inside]))
        behind.append((edge - (smoothed[1] > 0.5).sum(1).mean()) / speed)
    return float(np.mean(behind[7:]))
