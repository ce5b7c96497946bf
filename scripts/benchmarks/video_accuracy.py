"""What a video shows against what stills give: Dice, flicker, and how far an instrument's edge trails."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import product, tee
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from benchmarks import Figure
from benchmarks._student import student
from monai_surg.data.catalogue import class_key
from monai_surg.inference import LivePredictor, ModelSpec, Prediction, Predictor, load_predictor
from monai_surg.inference.video.recorded import predict_recorded
from monai_surg.media.crop import Crop
from monai_surg.media.field_of_view import FieldTracker, find_field
from monai_surg.media.framing import resize
from monai_surg.media.images import IGNORE, read_image
from monai_surg.media.picture import Picture
from monai_surg.media.video import frame_times, read_video_frames

JUDGED_SIZE = (240, 240)
FLICKER_FRAMES = 21
MOVING_VIEWS = 38

WAYS = ("a file", "a live feed")

#: A frame, and its true mask if it is to be scored.
Labelled = tuple[np.ndarray, np.ndarray | None]


def measure(data: Path, scratch: Path, run: Path | None = None, device: str = "cpu") -> Iterator[Figure]:
    """`run` is trained on CholecSeg8k or on Endoscapes."""
    predictor = load_predictor(run or student(data, scratch), device=device)
    yield from accuracy(predictor, data)
    yield from lags(data)


def accuracy(predictor: Predictor, data: Path) -> Iterator[Figure]:
    names = json.loads((data / "cholecseg8k" / "classes.json").read_text())
    if on_clips := set(map(class_key, predictor.spec.data_classes)) <= set(map(class_key, names)):
        patients = json.loads((data / "cholecseg8k" / "split.json").read_text())["val"]
        images = [path for name in patients for path in sorted((data / "cholecseg8k" / "images" / name).iterdir())]
        pairs = [(path, mask_of(path)) for path in images[:: len(images) // MOVING_VIEWS]]
    else:
        lines = (data / "endoscapes" / "seg_label_map.txt").read_text().split()
        names = {name: value for value, name in enumerate(lines)}
        images = sorted((data / "endoscapes" / "val_seg").glob("*.jpg"))
        pairs = [
            (path, data / "endoscapes" / "semseg" / f"{path.stem}.png")
            for path in images[:: len(images) // MOVING_VIEWS]
        ]
    table, values = np.zeros(256, np.uint8), {class_key(name): value for name, value in names.items()}
    table[IGNORE] = IGNORE
    for value, name in enumerate(predictor.spec.classes, 1):
        table[[values[class_key(part)] for part in predictor.spec.parts_of(name)]] = value
    if on_clips:
        yield from dice_lost("labelled frames in the clips", predictor, partial(clips, data, table))
        yield from flicker_left(predictor, data)
    yield from dice_lost("moving views", predictor, partial(moving_views, pairs, table))


def play(
    way: str, predictor: Predictor, frames: Iterable[np.ndarray], crop: Crop | None = None
) -> Iterator[Prediction]:
    """Predict frames at 25 a second, as `predict` or as `live` does."""
    if way == WAYS[0]:
        timed = ((Picture(frame), index / 25) for index, frame in enumerate(frames))
        return predict_recorded(predictor, timed, fields=FieldTracker(crop))
    return map(LivePredictor(predictor, fields=FieldTracker(crop)), frames)


def mask_of(image: Path) -> Path:
    return image.parents[2] / "masks" / image.parent.name / f"{image.stem}.png"


def read_mask(path: Path) -> np.ndarray:
    return np.atleast_3d(Image.open(path))[..., 0]


def dice_lost(title: str, predictor: Predictor, videos: Callable[[], Iterator[Iterable[Labelled]]]) -> Iterator[Figure]:
    """Each class's mean Dice over the frames that show it: as stills, less that in video."""
    found: dict[str, list[list[float]]] = {name: [] for name in predictor.spec.classes}
    for video in videos():
        labelled, *copies = tee(video, 1 + len(WAYS))
        played = [play(way, predictor, (frame for frame, _ in copy)) for way, copy in zip(WAYS, copies, strict=True)]
        for (frame, truth), *shown in zip(labelled, *played, strict=True):
            predictions = [] if truth is None else [predictor(frame), *shown]
            for value, name in enumerate(found, 1):
                if predictions and (true := truth == value).any():
                    drawn = [(prediction.labels == value) & (truth != IGNORE) for prediction in predictions]
                    found[name].append([2 * (true & mask).sum() / (true.sum() + mask.sum()) for mask in drawn])
    for name, scores in found.items():
        still, *others = np.mean(scores, 0) if scores else [0]
        for way, dice in zip(WAYS, others, strict=False):
            label = f"{name} in {len(scores)} {title}, Dice {still:.3f} as stills, lost in {way}"
            yield Figure(label, still - dice, at_most=0.01)


def clips(data: Path, table: np.ndarray) -> Iterator[Iterable[Labelled]]:
    """A clip's name gives its patient and first frame. It is a crop of the labelled frames, found by matching."""

    def labelled(clip: Path) -> Iterator[Labelled]:
        patient, first, _ = clip.stem.split("_")
        for index, frame in enumerate(read_video_frames(clip, range(len(frame_times(clip)))), int(first)):
            truth = None
            if (image := data / "cholecseg8k" / "images" / patient / f"frame_{index:06d}.jpg").is_file():
                left, top = cv2.minMaxLoc(cv2.matchTemplate(read_image(image)[1], frame[1], cv2.TM_SQDIFF))[2]
                truth = table[read_mask(mask_of(image))[top : top + frame.shape[1], left : left + frame.shape[2]]]
            yield frame, truth

    return map(labelled, sorted((data / "clips").glob("*.mp4")))


def moving_views(pairs: list[tuple[Path, Path]], table: np.ndarray) -> Iterator[Iterable[Labelled]]:
    """One video of shots that pan, turn and zoom through a labelled frame, which falls anywhere between keyframes."""
    rng = np.random.default_rng(0)

    def shot(number: int, image: Path, mask: Path) -> Iterator[Labelled]:
        frame = read_image(image)
        field = find_field(frame)
        (top, left, bottom, right), inside = field.box, field.box.crop(frame).transpose(1, 2, 0).copy()
        shift, turn, zoom = rng.uniform(-5, 5, 2), rng.uniform(-0.5, 0.5), rng.uniform(-0.01, 0.01)
        for step in range(-8 - number % 8, 17 - number % 8):
            matrix = cv2.getRotationMatrix2D(((right - left) / 2, (bottom - top) / 2), turn * step, 1 + zoom * step)
            matrix[:, 2] += shift * step
            view = np.zeros((*field.shape, 3), np.uint8)
            view[top:bottom, left:right] = cv2.warpAffine(
                inside, matrix, inside.shape[1::-1], borderMode=cv2.BORDER_REFLECT
            )
            yield field.blank(view.transpose(2, 0, 1)), None if step else table[read_mask(mask)]

    yield (frame for number, pair in enumerate(pairs) for frame in shot(number, *pair))


def flicker_left(predictor: Predictor, data: Path) -> Iterator[Figure]:
    """The share of pixels whose class is not what the same tissue had a frame earlier, in video over in stills."""
    flickers = []
    for clip in sorted((data / "clips").glob("*.mp4")):
        frames = list(read_video_frames(clip, range(FLICKER_FRAMES)))
        flows = motion([cv2.cvtColor(resize(f, JUDGED_SIZE).transpose(1, 2, 0), cv2.COLOR_RGB2GRAY) for f in frames])
        results = [map(LivePredictor(predictor, smooth=False), frames), *(play(way, predictor, frames) for way in WAYS)]
        flickers.append([flicker([prediction.mask() for prediction in result], flows) for result in results])
    stills, *others = np.mean(flickers, 0)
    for way, left in zip(WAYS, others, strict=True):
        yield Figure(f"flicker left in {way}, of {stills:.2%} of pixels a frame", left / stills, "x", at_most=0.5)


def motion(greys: list[np.ndarray]) -> list[np.ndarray]:
    """Where each pixel was a frame earlier, by Farneback's method, which is not the product's."""
    grid = np.indices(JUDGED_SIZE, np.float32)[::-1].transpose(1, 2, 0)
    pairs = zip(greys[1:], greys, strict=False)
    return [grid + cv2.calcOpticalFlowFarneback(now, then, None, 0.5, 3, 15, 3, 5, 1.2, 0) for now, then in pairs]


def flicker(masks: list[np.ndarray], flows: list[np.ndarray]) -> float:
    masks = [cv2.resize(mask, JUDGED_SIZE, interpolation=cv2.INTER_NEAREST_EXACT) for mask in masks]
    moved = [
        cv2.remap(mask, flow, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
        for mask, flow in zip(masks, flows, strict=False)
    ]
    return float(np.mean(np.array(moved) != masks[1:]))


def lags(data: Path) -> Iterator[Figure]:
    clips = sorted((data / "clips").glob("*.mp4"))
    tissues = [np.stack([resize(frame, (168, 266)) for frame in read_video_frames(clip, range(21))]) for clip in clips]
    for way, direction in product(WAYS, ("sideways", "in", "out")):
        worst = max(lag(way, tissue, speed, direction) for tissue in tissues for speed in (1, 3, 8))
        yield Figure(
            f"worst lag in {way} of a shaft moving {direction} at 1 to 8 px a frame", worst, "frames", at_most=1
        )


def lag(way: str, tissue: np.ndarray, speed: int, direction: str) -> float:
    """How many frames the mask trails a drawn shaft that moves over a real clip, with a network that is always right.

    It is the area that is wrong, over the area that the shaft covers and uncovers in one frame. For a shaft that moves
    along itself only the tip's surroundings count, as only the tip moves.
    """
    size, frames, truths, counted = tissue.shape[2:], [], [], []
    rows, columns = np.indices(size)
    for step, frame in enumerate(tissue):
        edge = 220 - speed * step if direction == "out" else 40 + speed * step
        across = columns - edge if direction == "sideways" else rows - 72
        band = (across >= 0) & (across < 24)
        truths.append(band & ((columns < edge) | (direction == "sideways")))
        counted.append((direction == "sideways") | (band & (abs(columns - edge) <= 8 * speed)))
        shaft = 70 + 110 * np.exp(-np.square((across - 9) / 5))  # dark steel, with a highlight along it
        frames.append(np.where(truths[-1], shaft, frame).astype(np.uint8))

    def runtime(pixels: np.ndarray) -> np.ndarray:
        truth = next(truth for frame, truth in zip(frames, truths, strict=True) if np.array_equal(frame, pixels[0]))
        inside = cv2.GaussianBlur(truth.astype(np.float32), (0, 0), 1.5)
        return np.stack([1 - inside, inside])[None]

    shown = [result.mask() > 0 for result in play(way, Predictor(runtime, ModelSpec(("tool",), size)), frames, Crop())]
    return float(((np.array(shown) != truths) & counted).sum() / np.diff(truths, axis=0).sum())
